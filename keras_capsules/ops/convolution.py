"""A 2-D convolution as matrix products, with the plans of `bilinear` applied along both axes."""

import math

import numpy as np
from keras import ops

from keras_capsules._types import Tensor
from keras_capsules.ops.bilinear import AxisPlan, plan_axis
from keras_capsules.ops.dispatch import by_batch_size, on_tensorflow_s_cpu
from keras_capsules.ops.numerics import dtype_of, widen

# Of writing and reading one transformed value, and of the further ops.
_MOVE_COST, _SETUP_COST = 40, 2e7
_MOST_VALUES_AT_ONCE = 2**23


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

    if algorithm == "auto" and not (dtype_of(images) == "float32" and on_tensorflow_s_cpu()):
        algorithm = "direct"
    size = tuple(images.shape[1:3])
    if algorithm == "direct" or not all(isinstance(side, int) for side in size):
        return direct()
    rows, columns = map(plan_axis, size, tuple(kernel.shape[:2]), strides, [padding] * 2)

    def transform() -> Tensor:
        return ops.cast(transform_conv(images, kernel, rows, columns), dtype_of(images))

    if algorithm == "transform":
        return transform()
    limit = break_even_batch(size, tuple(kernel.shape), rows, columns)
    return by_batch_size(images, limit, direct, transform, training)


def transform_conv(images: Tensor, kernel: Tensor, rows: AxisPlan, columns: AxisPlan) -> Tensor:
    """Equals `ops.conv` on (b, h, w, c) images and a (h, w, c, f) kernel, in at least float32."""
    channels, filters = kernel.shape[2:]
    p, q, s, t = len(rows.taps), len(columns.taps), rows.tiles, columns.tiles

    def along_columns(x: Tensor, k: Tensor) -> Tensor:
        """The rest of the work, for some of the products along the rows."""
        n = k.shape[0]
        x = ops.reshape(_swap_middle(_along(columns.inputs, x), n, s, q, t), (n * q, -1, channels))
        y = ops.matmul(x, ops.reshape(_along(columns.taps, k), (n * q, channels, filters)))
        return _along(columns.outputs, ops.reshape(_swap_middle(y, n, q, s, t), (n * s, q * t, -1)))

    x = _along_first(
        rows.inputs, ops.transpose(widen(images), (1, 2, 0, 3)), columns.inputs.shape[1]
    )
    k = _along_first(rows.taps, widen(kernel), kernel.shape[1])
    if p * q * channels * filters > _MOST_VALUES_AT_ONCE:
        # The parts stay in the cache, and one's products run while another's threads wait.
        y = ops.concatenate(list(map(along_columns, ops.split(x, p), ops.split(k, p))))
    else:
        y = along_columns(x, k)
    y = _along_first(rows.outputs, y, len(columns.outputs))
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


def _along_first(matrix: np.ndarray, x: Tensor, second: int) -> Tensor:
    """Multiplies the first axis of `x` by a matrix, and flattens those after the `second`."""
    x = ops.matmul(ops.convert_to_tensor(matrix, x.dtype), ops.reshape(x, (matrix.shape[1], -1)))
    return ops.reshape(x, (len(matrix), second, -1))


def _along(matrix: np.ndarray, x: Tensor) -> Tensor:
    """Multiplies the second of three axes by a matrix."""
    return ops.matmul(ops.convert_to_tensor(matrix[None], x.dtype), x)


def _swap_middle(x: Tensor, *sizes: int) -> Tensor:
    """Swaps the middle two of four leading axes. With one tile, nothing has to move."""
    if 1 in sizes[1:3]:
        return x
    return ops.transpose(ops.reshape(x, (*sizes, -1)), (0, 2, 1, 3, 4))
