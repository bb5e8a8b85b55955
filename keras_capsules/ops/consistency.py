"""The maths of cognitive-consistency routing. `consistency_logits` is the rule itself.

The rest runs it with one logit a component, in ways that differ only in what they store.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import keras
from keras import ops

from keras_capsules._types import Tensor
from keras_capsules.ops.dispatch import by_batch_size
from keras_capsules.ops.gradients import with_gradient
from keras_capsules.ops.numerics import softmax, squash

# The votes of one chunk. The few tensors of this size that are in use then stay in the cache.
VALUES_AT_ONCE = 3 * 2**18
_FEWEST_CHUNKS = 4


def consistency_logits(
    start: Tensor,
    vote_sizes: Tensor,
    output_sizes: Callable[[int, Tensor], Tensor],
    passes: int,
    clip_range: tuple[float, float],
    input_axis: int | None = None,
) -> Tensor:
    """The last pass's logits. `output_sizes(t, b)` is `|v|` after pass `t`, whose logits are `b`.

    With `input_axis`, the gradients are written by hand, and take fewer steps.
    """

    def clipped(x: Tensor) -> Tensor:
        return ops.clip(x, *clip_range)

    def clipped_gradient(x: Tensor, upstream: Tensor) -> tuple[Tensor]:
        return (upstream * ops.cast(ops.equal(clipped(x), x), upstream.dtype),)

    def update(v: Tensor, u: Tensor) -> Tensor:
        """Li's equation 5: `|v| |û| cos((|v| − |û|)²)`."""
        return v * u * ops.cos(ops.square(v - u))

    def update_gradient(v: Tensor, u: Tensor, upstream: Tensor) -> tuple[Tensor, Tensor]:
        gap = v - u
        along = upstream * ops.cos(ops.square(gap))
        turning = upstream * u * ops.sin(ops.square(gap)) * gap * (2 * v)
        return ops.sum(along * u - turning, axis=input_axis, keepdims=True), along * v + turning

    by_hand = input_axis is not None
    b = with_gradient(clipped_gradient, by_hand)(clipped)(start)
    for t in range(passes - 1):
        b = b + with_gradient(update_gradient, by_hand)(update)(output_sizes(t, b), vote_sizes)
    return b


# Left to itself, a loop would also store the votes, for a gradient of `c` that nothing uses.
@with_gradient(lambda c, votes, upstream: (None, c * upstream))
def _weighted_by_constant(c: Tensor, votes: Tensor) -> Tensor:
    return ops.sum(c * votes, axis=0)


class ByComponent(NamedTuple):
    """Routing with one logit a component, where `|·|` is the absolute value."""

    passes: int
    leaky: bool
    clip_range: tuple[float, float]

    def sums(self, values: Tensor, scale: Tensor, training: bool) -> tuple[Tensor, Tensor]:
        """From the votes (b, j, i, e) and their scale (b, 1, 1), to the last pass's sums (b, j, e)
        and its coupling's mean over components (b, j, i)."""
        if not training or None in values.shape[1:]:
            return self._at_once(values, scale)
        _, outputs, inputs, dim = values.shape
        rows = max(1, VALUES_AT_ONCE // (outputs * inputs * dim))
        return by_batch_size(
            values,
            _FEWEST_CHUNKS * rows,
            lambda: self._at_once(values, scale),
            lambda: self._in_chunks(values, scale, rows),
            training,
        )

    def sums_with_constant_coupling(
        self, inputs: Tensor, matrices: Tensor, scale: Tensor
    ) -> tuple[Tensor, Tensor]:
        """As `sums`, from the inputs (b, i, d) and their matrices (i, j, d, e).

        Each pass makes the votes and the logits anew, for a few inputs at a time. So nothing of
        the votes' size is stored but the last coupling, which the backward pass needs.
        """
        rows, count, width = ops.shape(inputs)
        outputs, _, dim = matrices.shape[-3:]
        most = VALUES_AT_ONCE // 2 // (outputs * dim * rows + 1) + 1
        chunks = (count + most - 1) // most
        size = (count + chunks - 1) // chunks

        def chunked(x: Tensor) -> Tensor:
            padded = ops.pad(x, [[0, chunks * size - count], [0, 0], [0, 0]])
            return ops.reshape(padded, (chunks, size, *ops.shape(x)[1:]))

        kernel = ops.reshape(ops.transpose(matrices, (0, 3, 1, 2)), (-1, dim * outputs, width))
        parts = chunked(kernel), chunked(ops.transpose(inputs, (1, 2, 0)))
        scale = ops.reshape(scale, (-1,))

        def one_pass(factors: Any, earlier: list[Tensor]) -> tuple[Tensor, Tensor]:
            votes = ops.reshape(ops.matmul(*factors), (-1, dim, outputs, rows))
            fixed = ops.stop_gradient(votes)
            b = consistency_logits(
                fixed, ops.abs(fixed), lambda t, _: earlier[t], len(earlier) + 1, self.clip_range
            )
            c = softmax(b, 2, self.leaky)
            return _weighted_by_constant(c, votes), c

        earlier: list[Tensor] = []
        constants = tuple(map(ops.stop_gradient, parts))
        for _ in range(self.passes - 1):
            s = ops.sum(ops.map(lambda x: one_pass(x, earlier)[0], constants), axis=0)
            earlier.append(ops.stop_gradient(ops.abs(squash(s * scale, axis=0))))

        def last_pass(factors: Any) -> tuple[Tensor, Tensor]:
            s, c = one_pass(factors, earlier)
            return s, ops.mean(c, axis=1)

        s, c = ops.map(last_pass, parts)
        c = ops.stop_gradient(ops.reshape(c, (-1, outputs, rows))[:count])
        return ops.transpose(ops.sum(s, axis=0) * scale), ops.transpose(c)

    def _at_once(self, values: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
        # The order that the votes were made in, which keeps the long batch axis innermost.
        votes = ops.transpose(values, (2, 3, 1, 0))
        s, c = self._routed(votes, ops.reshape(scale, (-1,)), i=0, e=1, j=2)
        return ops.transpose(s), ops.transpose(c)

    def _in_chunks(self, values: Tensor, scale: Tensor, most: int) -> tuple[Tensor, Tensor]:
        """The backward pass would keep twenty tensors of the votes' size. It makes each chunk's
        again instead, which costs less than fetching them from memory."""
        rows, outputs, inputs, dim = ops.shape(values)
        chunks = (rows + most - 1) // most

        def chunked(x: Tensor) -> Tensor:
            padded = ops.pad(x, [[0, chunks * most - rows], [0, 0], [0, 0], [0, 0]])
            return ops.reshape(padded, (-1, most, *x.shape[1:]))

        routed = keras.remat(
            lambda votes, scale: self._routed(votes, scale, j=1, e=2, i=3, by_hand=True)
        )
        parts = chunked(ops.transpose(values, (0, 1, 3, 2))), chunked(scale[..., None])
        s, c = ops.map(lambda chunk: routed(*chunk), parts)
        s, c = ops.reshape(s, (-1, outputs, dim)), ops.reshape(c, (-1, outputs, inputs))
        return s[:rows], c[:rows]

    def _routed(
        self, votes: Tensor, scale: Tensor, i: int, j: int, e: int, by_hand: bool = False
    ) -> tuple[Tensor, Tensor]:
        """The letters say where the axes are. Gradients `by_hand` take fewer steps."""

        def pooled(b: Tensor, x: Tensor) -> Tensor:
            return ops.sum(softmax(b, j, self.leaky) * x, axis=i, keepdims=True)

        def pooled_gradient(b: Tensor, x: Tensor, upstream: Tensor) -> tuple[Tensor, Tensor]:
            c = softmax(b, j, self.leaky)
            by_vote = c * upstream
            shares = by_vote * x
            return shares - c * ops.sum(shares, axis=j, keepdims=True), by_vote

        def output_sizes(_: int, b: Tensor) -> Tensor:
            return ops.abs(squash(pool(b, votes) * scale, axis=e))

        pool, axis = with_gradient(pooled_gradient, by_hand)(pooled), i if by_hand else None
        b = consistency_logits(
            votes, ops.abs(votes), output_sizes, self.passes, self.clip_range, axis
        )
        return ops.squeeze(pool(b, votes) * scale, i), ops.mean(softmax(b, j, self.leaky), axis=e)
