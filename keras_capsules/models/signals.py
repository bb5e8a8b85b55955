"""The convolutional classifier of signals."""

import math
from collections.abc import Sequence

import keras

from keras_capsules._errors import InputError, check_integer
from keras_capsules.layers import PrimaryCapsule1D
from keras_capsules.layers.primary import BATCH_NORM_MOMENTUM
from keras_capsules.layers.routing import Routing
from keras_capsules.models.blocks import check_channels_last
from keras_capsules.models.head import (
    class_routing,
    class_scores,
    dropped,
    gradient_option,
    primary_layer,
)
from keras_capsules.models.standardize import Standardize

_FILTERS = (32, 64, 64)
_WIDTH = 9
# Longer signals are halved until this many steps are left, so a capsule sees a good part of one.
_MOST_STEPS = 64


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
    gradient = gradient_option("signal_capsnet", routing, coupling_gradient)
    head = class_routing(routing, num_classes, gradient, share_weights=True, scale_by_count=True)
    halvings = max(0, math.ceil(math.log2(steps / _MOST_STEPS)))

    signal = keras.Input((steps, channels), name="signal")
    x = Standardize(dtype="float32", name="standardize")(signal)
    for index in range(max(len(_FILTERS), halvings)):
        filters, label = _FILTERS[min(index, len(_FILTERS) - 1)], f"conv{index + 1}"
        stride = 2 if index < halvings else 1
        x = keras.layers.Conv1D(
            filters, _WIDTH, stride, "same", "channels_last", use_bias=False, name=label
        )(x)
        x = keras.layers.BatchNormalization(momentum=BATCH_NORM_MOMENTUM, name=f"{label}_norm")(x)
        x = keras.layers.ReLU(name=f"{label}_relu")(x)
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
