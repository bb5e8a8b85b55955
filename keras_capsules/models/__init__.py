"""Builders of plain functional models, from raw inputs to one score a class."""

from keras_capsules.models.arrays import array_capsnet
from keras_capsules.models.backbones import backbone_capsnet
from keras_capsules.models.controls import pooled
from keras_capsules.models.deep import deep_capsnet
from keras_capsules.models.efficient import efficient_capsnet
from keras_capsules.models.ensembles import ensemble
from keras_capsules.models.images import capsnet, compact_capsnet
from keras_capsules.models.names import input_kind
from keras_capsules.models.ngrams import ngram_capsnet
from keras_capsules.models.parts import encoder
from keras_capsules.models.reconstruction import with_reconstruction
from keras_capsules.models.rocket.builder import rocket_capsnet
from keras_capsules.models.segmentation import segmentation_capsnet
from keras_capsules.models.signals import signal_capsnet
from keras_capsules.models.text import hcapsnet

__all__ = [
    "array_capsnet",
    "backbone_capsnet",
    "capsnet",
    "compact_capsnet",
    "deep_capsnet",
    "efficient_capsnet",
    "encoder",
    "ensemble",
    "hcapsnet",
    "input_kind",
    "ngram_capsnet",
    "pooled",
    "rocket_capsnet",
    "segmentation_capsnet",
    "signal_capsnet",
    "with_reconstruction",
]
