"""The maths of cognitive-consistency routing."""

from keras import ops

from keras_capsules._types import Tensor
from keras_capsules.ops.numerics import softmax, squash


def consistency(output_size: Tensor, vote_size: Tensor) -> Tensor:
    """Li's equation 5: `|v| |û| cos((|v| − |û|)²)`."""
    return output_size * vote_size * ops.cos(ops.square(output_size - vote_size))


def sums_by_component(
    values: Tensor, scale: Tensor, passes: int, leaky: bool, clip_range: tuple[float, float]
) -> tuple[Tensor, Tensor]:
    """Routes the votes (b, j, i, e) with one logit a component, where `|·|` is the absolute value.

    Returns the last pass's sums (b, j, e), and its coupling's mean over components (b, j, i).
    """
    # The order that the votes were made in, which keeps the long batch axis innermost.
    votes, scale = ops.transpose(values, (2, 3, 1, 0)), ops.reshape(scale, (-1,))
    sizes = ops.abs(votes)
    b = ops.clip(votes, *clip_range)
    for remaining in reversed(range(passes)):
        c = softmax(b, 2, leaky)
        s = ops.sum(c * votes, axis=0) * scale  # (e, j, b)
        if remaining:
            b = b + consistency(ops.abs(squash(s, axis=0)), sizes)
    return ops.transpose(s), ops.transpose(ops.mean(c, axis=1))
