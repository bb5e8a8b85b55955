"""The `keras-capsules` command. It parses and prints; `keras_capsules` does the work."""

from keras_capsules_cli.commands import main

__all__ = ["main"]
