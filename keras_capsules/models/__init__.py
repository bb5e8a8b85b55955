"""Builders of plain functional models, from raw inputs to one score a class."""

from keras_capsules.models.backbones import backbone_capsnet
from keras_capsules.models.ensembles import ensemble
from keras_capsules.models.head import encoder
from keras_capsules.models.images import capsnet, compact_capsnet
from keras_capsules.models.reconstruction import with_reconstruction
from keras_capsules.models.signals import signal_capsnet
from keras_capsules.models.text import hcapsnet

__all__ = [
    "backbone_capsnet",
    "capsnet",
    "compact_capsnet",
    "encoder",
    "ensemble",
    "hcapsnet",
    "signal_capsnet",
    "with_reconstruction",
]
