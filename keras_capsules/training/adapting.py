"""Fitting to the training signals the layers of a model that are not trained."""

import warnings
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_capsules._rounding import as_float32
from keras_capsules._sublayers import sublayers
from keras_capsules.data.signals import padded
from keras_capsules.models.rocket.kernels import RocketCapsules
from keras_capsules.models.signals import fit_moments


def adapt_to_signals(model: keras.Model, inputs: Any) -> None:
    """`inputs` is an array or batches. A layer that has been adapted stays as it is."""
    first = list(first_layers(model))
    for layer in first:
        if isinstance(layer, RocketCapsules) and not layer.is_adapted:
            layer.adapt(_in_memory(inputs))
    for layer in filter(_awaits_adapting, first):
        fit_moments(layer, inputs)
    if any(_awaits_adapting(layer) for layer in sublayers(model) if layer not in first):
        warnings.warn(
            "The model's `standardize` layer has never been adapted, and does not take the "
            "model's only input. Call its `adapt` on what it is given in training.",
            stacklevel=2,
        )


def first_layers(model: keras.Model) -> Iterator[keras.Layer]:
    """The layer that takes the raw signals or, in an ensemble, that of each member."""
    for layer in model.layers if len(getattr(model, "inputs", None) or ()) < 2 else ():
        if isinstance(layer, keras.layers.InputLayer):
            continue
        yield from first_layers(layer) if isinstance(layer, keras.Model) else [layer]
        if isinstance(model, keras.Sequential) or not isinstance(layer, keras.Model):
            return


def _awaits_adapting(layer: keras.Layer) -> bool:
    """Whether this is `signal_capsnet`'s standardisation, still at the values it starts with."""
    is_ours = isinstance(layer, keras.layers.Normalization) and layer.name == "standardize"
    if not (is_ours and layer.weights):
        return False
    mean, variance, _ = layer.get_weights()
    return bool((mean == 0).all() and (variance == 1).all())


def _in_memory(signals: Any) -> np.ndarray:
    if not isinstance(signals, tf.data.Dataset):
        return signals
    batches = (as_float32(np.asarray(keras.tree.flatten(batch)[0])) for batch in signals)
    return padded([x for batch in batches for x in batch])
