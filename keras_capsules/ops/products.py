"""The two products of routing with a matrix for each input, and their gradients.

Both are derivatives of one form, which is linear in each of its four arguments:

    T(u, W, c, v) = Σ c_jib u_dib W_jdie v_jeb       agreement = ∂T/∂c     weighted_sum = ∂T/∂v

So the gradient of either is again a derivative of `T`, with the upstream gradient in the place of
the missing argument. By hand, each matrix product has its operands the quick way round.

Shapes: u (d, i, b), w (j, d·i, e), c (j, i, b) and v (j, e, b).
"""

from keras import ops

from keras_capsules._types import Tensor
from keras_capsules.ops.gradients import with_gradient


def _matmul(a: Tensor, b: Tensor, turn: str = "") -> Tensor:
    """`turn` names the operand to transpose. A plain product is quicker than a batch of one."""
    if a.shape[0] == 1:
        a, b = ops.squeeze(a, 0), ops.squeeze(b, 0)
    a, b = (ops.swapaxes(x, -1, -2) if name == turn else x for name, x in (("a", a), ("b", b)))
    return ops.matmul(a, b) if len(a.shape) == 3 else ops.expand_dims(ops.matmul(a, b), 0)


def _queries(u: Tensor, w: Tensor, v: Tensor) -> Tensor:
    """`(W_ij v_j)_d`, as (j, d, i·b)."""
    return ops.reshape(_matmul(w, v), (w.shape[0], u.shape[0], -1))


def _weighted_inputs(u: Tensor, c: Tensor) -> Tensor:
    """`c_ij u_id`, as (j, d·i, b)."""
    return ops.reshape(_flat(c)[:, None] * _flat(u), (c.shape[0], u.shape[0] * u.shape[1], -1))


def _by_coupling(queries: Tensor, u: Tensor) -> Tensor:
    return ops.reshape(ops.sum(queries * _flat(u), axis=1), (queries.shape[0], u.shape[1], -1))


def _by_input(queries: Tensor, c: Tensor) -> Tensor:
    summed = ops.sum(queries * _flat(c)[:, None], axis=0)
    return ops.reshape(summed, (queries.shape[1], c.shape[1], -1))


def _by_output(weighted: Tensor, w: Tensor) -> Tensor:
    return _matmul(w, weighted, "a")


def _by_kernel(weighted: Tensor, v: Tensor) -> Tensor:
    return _matmul(weighted, v, "b")


def _flat(x: Tensor) -> Tensor:
    return ops.reshape(x, (x.shape[0], -1))


def _agreement_gradient(u: Tensor, w: Tensor, v: Tensor, c: Tensor) -> tuple[Tensor, ...]:
    c = ops.reshape(c, (w.shape[0], u.shape[1], -1))  # A gradient may have lost its shape.
    weighted = _weighted_inputs(u, c)
    return _by_input(_queries(u, w, v), c), _by_kernel(weighted, v), _by_output(weighted, w)


def _weighted_sum_gradient(u: Tensor, w: Tensor, c: Tensor, v: Tensor) -> tuple[Tensor, ...]:
    queries = _queries(u, w, v)
    return _by_input(queries, c), _by_kernel(_weighted_inputs(u, c), v), _by_coupling(queries, u)


@with_gradient(_agreement_gradient)
def agreement(u: Tensor, w: Tensor, v: Tensor) -> Tensor:
    """`û_ij · v_j`, as (j, i, b)."""
    return _by_coupling(_queries(u, w, v), u)


@with_gradient(_weighted_sum_gradient)
def weighted_sum(u: Tensor, w: Tensor, c: Tensor) -> Tensor:
    """`Σ_i c_ij û_ij`, as (j, e, b)."""
    return _by_output(_weighted_inputs(u, c), w)
