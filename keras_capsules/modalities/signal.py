"""The signal modality."""

import os
import warnings
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_capsules._errors import InputError
from keras_capsules._sublayers import sublayers
from keras_capsules.data.examples import Examples
from keras_capsules.data.readers.memory import check_signals
from keras_capsules.modalities.base import Modality, chunks, default_epochs, predict_batches
from keras_capsules.modalities.views import SignalView
from keras_capsules.models.parts import input_shape
from keras_capsules.settings import Arguments

_PREDICT_BATCH = 128


class Signals(Modality):
    kind, default_model, learning_rate = "signal", "signal_capsnet", 4e-3
    view, is_sequence = SignalView(), True

    def takes(self, shape: tuple[int, ...], dtype: str) -> bool:
        return len(shape) == 2

    def defaults(self, train: Examples, given: Arguments) -> dict[str, Any]:
        batch_size = given.get("batch_size", int(np.clip(len(train) // 10, 8, 64)))
        steps = max(1, len(train) // batch_size)
        epochs = default_epochs(steps, usual=20, fewest_steps=600, most_steps=20_000)
        return {"epochs": epochs, "batch_size": batch_size}

    def adapt(self, classifier: keras.Model, inputs: Any) -> None:
        first = list(_first_layers(classifier))
        for layer in filter(_awaits_adapting, first):
            mean, variance = _moments(inputs)
            layer.set_weights([mean, np.where(variance > 0, variance, 1), np.array(0)])
            layer.finalize_state()
        if any(_awaits_adapting(layer) for layer in sublayers(classifier) if layer not in first):
            warnings.warn(
                "The model's `standardize` layer has never been adapted, and does not take the "
                "model's only input. Call its `adapt` on what it is given in training.",
                stacklevel=2,
            )

    def read_inputs(self, classifier: keras.Model, inputs: Any) -> Any:
        files = inputs if isinstance(inputs, list | tuple) else [inputs]
        if files and all(isinstance(file, str | os.PathLike) for file in files):
            arrays = map(self.from_table, files)
            parts = [self.read_inputs(classifier, array) for array in arrays]
            if len({part.shape[1:] for part in parts}) > 1:
                raise InputError("The files hold signals of different shapes. Make them alike.")
            return np.concatenate(parts)
        inputs, shape = np.asarray(inputs), input_shape(classifier)
        is_one_signal = inputs.shape == shape or inputs.ndim == 1
        return check_signals(inputs[None] if is_one_signal else inputs)

    def scores(self, classifier: keras.Model, inputs: Any) -> Any:
        if inputs.shape[1:] != input_shape(classifier):
            raise InputError(
                f"The model takes signals of (steps, channels) = {input_shape(classifier)}, but "
                f"these are {inputs.shape[1:]}. Cut or resample them to fit."
            )
        return predict_batches(classifier, chunks(inputs, _PREDICT_BATCH))


def _moments(signals: Any) -> tuple[np.ndarray, np.ndarray]:
    """In float64, which `adapt` is not: a sensor's offset can dwarf its spread."""
    if not isinstance(signals, tf.data.Dataset):
        return np.mean(signals, (0, 1), "float64"), np.var(signals, (0, 1), "float64")
    sums: Any = 0
    for batch in signals:
        x = np.asarray(keras.tree.flatten(batch)[0], "float64")
        sums += np.array([np.sum(x**power, axis=(0, 1)) for power in range(3)])
    return (mean := sums[1] / sums[0]), sums[2] / sums[0] - mean**2


def _first_layers(model: keras.Model) -> Iterator[keras.Layer]:
    """The layer that takes the raw signals or, in an ensemble, that of each member."""
    for layer in model.layers if len(getattr(model, "inputs", None) or ()) < 2 else ():
        if isinstance(layer, keras.layers.InputLayer):
            continue
        yield from _first_layers(layer) if isinstance(layer, keras.Model) else [layer]
        if isinstance(model, keras.Sequential) or not isinstance(layer, keras.Model):
            return


def _awaits_adapting(layer: keras.Layer) -> bool:
    """Whether this is `signal_capsnet`'s standardisation, still at the values it starts with."""
    is_ours = isinstance(layer, keras.layers.Normalization) and layer.name == "standardize"
    if not (is_ours and layer.weights):
        return False
    mean, variance, _ = layer.get_weights()
    return bool((mean == 0).all() and (variance == 1).all())
