"""Stateless capsule maths, for any Keras backend. The modules in this package are private."""

from keras_capsules.ops.numerics import length, squash

__all__ = ["length", "squash"]
