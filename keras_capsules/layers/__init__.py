"""Capsule layers, for any Keras backend."""

from keras_capsules.layers.capsules import CapsuleLength, CapsuleMask, Squash
from keras_capsules.layers.consistency import ConsistencyRouting
from keras_capsules.layers.dynamic import DynamicRouting
from keras_capsules.layers.hyperplane import HyperplaneRouting
from keras_capsules.layers.primary import PrimaryCapsule1D, PrimaryCapsule2D

__all__ = [
    "CapsuleLength",
    "CapsuleMask",
    "ConsistencyRouting",
    "DynamicRouting",
    "HyperplaneRouting",
    "PrimaryCapsule1D",
    "PrimaryCapsule2D",
    "Squash",
]
