"""Hyperplanes through the origin, each given by its normal: `normals` is (j, d)."""

from keras import ops

from keras_capsules._types import Tensor
from keras_capsules.ops.numerics import length, widen

_SHORTEST_NORMAL = 1e-12


def unit(normals: Tensor) -> Tensor:
    return widen(normals) / ops.maximum(length(normals), _SHORTEST_NORMAL)[:, None]


def fold_projection(kernel: Tensor, normals: Tensor, project: str) -> Tensor:
    """The kernel whose plain votes are the projected votes of `kernel`, which is (..., j, d, e).

    Projecting is multiplying by `P = I − n nᵀ`, so `(u P) W = u (P W)` and `(u W) P = u (W P)`.
    """
    axis = -2 if project == "input" else -1
    n = unit(normals)[:, :, None] if project == "input" else unit(normals)[:, None, :]
    return kernel - n * ops.sum(n * kernel, axis=axis, keepdims=True)


def orthogonality_penalty(normals: Tensor) -> Tensor:
    """`‖X Xᵀ − I‖²` for the unit normals `X`, less the least that it can be."""
    count, width = normals.shape
    x = unit(normals)
    error = ops.matmul(x, ops.transpose(x)) - ops.eye(count, dtype=x.dtype)
    return ops.sum(ops.square(error)) - max(0.0, count**2 / width - count)
