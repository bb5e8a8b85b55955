"""The two products of routing with stored votes (i, e, j, b), whose long axis is innermost.

Each is the other's gradient. A product followed by a sum would write and read a tensor of the
votes' size. A depthwise convolution, with `j · b` as its channels, does both in one pass.
"""

from keras import ops

from keras_capsules._types import Tensor
from keras_capsules.ops.gradients import with_gradient


def _depthwise(images: Tensor, taps: Tensor, like: Tensor, size: int) -> Tensor:
    sums = ops.depthwise_conv(images, taps, data_format="channels_last")
    return ops.reshape(sums, (size, *ops.shape(like)[1:]))


def _over_inputs(votes: Tensor, c: Tensor) -> Tensor:
    inputs, dim = votes.shape[:2]
    images = ops.reshape(votes, (1, inputs, dim, -1))
    return _depthwise(images, ops.reshape(c, (inputs, 1, -1, 1)), c, dim)


def _over_components(votes: Tensor, v: Tensor) -> Tensor:
    inputs, dim = votes.shape[:2]
    images = ops.reshape(votes, (inputs, 1, dim, -1))
    return _depthwise(images, ops.reshape(v, (1, dim, -1, 1)), v, inputs)


def _outer(c: Tensor, v: Tensor) -> Tensor:
    return ops.expand_dims(c, 1) * v


@with_gradient(lambda votes, c, v: (_outer(c, v), _over_components(votes, v)))
def fused_weighted_sum(votes: Tensor, c: Tensor) -> Tensor:
    """`Σ_i c_ij û_ij`: (i, j, b) to (e, j, b)."""
    return _over_inputs(votes, c)


@with_gradient(lambda votes, v, c: (_outer(c, v), _over_inputs(votes, c)))
def fused_agreement(votes: Tensor, v: Tensor) -> Tensor:
    """`û_ij · v_j`: (e, j, b) to (i, j, b)."""
    return _over_components(votes, v)


@with_gradient(lambda votes, c: (ops.expand_dims(2 * c, 1) * votes,))
def squared_lengths(votes: Tensor) -> Tensor:
    """`|û_ij|²`, as (i, j, b)."""
    return ops.sum(ops.square(votes), axis=1)


def _deviations_gradient(votes: Tensor, mean: Tensor, upstream: Tensor) -> tuple[Tensor, ...]:
    by_vote = 2 * upstream * (votes - mean)
    return by_vote, -ops.sum(by_vote, axis=0)


@with_gradient(_deviations_gradient)
def squared_deviations(votes: Tensor, mean: Tensor) -> Tensor:
    """`(û_ij − mean_j)²`, for a mean (e, j, b)."""
    return ops.square(votes - mean)
