"""`rocket_capsnet`, with its fixed kernels and the ways to start it as a linear model."""
