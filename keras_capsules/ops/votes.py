"""The votes `û_ij = u_i W_ij`, used without being stored.

Routing asks two things of the votes, and both are linear in `u`, so the product with `W` can be
taken last or first:

    Σ_i c_ij û_ij = Σ_i (c_ij u_i) W_ij          û_ij · v_j = u_i · (W_ij v_j)

Axes: b batch, i input capsule, j output capsule, d input width, e output width.
"""

from typing import Protocol

from keras import ops

from keras_capsules._types import Tensor
from keras_capsules.ops.numerics import dtype_of, length, safe_sqrt, widen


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
        return length(ops.einsum("bid,jde->bjie", widen(self.u), self.kernel))


class PerInputVotes:
    """Votes from a kernel of shape (i, j, d, e), taken one input component at a time."""

    output_axis = 0

    def __init__(self, u: Tensor, kernel: Tensor) -> None:
        self.u, self.kernel = u, kernel
        self.num_outputs = kernel.shape[1]
        narrow = ops.cast(kernel, dtype_of(u))
        self.components = ops.unstack(ops.transpose(u, (2, 0, 1)))  # d × (b, i)
        self.slices = ops.unstack(ops.transpose(narrow, (2, 1, 0, 3)))  # d × (j, i, e)

    def total(self) -> Tensor:
        return ops.einsum("bid,ijde->jbe", widen(self.u), self.kernel)

    def weighted_sum(self, c: Tensor) -> Tensor:
        c = ops.cast(c, dtype_of(self.u))
        pairs = zip(self.components, self.slices, strict=True)
        return sum(widen(ops.matmul(c * u, w)) for u, w in pairs)

    def agreement(self, v: Tensor) -> Tensor:
        v = ops.cast(v, dtype_of(self.u))
        pairs = zip(self.components, self.slices, strict=True)
        return widen(sum(ops.einsum("jbe,jie->jbi", v, w) * u for u, w in pairs))

    def lengths(self) -> Tensor:
        votes = ops.einsum("bid,ijde->ibje", widen(self.u), self.kernel)
        return safe_sqrt(ops.transpose(ops.sum(ops.square(votes), axis=-1), (2, 1, 0)))


def implicit_votes(u: Tensor, kernel: Tensor) -> Votes:
    """The large products run in the dtype of `u`; `kernel` and all results are float32 or wider."""
    return SharedVotes(u, kernel) if len(kernel.shape) == 3 else PerInputVotes(u, kernel)
