"""K-means routing."""

from typing import Any

import keras

from keras_capsules._types import Tensor
from keras_capsules.layers.routing import Routing
from keras_capsules.layers.votes import Votes
from keras_capsules.ops.numerics import SquashKind, direction


@keras.saving.register_keras_serializable(package="keras_capsules")
class KMeansRouting(Routing):
    """The routing of bojone/Capsule (Su 2018), which many text models put after an RNN.

    Each output is the centre of a cluster of votes. From `b = 0`, each pass computes

        c_ij = softmax over j of b_ij;   s_j = Σ_i c_ij û_ij;   b_ij = û_ij · s_j / |s_j|

    The logits are replaced, not added to, and only the last pass's sums are squashed. Maps
    `(batch, num_inputs, width)` to `(batch, num_capsules, capsule_dim)`, with an optional mask.

    Args:
        num_capsules: Number of outputs.
        capsule_dim: Width of an output.
        share_weights: Use the same matrices for every input, so that their number may vary.
        squash: As in `Routing`. The copies in Kaggle's text competitions have `"unit"`.
        **kwargs: `iterations` and the other arguments of `Routing`.

    Examples:
        >>> states = keras.layers.GRU(32, return_sequences=True)(keras.ops.ones((2, 20, 8)))
        >>> tuple(kc.layers.KMeansRouting(10, 16)(states).shape)
        (2, 10, 16)
    """

    def __init__(
        self,
        num_capsules: int,
        capsule_dim: int,
        *,
        share_weights: bool = True,
        squash: SquashKind = "half",
        **kwargs: Any,
    ) -> None:
        super().__init__(
            num_capsules, capsule_dim, share_weights=share_weights, squash=squash, **kwargs
        )

    def couple(self, votes: Votes) -> Tensor:
        c = votes.uniform() if self.iterations > 1 else votes.softmax(votes.zeros())
        for _ in range(self.iterations - 1):
            c = votes.softmax(votes.agreement(direction(votes.weighted_sum(c))))
        return c
