"""Cutting a grid of any rank into windows, with slices alone, so that its size may be unknown."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from keras import ops

from keras_capsules._types import Tensor

Size = Tensor  # An integer, or a scalar tensor where a graph does not know it.


class Window(NamedTuple):
    """What a layer's arguments say of one axis."""

    size: int
    stride: int
    dilation: int
    padding: str

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1


class Cut(NamedTuple):
    """Along one axis: `count` windows, the first starting `before` places early."""

    window: Window
    before: Size
    count: Size

    def after(self, side: Size) -> Size:
        """The padding after `side` places that makes them `count` whole strides and a window."""
        return self.count * self.window.stride + self.window.span - 1 - side - self.before


def count_windows(side: Size, window: Window) -> Size:
    starts = side if window.padding == "same" else side - window.span + 1
    return (starts + window.stride - 1) // window.stride


def keras_cut(side: Size, window: Window) -> Cut:
    """The windows of Keras's convolutions."""
    if window.padding == "valid" or window.stride == 1:
        return centred_cut(side, window)
    count = count_windows(side, window)
    excess = (count - 1) * window.stride + window.span - side
    return Cut(window, (excess + abs(excess)) // 4, count)  # Half of it, if positive.


def centred_cut(side: Size, window: Window) -> Cut:
    """Windows whose places do not depend on `side`, so that padding cannot move them."""
    before = (window.span - 1) // 2 if window.padding == "same" else 0
    return Cut(window, before, count_windows(side, window))


def transposed_side(side: Size, window: Window) -> Size:
    excess = 0 if window.padding == "same" else max(window.span - window.stride, 0)
    return side * window.stride + excess


def transposed_cut(side: Size, window: Window) -> tuple[Cut, np.ndarray]:
    """A transposed convolution as `stride` ordinary ones, whose outputs interleave.

    They share their windows. The array, (stride, window, size), is 1 where a phase applies that
    tap of the kernel at that place in the window.
    """
    size, stride, dilation, padding = window
    cropped = max(window.span - stride, 0) // 2 if padding == "same" else 0
    first, last = math.ceil((cropped - window.span + 1) / stride), (stride - 1 + cropped) // stride
    places = np.arange(first, last + 1, dilation)
    taps = np.arange(stride)[:, None] + cropped - stride * places
    count = (transposed_side(side, window) + stride - 1) // stride
    cut = Cut(Window(len(places), 1, dilation, padding), -first, count)
    return cut, taps[..., None] == dilation * np.arange(size)


def patches(grid: Tensor, cuts: Sequence[Cut]) -> Tensor:
    """(b, *sides, i, d) to (i, window · d, positions · b), with zeros beyond the edges.

    With the batch innermost, every slice copies long runs.
    """
    batch, *sides, types, dim = ops.shape(grid)
    x = ops.transpose(ops.reshape(grid, (batch, math.prod(sides), types * dim)), (2, 1, 0))
    values, inner = dim, batch
    for axis, cut in reversed(list(enumerate(cuts))):
        x = ops.reshape(x, (types * values * math.prod(sides[:axis]), sides[axis], inner))
        x, values, inner = _stacked(x, cut, types), cut.window.size * values, cut.count * inner
    return ops.reshape(x, (types, values, -1))


def _stacked(x: Tensor, cut: Cut, groups: int) -> Tensor:
    """Each window's places along the middle of three axes, as (groups, window, the rest)."""
    (size, stride, dilation, _), before, count = cut
    if size == stride == 1:
        return x
    outer, side, inner = ops.shape(x)
    x = ops.pad(x, [[0, 0], [before, cut.after(side)], [0, 0]])
    # On TensorFlow the gradient of `ops.slice` is many times quicker than that of `x[a:b:c]`.
    starts = range(0, size * dilation, dilation)
    taps = [ops.slice(x, [0, start, 0], [outer, count * stride, inner]) for start in starts]
    if stride > 1:
        taps = [ops.reshape(tap, (outer, count, stride * inner)) for tap in taps]
        taps = [ops.slice(tap, [0, 0, 0], [outer, count, inner]) for tap in taps]
    return ops.stack([ops.reshape(tap, (groups, -1)) for tap in taps], axis=1)


def inside(
    sides: Sequence[Size], counts: Sequence[Size], strides: Sequence[int], batch: Size
) -> Tensor:
    """Which rows of a transposed convolution, ordered (phase, position, b), lie within `sides`."""
    found = ops.ones((1, 1), "bool")
    for side, count, stride in zip(sides, counts, strides, strict=True):
        along = ops.arange(stride)[:, None] + stride * ops.arange(count) < side
        both = ops.logical_and(found[:, None, :, None], along[None, :, None, :])
        found = ops.reshape(both, (found.shape[0] * stride, -1))
    return ops.repeat(ops.reshape(found, (-1,)), batch)


def interleaved(
    rows: Tensor, counts: Sequence[Size], strides: Sequence[int], batch: Size
) -> Tensor:
    """Capsules ordered (phase, position, b), as a grid (b, *(counts · strides), j · e)."""
    values, rank = rows.shape[1] * rows.shape[2], len(strides)
    order = [each for axis in range(rank) for each in (rank + axis, axis)]
    x = ops.transpose(ops.reshape(rows, (*strides, *counts, batch * values)), (*order, 2 * rank))
    sides = [count * stride for count, stride in zip(counts, strides, strict=True)]
    x = ops.transpose(ops.reshape(x, (math.prod(sides), batch, values)), (1, 0, 2))
    return ops.reshape(x, (batch, *sides, values))
