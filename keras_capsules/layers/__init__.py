"""Capsule layers, for any Keras backend."""

from keras_capsules.layers.capsules import CapsuleLength, CapsuleMask, Squash
from keras_capsules.layers.consistency import ConsistencyRouting
from keras_capsules.layers.dynamic import DynamicRouting
from keras_capsules.layers.primary import PrimaryCapsule2D

__all__ = [
    "CapsuleLength",
    "CapsuleMask",
    "ConsistencyRouting",
    "DynamicRouting",
    "PrimaryCapsule2D",
    "Squash",
]
