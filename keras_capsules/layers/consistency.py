"""Cognitive-consistency routing."""

import math
from typing import Any

import keras
from keras import ops

from keras_capsules._errors import InputError, check_choice
from keras_capsules._types import Tensor
from keras_capsules.layers.routing import Routing
from keras_capsules.layers.votes import Votes
from keras_capsules.ops.consistency import ByComponent, consistency_logits
from keras_capsules.ops.numerics import length


@keras.saving.register_keras_serializable(package="keras_capsules")
class ConsistencyRouting(Routing):
    """Cognitive-consistency routing (Li 2018, arXiv 1808.09062).

    As `DynamicRouting`, whose shapes and other arguments it shares, but the logits start from
    the votes and grow where a vote and an output are alike in size:

        b_ij = clip(û_ij, a_min, a_max);   b_ij += |v_j| |û_ij| cos((|v_j| − |û_ij|)²)

    Args:
        clip_range: `(a_min, a_max)`. The paper gives no values.
        logits: The paper can be read in two ways. `"length"` keeps one logit a pair, with `|·|`
            the Euclidean length and `b` starting at `clip(|û|)`. `"component"` keeps one logit a
            vector component, with `|·|` the absolute value; it is several times slower, and its
            returned coupling is the mean over components. With any of `squash`, `softmax_over`,
            `use_bias` and `vote_dropout`, it keeps all the votes in memory at once.

    Examples:
        >>> layer = kc.layers.ConsistencyRouting(10, 16, return_coupling=True)
        >>> capsules, coupling = layer(keras.ops.ones((2, 72, 8)))
        >>> tuple(capsules.shape), tuple(coupling.shape)
        ((2, 10, 16), (2, 72, 10))
    """

    # A window's summed votes are long, and the cosine in the update swings wildly for long votes.
    window_gain = 0.1

    def __init__(
        self,
        num_capsules: int,
        capsule_dim: int,
        *,
        share_weights: bool = False,
        clip_range: tuple[float, float] = (-1.0, 1.0),
        logits: str = "length",
        **kwargs: Any,
    ) -> None:
        super().__init__(num_capsules, capsule_dim, share_weights=share_weights, **kwargs)
        self.clip_range = _check_clip_range(clip_range)
        self.logits = check_choice("logits", logits, ("length", "component"))

    def couple(self, votes: Votes) -> Tensor:
        by_length = self.logits == "length"

        def output_sizes(_: int, b: Tensor) -> Tensor:
            v = votes.squash(votes.weighted_sum(votes.softmax(b)))
            return length(v)[..., None] if by_length else ops.abs(v)[:, :, None]

        start = votes.lengths() if by_length else votes.values()
        sizes = start if by_length else ops.abs(start)
        b = consistency_logits(start, sizes, output_sizes, self.iterations, self.clip_range)
        return votes.softmax(b)

    def route(self, votes: Votes) -> tuple[Tensor, ...]:
        if self.logits == "length" or self._changed_options:  # `ByComponent` knows no option.
            return super().route(votes)
        rule = ByComponent(self.iterations, self.leaky, self.clip_range)
        if self.coupling_gradient:
            s, c = rule.sums(votes.values(), votes.scale, votes.training)
        else:
            s, c = rule.sums_with_constant_coupling(votes.inputs, votes.matrices, votes.scale)
        return votes.squash(votes.normalize(s)), c

    def stable_sum_length(self, divisor: int) -> float:
        if self.logits == "length":
            return super().stable_sum_length(divisor)
        # Signed logits favour positive components, which adds about `s² · divisor / √capsule_dim`.
        return math.sqrt(0.6 * math.sqrt(self.capsule_dim) / divisor)


def _check_clip_range(clip_range: Any) -> tuple[float, float]:
    try:
        low, high = map(float, clip_range)
    except (TypeError, ValueError):
        low = high = math.nan
    if not low < high:
        raise InputError(
            "`clip_range` must be two numbers (a_min, a_max) with a_min < a_max. "
            f"Received: clip_range={clip_range!r}"
        )
    return low, high
