"""Labelled examples from files, TFDS or memory, and their tf.data pipelines."""

from keras_capsules.data.batching.batches import Batches, from_batches
from keras_capsules.data.examples import Examples
from keras_capsules.data.loaded import Data
from keras_capsules.data.loading import load
from keras_capsules.data.readers.formats import SUFFIXES
from keras_capsules.data.texts import read_lines
from keras_capsules.data.walking import find_images
from keras_capsules.data.words.matrix import embedding_matrix
from keras_capsules.data.words.vectors import load_vectors
from keras_capsules.data.words.vocabulary import build_ngrams, build_vocabulary

__all__ = [
    "SUFFIXES",
    "Batches",
    "Data",
    "Examples",
    "build_ngrams",
    "build_vocabulary",
    "embedding_matrix",
    "find_images",
    "from_batches",
    "load",
    "load_vectors",
    "read_lines",
]
