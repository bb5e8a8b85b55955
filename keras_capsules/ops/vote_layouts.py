"""The memory layouts of the votes `û_ij = u_i W_ij`. Most never compute the votes themselves.

Routing asks two things of the votes, and both are linear in `u`, so the product with `W` can be
taken last or first:

    Σ_i c_ij û_ij = Σ_i (c_ij u_i) W_ij          û_ij · v_j = u_i · (W_ij v_j)

Axes: b batch, i input capsule, j output capsule, d input width, e output width.
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, Protocol

from keras import ops

from keras_capsules._types import Tensor
from keras_capsules.ops import contractions, products
from keras_capsules.ops.dispatch import by_batch_size, on_tensorflow_s_cpu
from keras_capsules.ops.numerics import dtype_of, length, safe_sqrt, widen

# Up to here the votes fit in a processor's cache, and storing them takes the fewest steps.
MOST_STORED_VALUES = 2**21
# From inputs this many times as wide as the outputs, the votes are smaller than `Σ_i c_ij u_i`.
_MUCH_WIDER = 32
# Outside these bounds, taking the outputs one by one would only swell the graph.
_FEWEST_VALUES_APART, _MOST_OUTPUTS_APART = 512, 32


class InputCapsules(NamedTuple):
    """The capsules that cast the votes: `number` of them in each of `rows` separate routings."""

    rows: Tensor | int
    number: Tensor | int
    capsules: Callable[..., Tensor]
    """(rows, number, capsules of an input, d). Few routings ask, and a window's are costly.

    Given another grid of the same types, that of a window cuts it in the same way.
    """
    mask: Tensor | None = None
    """(rows, number), false at padding."""
    live_rows: Tensor | None = None
    """(rows,), false where the outputs are padding too."""
    activations: Tensor | None = None
    """(rows, number), if they are not the capsules' lengths."""
    total: Callable[[], Tensor] | None = None
    """`Σ_i û_ij`, (rows, j, e), where that needs no votes and a single pass asks for no more."""


class VoteLayout(Protocol):
    """Each layout takes and gives tensors in the order of axes that is quickest for it."""

    order: tuple[int, int, int]
    """The transposition from (b, j, i) for pairs, and (b, j, e) for outputs."""

    def total(self) -> Tensor:
        """`Σ_i û_ij`."""

    def weighted_sum(self, c: Tensor) -> Tensor:
        """`Σ_i c_ij û_ij`."""

    def agreement(self, v: Tensor) -> Tensor:
        """`û_ij · v_j`."""

    def lengths(self) -> Tensor:
        """`|û_ij|`."""

    def values(self) -> Tensor:
        """`û_ij`, always as (b, j, i, e)."""


class CommonVotes:
    """Votes from a kernel of shape (d, e), which are the same for every output."""

    order = (0, 1, 2)

    def __init__(self, u: Tensor, kernel: Tensor, outputs: int) -> None:
        self.u, self.kernel, self.outputs = widen(u), kernel, outputs

    def total(self) -> Tensor:
        return self._for_each_output(ops.matmul(ops.sum(self.u, axis=1), self.kernel))

    def weighted_sum(self, c: Tensor) -> Tensor:
        return ops.matmul(ops.matmul(c, self.u), self.kernel)

    def agreement(self, v: Tensor) -> Tensor:
        return ops.einsum("bjd,bid->bji", ops.matmul(v, ops.transpose(self.kernel)), self.u)

    def lengths(self) -> Tensor:
        return self._for_each_output(length(ops.matmul(self.u, self.kernel)))

    def values(self) -> Tensor:
        return self._for_each_output(ops.matmul(self.u, self.kernel))

    def _for_each_output(self, x: Tensor) -> Tensor:
        return ops.repeat(ops.expand_dims(x, 1), self.outputs, axis=1)


class SharedVotes:
    """Votes from a kernel of shape (j, d, e). Nothing is larger than (b, j, i)."""

    order = (0, 1, 2)

    def __init__(self, u: Tensor, kernel: Tensor) -> None:
        self.u, self.kernel = u, kernel

    def total(self) -> Tensor:
        return ops.einsum("bd,jde->bje", ops.sum(widen(self.u), axis=1), self.kernel)

    def weighted_sum(self, c: Tensor) -> Tensor:
        pooled = ops.matmul(ops.cast(c, dtype_of(self.u)), self.u)  # (b, j, d)
        return ops.einsum("bjd,jde->bje", widen(pooled), self.kernel)

    def agreement(self, v: Tensor) -> Tensor:
        query = ops.cast(ops.einsum("bje,jde->bjd", v, self.kernel), dtype_of(self.u))
        return widen(ops.einsum("bjd,bid->bji", query, self.u))

    def lengths(self) -> Tensor:
        u = widen(self.u)
        if not _gram_pays(self.kernel):
            return length(ops.einsum("bid,jde->bjie", u, self.kernel))
        outer = _outer_products(ops.transpose(u, (0, 2, 1)))
        return safe_sqrt(ops.matmul(_gram(self.kernel)[None], outer))

    def values(self) -> Tensor:
        return _values(self.u, self.kernel)


class PerInputVotes:
    """Votes from a kernel of shape (i, j, d, e). Nothing is larger than (j, d, i, b)."""

    order = (1, 2, 0)

    def __init__(self, u: Tensor, kernel: Tensor) -> None:
        self.inputs, self.kernel, self.dtype = u, kernel, dtype_of(u)
        inputs, outputs, width, dim = kernel.shape
        self.u = ops.transpose(u)  # (d, i, b)
        w = ops.transpose(ops.cast(kernel, self.dtype), (1, 2, 0, 3))
        self.w = ops.reshape(w, (outputs, -1, dim))
        # One output's temporaries fit in the cache, and TensorFlow runs several such at once.
        is_long = inputs * width >= _FEWEST_VALUES_APART
        apart = is_long and outputs <= _MOST_OUTPUTS_APART and on_tensorflow_s_cpu()
        self.parts = ops.split(self.w, outputs if apart else 1)

    def total(self) -> Tensor:
        outputs, rows, dim = self.w.shape
        w = ops.reshape(ops.transpose(self.w, (0, 2, 1)), (outputs * dim, rows))
        total = ops.matmul(w, ops.reshape(self.u, (rows, -1)))
        return ops.reshape(widen(total), (outputs, dim, -1))

    def weighted_sum(self, c: Tensor) -> Tensor:
        return self._product(products.weighted_sum, c)

    def agreement(self, v: Tensor) -> Tensor:
        return self._product(products.agreement, v)

    def _product(self, product: Callable[..., Tensor], x: Tensor) -> Tensor:
        pairs = zip(self.parts, ops.split(ops.cast(x, self.dtype), len(self.parts)), strict=True)
        return widen(ops.concatenate([product(self.u, w, part) for w, part in pairs]))

    def lengths(self) -> Tensor:
        u = ops.transpose(widen(self.u), (1, 0, 2))  # (i, d, b)
        if _gram_pays(self.kernel):
            squares = ops.matmul(_gram(self.kernel), _outer_products(u))
        else:
            squares = ops.sum(ops.square(_batch_last_votes(u, self.kernel)), axis=1)
        return safe_sqrt(ops.transpose(squares, (1, 0, 2)))

    def values(self) -> Tensor:
        return _values(self.inputs, self.kernel)


class StoredVotes:
    """The same votes, computed and kept as (b, j, i, e)."""

    order = (0, 1, 2)

    def __init__(self, u: Tensor, kernel: Tensor) -> None:
        self.u, self.kernel = u, kernel

    @cached_property
    def votes(self) -> Tensor:
        # An einsum would first transpose the kernel, which costs more than a few rows do.
        u = ops.transpose(widen(self.u), (1, 0, 2))[:, None]
        return ops.transpose(ops.matmul(u, self.kernel), (2, 1, 0, 3))

    def total(self) -> Tensor:
        return ops.sum(self.votes, axis=2)

    def weighted_sum(self, c: Tensor) -> Tensor:
        return ops.einsum("bji,bjie->bje", c, self.votes)

    def agreement(self, v: Tensor) -> Tensor:
        return ops.einsum("bjie,bje->bji", self.votes, v)

    def lengths(self) -> Tensor:
        return length(self.votes)

    def values(self) -> Tensor:
        return self.votes


class BatchLastVotes:
    """Votes kept as (i, e, j, b). On a grid `b` counts positions too, and only it is long."""

    order = (2, 1, 0)

    def __init__(self, votes: Tensor, training: bool) -> None:
        self.votes, self.training = widen(votes), training
        # Compilers fuse the products themselves, and converters need a constant depthwise kernel.
        self.fused = training and votes.shape[0] is not None and on_tensorflow_s_cpu()

    def total(self) -> Tensor:
        return ops.sum(self.votes, axis=0)

    def weighted_sum(self, c: Tensor) -> Tensor:
        if self.fused:
            return contractions.fused_weighted_sum(self.votes, c)
        return ops.sum(self.votes * ops.expand_dims(c, 1), axis=0)

    def agreement(self, v: Tensor) -> Tensor:
        if self.fused:
            return contractions.fused_agreement(self.votes, v)
        return ops.sum(self.votes * v, axis=1)

    def lengths(self) -> Tensor:
        return safe_sqrt(contractions.squared_lengths(self.votes))

    def values(self) -> Tensor:
        return ops.transpose(self.votes, (3, 2, 0, 1))

    def squared_deviations(self, mean: Tensor) -> "BatchLastVotes":
        """`(û_ij − mean_j)²` by component, in the same layout."""
        return BatchLastVotes(contractions.squared_deviations(self.votes, mean), self.training)


class DroppedVotes:
    """The votes of any layout under dropout. It scales their couplings, and so stores no vote."""

    def __init__(self, layout: VoteLayout, factors: Tensor) -> None:
        """`factors` has one number for each pair, in the layout's order."""
        self.layout, self.order, self.factors = layout, layout.order, factors

    def total(self) -> Tensor:
        return self.layout.weighted_sum(self.factors)

    def weighted_sum(self, c: Tensor) -> Tensor:
        return self.layout.weighted_sum(c * self.factors)

    def agreement(self, v: Tensor) -> Tensor:
        return self.layout.agreement(v) * self.factors

    def lengths(self) -> Tensor:
        return self.layout.lengths() * self.factors

    def values(self) -> Tensor:
        factors = ops.transpose(self.factors, tuple(map(self.order.index, range(3))))
        return self.layout.values() * factors[..., None]


def with_best_layout(
    u: Tensor, kernel: Tensor, outputs: int, route: Callable[[VoteLayout], Any], training: bool
) -> Any:
    """Calls `route` on the quickest layout of the votes.

    The large products run in the dtype of `u`; `kernel` and all results are float32 or wider.
    """
    if len(kernel.shape) == 2:
        return route(CommonVotes(u, kernel, outputs))
    if len(kernel.shape) == 3:
        narrows = kernel.shape[1] >= _MUCH_WIDER * kernel.shape[2]
        return route(_narrow_votes(u, kernel, training) if narrows else SharedVotes(u, kernel))
    values_a_row = math.prod(kernel.shape) // kernel.shape[2]
    return by_batch_size(
        u,
        MOST_STORED_VALUES / values_a_row,
        lambda: route(StoredVotes(u, kernel)),
        lambda: route(PerInputVotes(u, kernel)),
        training,
    )


def _narrow_votes(u: Tensor, kernel: Tensor, training: bool) -> BatchLastVotes:
    """Of a shared kernel, in one product."""
    outputs, width, dim = kernel.shape
    batch, inputs, _ = ops.shape(u)
    columns = ops.reshape(ops.transpose(kernel, (1, 2, 0)), (width, dim * outputs))
    votes = ops.matmul(ops.reshape(widen(u), (-1, width)), columns)
    votes = ops.reshape(votes, (batch, inputs, dim, outputs))
    return BatchLastVotes(ops.transpose(votes, (1, 2, 3, 0)), training)


def _batch_last_votes(u: Tensor, kernel: Tensor) -> Tensor:
    """(i, d, b) to (i, e, j, b), which comes straight out of the product."""
    outputs, width, dim = kernel.shape[-3:]
    inputs, _, batch = ops.shape(u)
    rows = ops.reshape(ops.moveaxis(kernel, -1, -3), (-1, dim * outputs, width))
    return ops.reshape(ops.matmul(rows, u), (inputs, dim, outputs, batch))


def _values(u: Tensor, kernel: Tensor) -> Tensor:
    votes = _batch_last_votes(ops.transpose(widen(u), (1, 2, 0)), kernel)
    return ops.transpose(votes, (3, 2, 0, 1))


def _gram_pays(kernel: Tensor) -> bool:
    """`|u W|² = Σ (u uᵀ) ⊙ (W Wᵀ)` needs d² values an input, not j·e.

    It loses digits where `W` nearly cancels `u`, which a much wider output makes unlikely.
    """
    outputs, width, dim = kernel.shape[-3:]
    return 2 * width <= dim and width**2 < outputs * dim


def _gram(kernel: Tensor) -> Tensor:
    """(..., d, e) to (..., d²)."""
    gram = ops.matmul(kernel, ops.swapaxes(kernel, -1, -2))
    return ops.reshape(gram, (*kernel.shape[:-2], -1))


def _outer_products(u: Tensor) -> Tensor:
    """(m, d, n) to (m, d², n)."""
    m, d, n = ops.shape(u)
    return ops.reshape(u[:, :, None] * u[:, None], (m, d * d, n))
