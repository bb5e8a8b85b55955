"""The convolutional classifier of signals, and the layer that standardises them."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_capsules._errors import InputError, check_integer
from keras_capsules._rounding import as_float32
from keras_capsules._types import Tensor
from keras_capsules.layers import PrimaryCapsule1D, Routing
from keras_capsules.models.blocks import check_channels_last, convolution
from keras_capsules.models.head import (
    FOR_SEQUENCES,
    class_routing,
    class_scores,
    dropped,
    primary_layer,
)

_FILTERS = (32, 64, 64)
_WIDTH = 9
# Longer signals are halved until this many steps are left, so a capsule sees a good part of one.
_MOST_STEPS = 64
_VALUES_AT_ONCE = 2**18
_LIMITS = np.finfo("float32")


def signal_capsnet(
    input_shape: Sequence[int],
    num_classes: int,
    *,
    routing: str | Routing = "consistency",
    coupling_gradient: bool | None = None,
    primary_capsules: int = 8,
    primary_dim: int = 8,
    dropout: float = 0.0,
    name: str = "signal_capsnet",
) -> keras.Model:
    """A classifier for many signals of one length: standardisation, convolutions, then capsules.

    Takes raw signals and returns `(batch, num_classes)` scores. `kc.train` fits each channel's
    mean and variance; in your own training, call `model.get_layer("standardize").adapt(x)` first.

    Args:
        input_shape: `(steps, channels)`.
        num_classes: At least 2.
        routing: A routing's name, or a configured routing layer to clone.
        coupling_gradient: As in `kc.layers.Routing`. By default the routing keeps its own.
        primary_capsules: Capsule types at each step.
        primary_dim: Their width.
        dropout: The rate before them.
        name: The model's name.

    Examples:
        >>> kc.models.signal_capsnet((100, 6), 4).output_shape
        (None, 4)
    """
    steps, channels = check_signal_shape(input_shape)
    check_channels_last((steps, channels))
    head = class_routing("signal_capsnet", routing, num_classes, coupling_gradient, FOR_SEQUENCES)
    halvings = max(0, math.ceil(math.log2(steps / _MOST_STEPS)))

    signal = keras.Input((steps, channels), name="signal")
    x = Standardize(dtype="float32", name="standardize")(signal)
    for index in range(max(len(_FILTERS), halvings)):
        filters, label = _FILTERS[min(index, len(_FILTERS) - 1)], f"conv{index + 1}"
        stride = 2 if index < halvings else 1
        x = convolution(
            x, filters, label, size=_WIDTH, stride=stride, layer_class=keras.layers.Conv1D
        )
    primary = primary_layer(PrimaryCapsule1D, primary_capsules, primary_dim, 3, batch_norm=True)
    return keras.Model(signal, class_scores(head(primary(dropped(x, dropout)))), name=name)


def check_signal_shape(input_shape: Sequence[int]) -> tuple[int, int]:
    if not isinstance(input_shape, Sequence) or len(input_shape) != 2:
        raise InputError(
            "`input_shape` must be (steps, channels), with no batch axis. A single series has 1 "
            f"channel. Received: input_shape={input_shape!r}"
        )
    steps, channels = (check_integer("input_shape", size) for size in input_shape)
    return steps, channels


@keras.saving.register_keras_serializable(package="keras_capsules")
class Standardize(keras.layers.Normalization):
    """Standardises each channel in any units. Keras's layer divides by no less than 1e-7.

    It has the same weights. A variance beyond float32's range is stored as minus the deviation.
    """

    def adapt(self, data: Any) -> None:
        """Fits the layer to signals or arrays with their channels last, or to batches of them."""
        fit_moments(self, data)

    def call(self, inputs: Tensor) -> Tensor:
        return (inputs - self.mean) / deviation_of(self)


def deviation_of(layer: keras.layers.Normalization) -> Tensor:
    stored = layer.variance
    return ops.where(stored < 0, -stored, ops.where(stored > 0, ops.sqrt(ops.abs(stored)), 1.0))


def fit_moments(layer: keras.layers.Normalization, data: Any) -> None:
    """In float64 and from the first value, since a sensor's offset can dwarf its spread."""
    if hasattr(data, "shape") or isinstance(data, list):
        rows, size = data, 1 + _VALUES_AT_ONCE // np.size(data[0])
        data = (np.asarray(rows[start : start + size]) for start in range(0, len(rows), size))
    elif isinstance(data, keras.utils.PyDataset):  # Iterating one need not end.
        data = map(data.__getitem__, range(len(data)))
    first, sums = None, np.zeros((3, 1))
    for batch in data:
        x = np.array(keras.tree.flatten(batch)[0], ndmin=3)  # A stream may hold single signals.
        x = as_float32(x.reshape(len(x), -1, x.shape[-1])).astype("float64")
        first = x[0, 0] if first is None else first
        x = (x - first).reshape(-1, len(first))
        sums = np.add(
            sums, [np.full(len(first), len(x)), x.sum(axis=0), np.einsum("nc,nc->c", x, x)]
        )
    mean = sums[1] / sums[0]
    variance = np.where((found := sums[2] / sums[0] - mean**2) > 0, found, 1)
    is_held = (variance > _LIMITS.tiny) & (variance < _LIMITS.max)
    stored = np.where(is_held, variance, -np.sqrt(variance))
    layer.set_weights([first + mean, stored, np.array(0)])
    layer.finalize_state()
