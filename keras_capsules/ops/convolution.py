"""A 2-D convolution as matrix products, with the plans of `bilinear` applied along both axes."""

import math

import keras
import numpy as np
from keras import ops

from keras_capsules._types import Tensor
from keras_capsules.ops.bilinear import AxisPlan, plan_axis
from keras_capsules.ops.dispatch import by_batch_size
from keras_capsules.ops.numerics import dtype_of, widen

# Of writing and reading one transformed value, and of the further ops.
_MOVE_COST, _SETUP_COST = 40, 2e7


def convolved(
    images: Tensor,
    kernel: Tensor,
    strides: tuple[int, int],
    padding: str,
    algorithm: str,
    training: bool,
) -> Tensor:
    """By the "direct" or the "transform" algorithm or, with "auto", by the quicker one."""
    kernel = ops.convert_to_tensor(kernel)

    def direct() -> Tensor:
        return ops.conv(images, kernel, strides, padding, "channels_last")

    size = tuple(images.shape[1:3])
    if not all(isinstance(side, int) for side in size) or not _may_transform(algorithm, images):
        return direct()
    rows, columns = map(plan_axis, size, tuple(kernel.shape[:2]), strides, [padding] * 2)

    def transform() -> Tensor:
        return ops.cast(transform_conv(images, kernel, rows, columns), dtype_of(images))

    if algorithm == "transform":
        return transform()
    limit = break_even_batch(size, tuple(kernel.shape), rows, columns)
    return by_batch_size(images, limit, direct, transform, training)


def _may_transform(algorithm: str, images: Tensor) -> bool:
    if algorithm != "auto":
        return algorithm == "transform"
    # Only here has it been measured.
    on_tensorflow = keras.config.backend() == "tensorflow" and dtype_of(images) == "float32"
    return on_tensorflow and not keras.distribution.list_devices("gpu")


def transform_conv(images: Tensor, kernel: Tensor, rows: AxisPlan, columns: AxisPlan) -> Tensor:
    """Equals `ops.conv` on (b, h, w, c) images and a (h, w, c, f) kernel, in at least float32."""
    channels, filters = kernel.shape[2:]
    p, q, s, t = len(rows.taps), len(columns.taps), rows.tiles, columns.tiles

    x = _on_both_axes(rows.inputs, columns.inputs, ops.transpose(widen(images), (1, 2, 0, 3)))
    x = ops.reshape(_swap_middle(x, p, s, q, t), (p * q, -1, channels))
    k = _on_both_axes(rows.taps, columns.taps, widen(kernel))
    y = ops.matmul(x, ops.reshape(k, (p * q, channels, filters)))  # (p·q, s·t·b, f)
    y = ops.reshape(_swap_middle(y, p, q, s, t), (p * s, q * t, -1))
    y = _on_both_axes(rows.outputs, columns.outputs, y)
    y = ops.reshape(y, (len(rows.outputs), len(columns.outputs), -1, filters))
    return ops.transpose(y, (2, 0, 1, 3))


def break_even_batch(
    image_size: tuple[int, int], kernel_shape: tuple[int, ...], rows: AxisPlan, columns: AxisPlan
) -> float:
    """The batch size above which the transform beats the direct convolution on a CPU.

    Costs are in multiplications of the direct convolution. The constants are fitted to the
    `convolution` benchmark, and err towards the direct one.
    """
    channels, filters = kernel_shape[2:]
    direct = len(rows.outputs) * len(columns.outputs) * math.prod(kernel_shape)
    products = len(rows.inputs) * len(columns.inputs)
    moving = _MOVE_COST + sum(image_size)
    a_row = products * (channels * filters + moving * (channels + filters))
    once = _SETUP_COST + _MOVE_COST * len(rows.taps) * len(columns.taps) * channels * filters
    return once / (direct - a_row) if a_row < direct else math.inf


def _on_both_axes(first: np.ndarray, second: np.ndarray, x: Tensor) -> Tensor:
    """Multiplies the first two axes of `x` by a matrix each, and flattens the others."""
    x = ops.matmul(ops.convert_to_tensor(first, x.dtype), ops.reshape(x, (first.shape[1], -1)))
    x = ops.reshape(x, (len(first), second.shape[1], -1))
    return ops.matmul(ops.convert_to_tensor(second[None], x.dtype), x)


def _swap_middle(x: Tensor, *sizes: int) -> Tensor:
    """Swaps the middle two of four leading axes. With one tile, nothing has to move."""
    if 1 in sizes[1:3]:
        return x
    return ops.transpose(ops.reshape(x, (*sizes, -1)), (0, 2, 1, 3, 4))
