"""The votes of a grid's windows. Each output position of each example is a row of one routing.

Grids are (b, *sides, i, d), kernels (window, i, j, d, e), and rows are ordered (position, b).
"""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np
from keras import ops

from keras_capsules._types import Tensor
from keras_capsules.ops.numerics import dtype_of, widen
from keras_capsules.ops.vote_layouts import BatchLastVotes, InputCapsules, PerInputVotes, VoteLayout
from keras_capsules.ops.windows import Cut, patches


def routed_votes(
    grid: Tensor, mask: Tensor | None, kernel: Tensor, cuts: Sequence[Cut]
) -> tuple[VoteLayout, InputCapsules]:
    """Every capsule of a window is an input. Those beyond the edges count as masked."""
    window, types, *matrices = kernel.shape
    if mask is None:
        mask = ops.ones(ops.shape(grid)[:-1], "bool")

    def by_row(x: Tensor) -> Tensor:
        cut = ops.reshape(patches(x, cuts), (types, window, x.shape[-1], -1))
        # This is the order of `PerInputVotes`, whose own transposition then cancels the last one.
        cut = ops.reshape(ops.transpose(cut, (2, 1, 0, 3)), (x.shape[-1], window * types, -1))
        return ops.transpose(cut)

    u, present = by_row(grid), by_row(_as_grid(mask))[:, :, 0] > 0
    layout = PerInputVotes(u, ops.reshape(kernel, (window * types, *matrices)))

    def capsules(x: Tensor = grid) -> Tensor:
        return (u if x is grid else by_row(x))[:, :, None]

    return layout, InputCapsules(ops.shape(u)[0], window * types, capsules, present)


def summed_votes(
    grid: Tensor, mask: Tensor | None, kernel: Tensor, cuts: Sequence[Cut], training: bool
) -> tuple[VoteLayout, InputCapsules]:
    """A type's whole patch is one input, whose vote is a convolution."""
    window, types = kernel.shape[:2]
    cut = patches(grid, cuts)
    if mask is not None:
        mask = ops.transpose(ops.sum(patches(_as_grid(mask), cuts), axis=1) > 0)

    def capsules(x: Tensor = grid) -> Tensor:
        read = cut if x is grid else patches(x, cuts)
        return ops.transpose(ops.reshape(read, (types, window, x.shape[-1], -1)), (3, 0, 1, 2))

    layout = _convolved(cut, ops.transpose(kernel, (1, 4, 2, 0, 3)), training)
    rows = math.prod(each.count for each in cuts) * ops.shape(grid)[0]
    return layout, InputCapsules(rows, types, capsules, mask)


def total_of_windows(grid: Tensor, kernel: Tensor, cuts: Sequence[Cut]) -> Tensor:
    """The sum of all of a window's votes, (rows, j, e), which is an ordinary convolution."""
    batch, *sides, types, width = ops.shape(grid)
    _, _, outputs, _, dim = kernel.shape
    edges = [[cut.before, cut.after(side)] for cut, side in zip(cuts, sides, strict=True)]
    sizes, strides, dilations, _ = zip(*(cut.window for cut in cuts), strict=True)
    images = ops.pad(ops.reshape(grid, (batch, *sides, types * width)), [[0, 0], *edges, [0, 0]])
    # Edges that depend on the size hide the number of channels, which LiteRT needs.
    images = ops.reshape(images, (*ops.shape(images)[:-1], types * width))
    taps = ops.cast(ops.transpose(kernel, (0, 1, 3, 2, 4)), dtype_of(grid))
    taps = ops.reshape(taps, (*sizes, types * width, outputs * dim))
    sums = ops.conv(images, taps, strides, "valid", "channels_last", dilations)
    return ops.reshape(ops.moveaxis(widen(sums), 0, -2), (-1, outputs, dim))


def transposed_votes(
    grid: Tensor, kernel: Tensor, cuts: Sequence[Cut], taps: Sequence[np.ndarray], training: bool
) -> tuple[VoteLayout, InputCapsules]:
    """As `summed_votes`, for `transposed_cut`. The rows are ordered (phase, position, b)."""
    size, types, outputs, width, dim = kernel.shape
    picks = ops.convert_to_tensor(reduce(np.kron, taps).astype("float32"), dtype_of(kernel))
    phases, window, _ = picks.shape
    spread = ops.matmul(ops.reshape(picks, (-1, size)), ops.reshape(kernel, (size, -1)))
    spread = ops.reshape(spread, (phases, window, types, outputs, width, dim))
    cut = patches(grid, cuts)

    def capsules(x: Tensor = grid) -> Tensor:
        read, d = cut if x is grid else patches(x, cuts), x.shape[-1]
        read = ops.cast(ops.reshape(read, (types, window, d, -1)), dtype_of(kernel))
        return ops.reshape(ops.einsum("pwk,iwdr->prikd", picks, read), (-1, types, size, d))

    layout = _convolved(cut, ops.transpose(spread, (2, 5, 3, 0, 1, 4)), training)
    return layout, InputCapsules(phases * ops.shape(cut)[2], types, capsules)


def _convolved(cut: Tensor, kernel: Tensor, training: bool) -> VoteLayout:
    """`kernel` is (i, e, j, ...), and ends in the axes of a patch."""
    types, dim, outputs = kernel.shape[:3]
    rows = ops.cast(ops.reshape(kernel, (types, -1, cut.shape[1])), dtype_of(cut))
    votes = ops.reshape(ops.matmul(rows, cut), (types, dim, outputs, -1))
    return BatchLastVotes(votes, training)


def _as_grid(mask: Tensor) -> Tensor:
    return ops.expand_dims(ops.cast(mask, "float32"), -1)
