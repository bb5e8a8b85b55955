"""Classifying images, signals and texts, with one label an example or several."""
