"""Labelled examples from files, TFDS or memory, and their tf.data pipelines."""

from keras_capsules.data.examples import Data, Examples
from keras_capsules.data.sources import load

__all__ = ["Data", "Examples", "load"]
