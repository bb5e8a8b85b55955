"""The routing algorithms.

Each takes inputs `u` (b, i, d), a kernel and the `Passes` to make, and returns the outputs `v`
(b, j, e) with the last pass's coupling `c` (b, i, j), or a scalar if that is uniform. A masked
input arrives as zeros, so its votes add nothing, whatever its coupling.
"""

from dataclasses import dataclass

from keras import ops

from keras_capsules._types import Tensor
from keras_capsules.ops.numerics import dtype_of, length, softmax, squash, widen
from keras_capsules.ops.votes import Votes, with_votes


@dataclass(frozen=True)
class Passes:
    count: int
    leaky: bool
    training: bool = False
    scale: Tensor | None = None
    """(b,) factors for the sums of votes."""

    def output(self, s: Tensor, batch_axis: int, axis: int = -1) -> Tensor:
        """`squash` of the scaled sums `s`, which have rank 3."""
        if self.scale is not None:
            s = s * ops.reshape(self.scale, [-1 if a == batch_axis else 1 for a in range(3)])
        return squash(s, axis)


def dynamic(u: Tensor, kernel: Tensor, passes: Passes) -> tuple[Tensor, Tensor]:
    """`b = 0`, then `b_ij += û_ij · v_j`."""

    def route(votes: Votes) -> tuple[Tensor, Tensor]:
        j, batch_axis = votes.output_axis, 1 - votes.output_axis
        uniform = 1 / (votes.num_outputs + passes.leaky)
        v = passes.output(votes.total() * uniform, batch_axis)
        if passes.count == 1:
            return ops.moveaxis(v, j, 1), ops.full((), uniform, dtype_of(v))
        # The updates add up to û · (the sum of the outputs so far), so `b` need not be kept.
        v_sum = v
        for _ in range(passes.count - 1):
            c = softmax(votes.agreement(v_sum), j, passes.leaky)
            v = passes.output(votes.weighted_sum(c), batch_axis)
            v_sum = v_sum + v
        return _batch_first(votes, v, c)

    return with_votes(u, kernel, route, passes.training)


def consistency_by_length(
    u: Tensor, kernel: Tensor, passes: Passes, clip_range: tuple[float, float]
) -> tuple[Tensor, Tensor]:
    """One logit a pair, with `|·|` the Euclidean length."""

    def route(votes: Votes) -> tuple[Tensor, Tensor]:
        j, batch_axis = votes.output_axis, 1 - votes.output_axis
        vote_lengths = votes.lengths()
        b = ops.clip(vote_lengths, *clip_range)
        for remaining in reversed(range(passes.count)):
            c = softmax(b, j, passes.leaky)
            v = passes.output(votes.weighted_sum(c), batch_axis)
            if remaining:
                b = b + _consistency(length(v)[..., None], vote_lengths)
        return _batch_first(votes, v, c)

    return with_votes(u, kernel, route, passes.training)


def consistency_by_component(
    u: Tensor, kernel: Tensor, passes: Passes, clip_range: tuple[float, float]
) -> tuple[Tensor, Tensor]:
    """One logit a vector component, with `|·|` the absolute value."""
    outputs, width, dim = kernel.shape[-3:]
    batch, inputs, _ = ops.shape(u)
    # This order comes straight out of the product, and keeps the long batch axis innermost.
    rows = ops.reshape(ops.swapaxes(kernel, -1, -2), (-1, outputs * dim, width))
    votes = ops.matmul(rows, ops.transpose(widen(u), (1, 2, 0)))
    votes = ops.reshape(votes, (inputs, outputs, dim, batch))  # (i, j, e, b)
    sizes = ops.abs(votes)
    b = ops.clip(votes, *clip_range)
    for remaining in reversed(range(passes.count)):
        c = softmax(b, 1, passes.leaky)
        v = passes.output(ops.sum(c * votes, axis=0), batch_axis=2, axis=1)  # (j, e, b)
        if remaining:
            b = b + _consistency(ops.abs(v), sizes)
    return ops.transpose(v, (2, 0, 1)), ops.transpose(ops.mean(c, axis=2), (2, 0, 1))


def _consistency(output_size: Tensor, vote_size: Tensor) -> Tensor:
    """Li's equation 5: `|v| |û| cos((|v| − |û|)²)`."""
    return output_size * vote_size * ops.cos(ops.square(output_size - vote_size))


def _batch_first(votes: Votes, v: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
    return ops.moveaxis(v, votes.output_axis, 1), ops.moveaxis(c, votes.output_axis, 2)
