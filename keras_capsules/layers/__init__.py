"""Capsule layers, for any Keras backend."""

from keras_capsules.layers.attention import AttentionRouting
from keras_capsules.layers.capsules import CapsuleLength, CapsuleMask, FlattenCapsules, Squash
from keras_capsules.layers.consistency import ConsistencyRouting
from keras_capsules.layers.convolution import ConvCapsule1D, ConvCapsule2D, ConvCapsule3D
from keras_capsules.layers.dynamic import DynamicRouting
from keras_capsules.layers.em import EMRouting
from keras_capsules.layers.features import FeatureCapsules
from keras_capsules.layers.heinsen import HeinsenRouting
from keras_capsules.layers.hyperplane import HyperplaneRouting
from keras_capsules.layers.interest import InterestRouting
from keras_capsules.layers.inverted import InvertedAttentionRouting
from keras_capsules.layers.k_means import KMeansRouting
from keras_capsules.layers.primary import PrimaryCapsule1D, PrimaryCapsule2D, PrimaryCapsule3D
from keras_capsules.layers.routing import Routing
from keras_capsules.layers.self_routing import SelfRouting
from keras_capsules.layers.tokenizer import Tokenizer
from keras_capsules.layers.transposed import ConvCapsule2DTranspose, ConvCapsule3DTranspose

__all__ = [
    "AttentionRouting",
    "CapsuleLength",
    "CapsuleMask",
    "ConsistencyRouting",
    "ConvCapsule1D",
    "ConvCapsule2D",
    "ConvCapsule2DTranspose",
    "ConvCapsule3D",
    "ConvCapsule3DTranspose",
    "DynamicRouting",
    "EMRouting",
    "FeatureCapsules",
    "FlattenCapsules",
    "HeinsenRouting",
    "HyperplaneRouting",
    "InterestRouting",
    "InvertedAttentionRouting",
    "KMeansRouting",
    "PrimaryCapsule1D",
    "PrimaryCapsule2D",
    "PrimaryCapsule3D",
    "Routing",
    "SelfRouting",
    "Squash",
    "Tokenizer",
]
