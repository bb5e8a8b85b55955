"""The default classifier of signals: class capsules on fixed dilated kernels."""
