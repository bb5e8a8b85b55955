"""The votes `û_ij = u_i W_ij`, which need not be stored.

Routing asks two things of the votes, and both are linear in `u`, so the product with `W` can be
taken last or first:

    Σ_i c_ij û_ij = Σ_i (c_ij u_i) W_ij          û_ij · v_j = u_i · (W_ij v_j)

Axes: b batch, i input capsule, j output capsule, d input width, e output width.
"""

import math
from collections.abc import Callable
from typing import Any, Protocol

from keras import ops

from keras_capsules._types import Tensor
from keras_capsules.ops import products
from keras_capsules.ops.dispatch import by_batch_size
from keras_capsules.ops.numerics import dtype_of, length, safe_sqrt, widen

# Up to here the votes fit in a processor's cache, and storing them takes the fewest steps.
MOST_STORED_VALUES = 2**21


class Votes(Protocol):
    """Tensors of pairs are (j, b, i) or (b, j, i), and outputs (j, b, e) or (b, j, e)."""

    output_axis: int
    num_outputs: int

    def total(self) -> Tensor:
        """`Σ_i û_ij`."""

    def weighted_sum(self, c: Tensor) -> Tensor:
        """`Σ_i c_ij û_ij`."""

    def agreement(self, v: Tensor) -> Tensor:
        """`û_ij · v_j`."""

    def lengths(self) -> Tensor:
        """`|û_ij|`."""


class SharedVotes:
    """Votes from a kernel of shape (j, d, e). Nothing is larger than (b, j, i)."""

    output_axis = 1

    def __init__(self, u: Tensor, kernel: Tensor) -> None:
        self.u, self.kernel = u, kernel
        self.num_outputs = kernel.shape[0]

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


class PerInputVotes:
    """Votes from a kernel of shape (i, j, d, e). Nothing is larger than (j, b, i)."""

    output_axis = 0

    def __init__(self, u: Tensor, kernel: Tensor) -> None:
        self.kernel, self.num_outputs, self.dtype = kernel, kernel.shape[1], dtype_of(u)
        self.u = ops.transpose(u, (2, 0, 1))  # (d, b, i)
        self.w = ops.transpose(ops.cast(kernel, self.dtype), (2, 1, 3, 0))  # (d, j, e, i)

    def total(self) -> Tensor:
        by_component = widen(ops.einsum("dbi,djei->dbje", self.u, self.w))
        return ops.transpose(ops.sum(by_component, axis=0), (1, 0, 2))

    def weighted_sum(self, c: Tensor) -> Tensor:
        return widen(products.weighted_sum(self.u, self.w, ops.cast(c, self.dtype)))

    def agreement(self, v: Tensor) -> Tensor:
        return widen(products.agreement(self.u, self.w, ops.cast(v, self.dtype)))

    def lengths(self) -> Tensor:
        u = ops.transpose(widen(self.u), (2, 0, 1))  # (i, d, b)
        if _gram_pays(self.kernel):
            squares = ops.matmul(_gram(self.kernel), _outer_products(u))
        else:
            squares = ops.sum(ops.square(ops.einsum("idb,ijde->ijeb", u, self.kernel)), axis=2)
        return safe_sqrt(ops.transpose(squares, (1, 2, 0)))


class StoredVotes:
    """The same votes, computed and kept as (b, j, i, e)."""

    output_axis = 1

    def __init__(self, u: Tensor, kernel: Tensor) -> None:
        self.num_outputs = kernel.shape[1]
        # An einsum would first transpose the kernel, which costs more than a few rows do.
        votes = ops.matmul(ops.transpose(widen(u), (1, 0, 2))[:, None], kernel)  # (i, j, b, e)
        self.votes = ops.transpose(votes, (2, 1, 0, 3))

    def total(self) -> Tensor:
        return ops.sum(self.votes, axis=2)

    def weighted_sum(self, c: Tensor) -> Tensor:
        return ops.einsum("bji,bjie->bje", c, self.votes)

    def agreement(self, v: Tensor) -> Tensor:
        return ops.einsum("bjie,bje->bji", self.votes, v)

    def lengths(self) -> Tensor:
        return length(self.votes)


def with_votes(u: Tensor, kernel: Tensor, route: Callable[[Votes], Any], training: bool) -> Any:
    """Calls `route` on the quickest form of the votes.

    The large products run in the dtype of `u`; `kernel` and all results are float32 or wider.
    """
    if len(kernel.shape) == 3:
        return route(SharedVotes(u, kernel))
    values_a_row = math.prod(kernel.shape) // kernel.shape[2]
    return by_batch_size(
        u,
        MOST_STORED_VALUES / values_a_row,
        lambda: route(StoredVotes(u, kernel)),
        lambda: route(PerInputVotes(u, kernel)),
        training,
    )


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
