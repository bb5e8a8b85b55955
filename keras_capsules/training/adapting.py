"""Fitting to the training inputs the layers of a model that are not trained."""

import warnings
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_capsules._rounding import as_float32
from keras_capsules._sublayers import sublayers
from keras_capsules.data.signals import padded
from keras_capsules.data.windows import Windows
from keras_capsules.models.rocket.kernels import RocketCapsules
from keras_capsules.models.signals import Standardize, deviation_of, fit_moments

_MOST_WINDOWS = 4096


def adapt_first_layers(model: keras.Model, inputs: Any) -> None:
    """`inputs` is an array or batches. A layer that has been adapted stays as it is."""
    first = list(first_layers(model))
    for layer in first:
        if isinstance(layer, RocketCapsules) and not layer.is_adapted:
            layer.adapt(in_memory(inputs))
    for layer in filter(_awaits_adapting, first):
        fit_moments(layer, inputs)
    if any(_awaits_adapting(layer) for layer in sublayers(model) if layer not in first):
        warnings.warn(
            "The model's `standardize` layer has never been adapted, and does not take the "
            "model's only input. Call its `adapt` on what it is given in training.",
            stacklevel=2,
        )


def first_layers(model: keras.Model) -> Iterator[keras.Layer]:
    """The layer that takes the raw inputs or, in an ensemble, that of each member."""
    for layer in model.layers if len(getattr(model, "inputs", None) or ()) < 2 else ():
        if isinstance(layer, keras.layers.InputLayer):
            continue
        yield from first_layers(layer) if isinstance(layer, keras.Model) else [layer]
        if isinstance(model, keras.Sequential) or not isinstance(layer, keras.Model):
            return


def units_of(model: keras.Model) -> tuple[Any, Any] | None:
    """Each channel's mean and deviation in training, if the model is one of ours."""
    first = next(first_layers(model), None)
    if isinstance(first, RocketCapsules):
        return tuple(first.signal_moments.numpy())
    if isinstance(first, Standardize):
        return np.ravel(first.mean), np.ravel(deviation_of(first))
    return None


def _awaits_adapting(layer: keras.Layer) -> bool:
    """Whether this is a builder's standardisation, still at the values it starts with."""
    is_ours = isinstance(layer, keras.layers.Normalization) and layer.name == "standardize"
    if not (is_ours and layer.weights):
        return False
    mean, variance, _ = layer.get_weights()
    return bool((mean == 0).all() and (variance == 1).all())


def in_memory(signals: Any) -> np.ndarray:
    """Of windows, which could take many times their recordings' memory, an even sample."""
    if isinstance(signals, Windows):
        return np.asarray(signals[:: 1 + len(signals) // _MOST_WINDOWS])
    if not isinstance(signals, tf.data.Dataset):
        return signals
    batches = (as_float32(np.asarray(keras.tree.flatten(batch)[0])) for batch in signals)
    return padded([x for batch in batches for x in batch])
