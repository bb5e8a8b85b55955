"""Cutting a grid into windows, with slices alone, so that its size may be unknown."""

import math
from typing import NamedTuple

import numpy as np
from keras import ops

from keras_capsules._types import Tensor

Size = Tensor  # An integer, or a scalar tensor where a graph does not know it.
Pair = tuple[Size, ...]


class Windows(NamedTuple):
    """Along one axis: `count` windows of `size`, the first starting `before` places early."""

    size: int
    stride: int
    before: Size
    count: Size

    def after(self, side: Size) -> Size:
        """The padding after `side` places that makes them `count` whole strides and a window."""
        return self.count * self.stride + self.size - 1 - side - self.before


def count_windows(side: Size, size: int, stride: int, padding: str) -> Size:
    return ((side if padding == "same" else side - size + 1) + stride - 1) // stride


def keras_windows(side: Size, size: int, stride: int, padding: str) -> Windows:
    """The windows of Keras's convolutions."""
    count = count_windows(side, size, stride, padding)
    if padding == "valid" or stride == 1:
        return centred_windows(side, size, stride, padding)
    excess = (count - 1) * stride + size - side
    return Windows(size, stride, (excess + abs(excess)) // 4, count)  # Half of it, if positive.


def centred_windows(side: Size, size: int, stride: int, padding: str) -> Windows:
    """Windows whose places do not depend on `side`, so that padding cannot move them."""
    before = (size - 1) // 2 if padding == "same" else 0
    return Windows(size, stride, before, count_windows(side, size, stride, padding))


def transposed_side(side: Size, size: int, stride: int, padding: str) -> Size:
    return side * stride + (0 if padding == "same" else max(size - stride, 0))


def transposed_windows(
    side: Size, size: int, stride: int, padding: str
) -> tuple[Windows, np.ndarray]:
    """A transposed convolution as `stride` ordinary ones, whose outputs interleave.

    They share their windows. The array, (stride, window, size), is 1 where a phase applies that
    tap of the kernel at that place in the window.
    """
    cropped = max(size - stride, 0) // 2 if padding == "same" else 0
    first, last = math.ceil((cropped - size + 1) / stride), (stride - 1 + cropped) // stride
    taps = np.arange(stride)[:, None] + cropped - stride * np.arange(first, last + 1)
    count = (transposed_side(side, size, stride, padding) + stride - 1) // stride
    return Windows(last - first + 1, 1, -first, count), taps[..., None] == np.arange(size)


def patches(grid: Tensor, rows: Windows, columns: Windows) -> Tensor:
    """(b, h, w, i, d) to (i, window · d, h' · w' · b), with zeros beyond the edges.

    With the batch innermost, every slice copies long runs.
    """
    batch, height, width, types, dim = ops.shape(grid)
    x = ops.transpose(ops.reshape(grid, (batch, height * width, types * dim)), (2, 1, 0))
    x = _stacked(ops.reshape(x, (types * dim * height, width, batch)), columns, types)
    x = ops.reshape(x, (types * columns.size * dim, height, columns.count * batch))
    x = _stacked(x, rows, types)
    return ops.reshape(x, (types, rows.size * columns.size * dim, -1))


def _stacked(x: Tensor, windows: Windows, groups: int) -> Tensor:
    """Each window's places along the middle of three axes, as (groups, window, the rest)."""
    size, stride, before, count = windows
    if size == stride == 1:
        return x
    outer, side, inner = ops.shape(x)
    x = ops.pad(x, [[0, 0], [before, windows.after(side)], [0, 0]])
    # On TensorFlow the gradient of `ops.slice` is many times quicker than that of `x[a:b:c]`.
    taps = [ops.slice(x, [0, tap, 0], [outer, count * stride, inner]) for tap in range(size)]
    if stride > 1:
        taps = [ops.reshape(tap, (outer, count, stride * inner)) for tap in taps]
        taps = [ops.slice(tap, [0, 0, 0], [outer, count, inner]) for tap in taps]
    return ops.stack([ops.reshape(tap, (groups, -1)) for tap in taps], axis=1)


def inside(size: Pair, counts: Pair, strides: Pair, batch: Size) -> Tensor:
    """Which rows of a transposed convolution, ordered (phase, h, w, b), lie within `size`."""
    down, across = (
        ops.arange(stride)[:, None] + stride * ops.arange(count) < side
        for side, count, stride in zip(size, counts, strides, strict=True)
    )
    both = ops.logical_and(down[:, None, :, None], across[None, :, None, :])
    return ops.repeat(ops.reshape(both, (-1,)), batch)


def interleaved(rows: Tensor, counts: Pair, strides: Pair, batch: Size) -> Tensor:
    """Capsules ordered (phase, h, w, b), as a grid (b, h · stride, w · stride, j · e)."""
    values = rows.shape[1] * rows.shape[2]
    x = ops.transpose(ops.reshape(rows, (*strides, *counts, batch * values)), (2, 0, 3, 1, 4))
    x = ops.reshape(x, (counts[0] * strides[0], counts[1] * strides[1], batch, values))
    return ops.transpose(x, (2, 0, 1, 3))
