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
    votes, scale = ops.transpose(values, (2, 1, 3, 0)), ops.reshape(scale, (-1,))
    sizes = ops.abs(votes)
    b = ops.clip(votes, *clip_range)
    for remaining in reversed(range(passes)):
        c = softmax(b, 1, leaky)
        s = ops.sum(c * votes, axis=0) * scale  # (j, e, b)
        if remaining:
            b = b + consistency(ops.abs(squash(s, axis=1)), sizes)
    return ops.transpose(s, (2, 0, 1)), ops.transpose(ops.mean(c, axis=2), (2, 1, 0))
