"""The pieces that the convolutional models share."""

from collections.abc import Sequence
from typing import Any

import keras

from keras_capsules._errors import InputError, check_integer
from keras_capsules._types import Shape, Tensor
from keras_capsules.layers.primary import BATCH_NORM_MOMENTUM
from keras_capsules.models.normalization import BatchNormalization

_MOST_USUAL_CHANNELS = 16


def check_image_shape(input_shape: Any, any_grid: bool = False) -> tuple[Any, ...]:
    """With `any_grid`, it may be a volume's, and its sides may be `None`."""
    if not isinstance(input_shape, Sequence) or len(input_shape) not in (3, 3 + any_grid):
        volumes = " or (depth, height, width, channels)" * any_grid
        raise InputError(
            f"`input_shape` must be (height, width, channels){volumes}, with no batch axis. Grey "
            f"images have 1 channel. Received: input_shape={input_shape!r}"
        )
    is_open = [any_grid and side is None for side in input_shape[:-1]] + [False]
    shape = tuple(
        None if is_open[i] else check_integer(f"input_shape[{i}]", size)
        for i, size in enumerate(input_shape)
    )
    check_channels_last(shape)
    return shape


def check_channels_last(shape: tuple[Any, ...]) -> None:
    """Refuses a grey or colour image with its channels first and, where Keras is set to that
    format, any shape that starts smaller than it ends."""
    if None in shape:
        return
    is_image = len(shape) == 3 and shape[0] in (1, 3) and min(shape[1:]) > _MOST_USUAL_CHANNELS
    if is_image or (keras.config.image_data_format() == "channels_first" and shape[0] < shape[-1]):
        raise InputError(
            f"`input_shape={shape}` looks channels-first, but the builders take channels last, "
            f"whatever Keras's `image_data_format` is. Pass {(*shape[1:], shape[0])}, and move "
            "the channels of your data: `np.moveaxis(x, 1, -1)`."
        )


def scaled_input(shape: Shape) -> tuple[Tensor, Tensor]:
    image = keras.Input(shape, name="image")
    return image, keras.layers.Rescaling(1 / 255, name="rescale")(image)


def convolution(
    x: Tensor,
    filters: int,
    name: str,
    *,
    size: int = 3,
    stride: int | tuple[int, ...] = 1,
    padding: str = "same",
    batch_norm: bool = True,
    pool: bool = False,
    layer_class: type[keras.Layer] = keras.layers.Conv2D,
) -> Tensor:
    # Without normalisation, Glorot's scale would start the scores near 0.
    initializer = "glorot_uniform" if batch_norm else "he_uniform"
    x = layer_class(
        filters,
        size,
        stride,
        padding,
        "channels_last",
        use_bias=not batch_norm,
        kernel_initializer=initializer,
        name=name,
    )(x)
    if pool:  # Pooling first leaves a quarter as much to normalise.
        x = keras.layers.MaxPooling2D(2, 2, "same", "channels_last", name=f"{name}_pool")(x)
    return keras.layers.ReLU(name=f"{name}_relu")(normalized(x, name) if batch_norm else x)


def normalized(x: Tensor, name: str) -> Tensor:
    return BatchNormalization(momentum=BATCH_NORM_MOMENTUM, name=f"{name}_norm")(x)


def halved_until(x: Tensor, side: int) -> tuple[Tensor, int]:
    """Strided convolutions that leave no more than `side` pixels a side, and their number."""
    count = 0
    while max(x.shape[1:3]) > side:
        count += 1
        x = convolution(x, 16 if count == 1 else 32, f"conv{count}", stride=2)
    return x, count
