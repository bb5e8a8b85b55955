"""The classifier of grids and volumes of measurements."""

import math
from collections.abc import Sequence
from functools import partial

import keras

from keras_capsules._errors import InputError, check_integer
from keras_capsules.layers import PrimaryCapsule2D, PrimaryCapsule3D, Routing
from keras_capsules.models.blocks import convolution
from keras_capsules.models.head import (
    FOR_SEQUENCES,
    class_routing,
    class_scores,
    dropped,
    primary_layer,
)
from keras_capsules.models.signals import Standardize

# By the length of an input's shape.
_LAYERS = {3: (keras.layers.Conv2D, PrimaryCapsule2D), 4: (keras.layers.Conv3D, PrimaryCapsule3D)}
_FILTERS, _FEWEST_CONVOLUTIONS, _LONGEST_SIDE = 64, 2, 9
_MOST_UNMIXED_CHANNELS, _MOST_POSITIONS_IN_FULL = 4, 4096


def array_capsnet(
    input_shape: Sequence[int],
    num_classes: int,
    *,
    routing: str | Routing = "dynamic",
    coupling_gradient: bool | None = None,
    share_weights: bool | None = None,
    primary_capsules: int = 4,
    primary_dim: int = 16,
    dropout: float = 0.0,
    name: str = "array_capsnet",
) -> keras.Model:
    """The default classifier of arrays, such as patches of a cube, spectrograms and volumes.

    It standardises each channel, mixes the channels if there are more than 4, and halves each side
    until none is longer than 9. Takes raw values and returns `(batch, num_classes)` scores.
    `kc.train` fits each channel's mean and variance; in your own training, call
    `model.get_layer("standardize").adapt(x)` first.

    Args:
        input_shape: `(height, width, channels)` or `(depth, height, width, channels)`.
        num_classes: At least 2.
        routing: A routing's name, or a configured routing layer to clone.
        coupling_gradient: As in `compact_capsnet`.
        share_weights: Give every position the same matrices, and average their votes. That is the
            default if there are more channels than the longest side, as in a patch of spectra.
        primary_capsules: Capsule types at each position.
        primary_dim: Their width.
        dropout: The rate before them.
        name: The model's name.

    Examples:
        >>> kc.models.array_capsnet((9, 9, 200), 16).output_shape
        (None, 16)
    """
    if not isinstance(input_shape, Sequence) or len(input_shape) not in _LAYERS:
        raise InputError(
            "`input_shape` must be (height, width, channels) or (depth, height, width, channels), "
            f"with no batch axis. Received: input_shape={input_shape!r}"
        )
    *sides, channels = shape = [check_integer("input_shape", size) for size in input_shape]
    is_shared = is_patch(shape) if share_weights is None else share_weights
    head = class_routing(
        "array_capsnet",
        routing,
        num_classes,
        coupling_gradient,
        {"share_weights": False},
        **(FOR_SEQUENCES if is_shared else {}),
    )
    convolution_class, primary_class = _LAYERS[len(shape)]
    convolve = partial(convolution, layer_class=convolution_class)

    array = keras.Input(shape, name="array")
    x = Standardize(dtype="float32", name="standardize")(array)
    if channels > _MOST_UNMIXED_CHANNELS:
        x = convolve(x, _FILTERS, "mix", size=1)
    else:
        is_large = math.prod(sides) > _MOST_POSITIONS_IN_FULL
        x = convolve(x, _FILTERS // 2, "conv0", stride=_halving(sides) if is_large else 1)
    count = 0
    while max(sides := x.shape[1:-1]) > _LONGEST_SIDE or count < _FEWEST_CONVOLUTIONS:
        x = convolve(x, _FILTERS, f"conv{(count := count + 1)}", stride=_halving(sides))
    window, stride = (1, 1) if is_shared else ([min(3, side) for side in sides], 2)
    primary = primary_layer(
        primary_class, primary_capsules, primary_dim, window, strides=stride, batch_norm=True
    )
    return keras.Model(array, class_scores(head(primary(dropped(x, dropout)))), name=name)


def is_patch(shape: Sequence[int]) -> bool:
    """Whether an array is mostly channels. What is where in it then seldom says much."""
    return shape[-1] > max(shape[:-1])


def _halving(sides: Sequence[int]) -> tuple[int, ...]:
    return tuple(2 if side > _LONGEST_SIDE else 1 for side in sides)
