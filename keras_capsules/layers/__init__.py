"""Capsule layers, for any Keras backend."""

from keras_capsules.layers.attention import AttentionRouting
from keras_capsules.layers.capsules import CapsuleLength, CapsuleMask, FlattenCapsules, Squash
from keras_capsules.layers.consistency import ConsistencyRouting
from keras_capsules.layers.convolution import ConvCapsule1D, ConvCapsule2D, ConvCapsule2DTranspose
from keras_capsules.layers.dynamic import DynamicRouting
from keras_capsules.layers.em import EMRouting
from keras_capsules.layers.features import FeatureCapsules
from keras_capsules.layers.hyperplane import HyperplaneRouting
from keras_capsules.layers.inverted import InvertedAttentionRouting
from keras_capsules.layers.primary import PrimaryCapsule1D, PrimaryCapsule2D
from keras_capsules.layers.routing import Routing
from keras_capsules.layers.self_routing import SelfRouting

__all__ = [
    "AttentionRouting",
    "CapsuleLength",
    "CapsuleMask",
    "ConsistencyRouting",
    "ConvCapsule1D",
    "ConvCapsule2D",
    "ConvCapsule2DTranspose",
    "DynamicRouting",
    "EMRouting",
    "FeatureCapsules",
    "FlattenCapsules",
    "HyperplaneRouting",
    "InvertedAttentionRouting",
    "PrimaryCapsule1D",
    "PrimaryCapsule2D",
    "Routing",
    "SelfRouting",
    "Squash",
]
