"""Word vectors, and the vocabulary of a text model."""
