"""The two products of routing with a matrix for each input, and their gradients.

Both are derivatives of one form, which is linear in each of its four arguments:

    T(u, W, c, v) = Σ c_jbi u_dbi W_djei v_jbe       agreement = ∂T/∂c     weighted_sum = ∂T/∂v

So the gradient of either is again a derivative of `T`, with the upstream gradient in the place of
the missing argument. Summing over `d` in a loop keeps every temporary at (j, b, i). Automatic
differentiation would store all `d` of them; by hand they are made again, which is also quicker.
"""

from keras import ops

from keras_capsules._types import Tensor
from keras_capsules.ops.gradients import with_gradient


def _queries(w: Tensor, v: Tensor) -> list[Tensor]:
    """`(W_ij v_j)_d`, as d × (j, b, i)."""
    return [ops.matmul(v, w_d) for w_d in ops.unstack(w)]


def _weighted_inputs(u: Tensor, c: Tensor) -> list[Tensor]:
    """`c_ij u_id`, as d × (j, b, i)."""
    return [c * u_d for u_d in ops.unstack(u)]


def _by_coupling(queries: list[Tensor], u: Tensor) -> Tensor:
    return sum(q * u_d for q, u_d in zip(queries, ops.unstack(u), strict=True))


def _by_output(weighted: list[Tensor], w: Tensor) -> Tensor:
    pairs = zip(weighted, ops.unstack(w), strict=True)
    return sum(ops.matmul(x, ops.transpose(w_d, (0, 2, 1))) for x, w_d in pairs)


def _by_input(queries: list[Tensor], c: Tensor) -> Tensor:
    return ops.stack([ops.sum(q * c, axis=0) for q in queries])


def _by_kernel(weighted: list[Tensor], v: Tensor) -> Tensor:
    v = ops.transpose(v, (0, 2, 1))
    return ops.stack([ops.matmul(v, x) for x in weighted])


def _after(x: Tensor, upstream: Tensor) -> Tensor:
    """`x`, once `upstream` exists. Otherwise the graph optimiser reuses the forward temporaries."""
    return x + 0 * ops.sum(upstream[:1, :1, :1])


def _agreement_gradient(u: Tensor, w: Tensor, v: Tensor, c: Tensor) -> tuple[Tensor, ...]:
    weighted = _weighted_inputs(u, c)
    return _by_input(_queries(w, _after(v, c)), c), _by_kernel(weighted, v), _by_output(weighted, w)


def _weighted_sum_gradient(u: Tensor, w: Tensor, c: Tensor, v: Tensor) -> tuple[Tensor, ...]:
    queries = _queries(w, v)
    weighted = _weighted_inputs(u, _after(c, v))
    return _by_input(queries, c), _by_kernel(weighted, v), _by_coupling(queries, u)


@with_gradient(_agreement_gradient)
def agreement(u: Tensor, w: Tensor, v: Tensor) -> Tensor:
    """`û_ij · v_j`: (d, b, i), (d, j, e, i) and (j, b, e) to (j, b, i)."""
    return _by_coupling(_queries(w, v), u)


@with_gradient(_weighted_sum_gradient)
def weighted_sum(u: Tensor, w: Tensor, c: Tensor) -> Tensor:
    """`Σ_i c_ij û_ij`: (d, b, i), (d, j, e, i) and (j, b, i) to (j, b, e)."""
    return _by_output(_weighted_inputs(u, c), w)
