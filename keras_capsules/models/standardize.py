"""The first layer of `signal_capsnet`. It is private, but stored in users' files."""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_capsules._rounding import as_float32
from keras_capsules._types import Tensor

_ROWS_AT_ONCE = 256
_LIMITS = np.finfo("float32")


@keras.saving.register_keras_serializable(package="keras_capsules")
class Standardize(keras.layers.Normalization):
    """Standardises each channel in any units. Keras's layer divides by no less than 1e-7.

    It has the same weights. A variance beyond float32's range is stored as minus the deviation.
    """

    def adapt(self, data: Any) -> None:
        """Fits the layer to `(n, steps, channels)` signals, or to batches of them."""
        fit_moments(self, data)

    def call(self, inputs: Tensor) -> Tensor:
        return (inputs - self.mean) / deviation_of(self)


def deviation_of(layer: keras.layers.Normalization) -> Tensor:
    stored = layer.variance
    return ops.where(stored < 0, -stored, ops.where(stored > 0, ops.sqrt(ops.abs(stored)), 1.0))


def fit_moments(layer: keras.layers.Normalization, data: Any) -> None:
    """In float64 and from the first value, since a sensor's offset can dwarf its spread."""
    if hasattr(data, "shape") or isinstance(data, list):
        data = np.array_split(np.asarray(data), 1 + len(data) // _ROWS_AT_ONCE)
    elif isinstance(data, keras.utils.PyDataset):  # Iterating one need not end.
        data = map(data.__getitem__, range(len(data)))
    first, sums = None, np.zeros((3, 1))
    for batch in data:
        x = np.array(keras.tree.flatten(batch)[0], ndmin=3)  # A stream may hold single signals.
        x = as_float32(x).astype("float64")
        first = x[0, 0] if first is None else first
        sums = sums + [np.sum((x - first) ** power, axis=(0, 1)) for power in range(3)]
    mean = sums[1] / sums[0]
    variance = np.where((found := sums[2] / sums[0] - mean**2) > 0, found, 1)
    is_held = (variance > _LIMITS.tiny) & (variance < _LIMITS.max)
    stored = np.where(is_held, variance, -np.sqrt(variance))
    layer.set_weights([first + mean, stored, np.array(0)])
    layer.finalize_state()
