"""The votes of a grid's windows. Each output position of each example is a row of one routing.

Grids are (b, h, w, i, d), kernels (window, i, j, d, e), and rows are ordered (h', w', b).
"""

import numpy as np
from keras import ops

from keras_capsules._types import Tensor
from keras_capsules.ops.numerics import dtype_of, widen
from keras_capsules.ops.vote_forms import BatchLastVotes, Form, PerInputVotes
from keras_capsules.ops.votes import Voters
from keras_capsules.ops.windows import Windows, patches


def routed_votes(
    grid: Tensor, mask: Tensor | None, kernel: Tensor, windows: tuple[Windows, Windows]
) -> tuple[Form, Voters]:
    """Every capsule of a window is an input. Those beyond the edges count as masked."""
    window, types, *matrices = kernel.shape
    if mask is None:
        mask = ops.ones(ops.shape(grid)[:4], "bool")

    def by_row(x: Tensor) -> Tensor:
        cut = ops.reshape(patches(x, *windows), (types, window, x.shape[-1], -1))
        # This is the order of `PerInputVotes`, whose own transposition then cancels the last one.
        cut = ops.reshape(ops.transpose(cut, (2, 1, 0, 3)), (x.shape[-1], window * types, -1))
        return ops.transpose(cut)

    u, present = by_row(grid), by_row(_as_grid(mask))[:, :, 0] > 0
    form = PerInputVotes(u, ops.reshape(kernel, (window * types, *matrices)))
    return form, Voters(ops.shape(u)[0], window * types, lambda: u[:, :, None], present, None)


def summed_votes(
    grid: Tensor,
    mask: Tensor | None,
    kernel: Tensor,
    windows: tuple[Windows, Windows],
    training: bool,
) -> tuple[Form, Voters]:
    """A type's whole patch is one input, whose vote is a convolution."""
    window, types, _, width, _ = kernel.shape
    cut = patches(grid, *windows)
    if mask is not None:
        mask = ops.transpose(ops.sum(patches(_as_grid(mask), *windows), axis=1) > 0)

    def capsules() -> Tensor:
        return ops.transpose(ops.reshape(cut, (types, window, width, -1)), (3, 0, 1, 2))

    form = _convolved(cut, ops.transpose(kernel, (1, 4, 2, 0, 3)), training)
    rows = windows[0].count * windows[1].count * ops.shape(grid)[0]
    return form, Voters(rows, types, capsules, mask, None)


def total_of_windows(grid: Tensor, kernel: Tensor, windows: tuple[Windows, Windows]) -> Tensor:
    """The sum of all of a window's votes, (rows, j, e), which is an ordinary convolution."""
    batch, *sides, types, width = ops.shape(grid)
    _, _, outputs, _, dim = kernel.shape
    edges = [[w.before, w.after(side)] for w, side in zip(windows, sides, strict=True)]
    images = ops.pad(ops.reshape(grid, (batch, *sides, types * width)), [[0, 0], *edges, [0, 0]])
    taps = ops.cast(ops.transpose(kernel, (0, 1, 3, 2, 4)), dtype_of(grid))
    taps = ops.reshape(taps, (windows[0].size, windows[1].size, types * width, outputs * dim))
    sums = ops.conv(images, taps, [w.stride for w in windows], "valid", "channels_last")
    return ops.reshape(ops.transpose(widen(sums), (1, 2, 0, 3)), (-1, outputs, dim))


def transposed_votes(
    grid: Tensor,
    kernel: Tensor,
    windows: tuple[Windows, Windows],
    taps: tuple[np.ndarray, np.ndarray],
    training: bool,
) -> tuple[Form, Voters]:
    """As `summed_votes`, for `transposed_windows`. The rows are ordered (phase, h', w', b)."""
    size, types, outputs, width, dim = kernel.shape
    phases, window = len(taps[0]) * len(taps[1]), windows[0].size * windows[1].size
    both = np.einsum("pxk,qyl->pqxykl", *taps).reshape(phases, window, size)
    picks = ops.convert_to_tensor(both.astype("float32"), dtype_of(kernel))
    spread = ops.matmul(ops.reshape(picks, (-1, size)), ops.reshape(kernel, (size, -1)))
    spread = ops.reshape(spread, (phases, window, types, outputs, width, dim))
    cut = patches(grid, *windows)

    def capsules() -> Tensor:
        read = ops.cast(ops.reshape(cut, (types, window, width, -1)), dtype_of(kernel))
        return ops.reshape(ops.einsum("pwk,iwdr->prikd", picks, read), (-1, types, size, width))

    form = _convolved(cut, ops.transpose(spread, (2, 5, 3, 0, 1, 4)), training)
    return form, Voters(phases * ops.shape(cut)[2], types, capsules, None, None)


def _convolved(cut: Tensor, kernel: Tensor, training: bool) -> Form:
    """`kernel` is (i, e, j, ...), and ends in the axes of a patch."""
    types, dim, outputs = kernel.shape[:3]
    rows = ops.cast(ops.reshape(kernel, (types, -1, cut.shape[1])), dtype_of(cut))
    votes = ops.reshape(ops.matmul(rows, cut), (types, dim, outputs, -1))
    return BatchLastVotes(votes, training)


def _as_grid(mask: Tensor) -> Tensor:
    return ops.expand_dims(ops.cast(mask, "float32"), -1)
