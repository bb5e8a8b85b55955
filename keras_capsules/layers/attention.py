"""Self-attention routing."""

import math
from typing import Any

import keras
from keras import ops

from keras_capsules._types import Shape, Tensor
from keras_capsules.layers.routing import Routing
from keras_capsules.layers.votes import Votes
from keras_capsules.ops.numerics import SquashKind


@keras.saving.register_keras_serializable(package="keras_capsules")
class AttentionRouting(Routing):
    """The routing of Efficient-CapsNet (Mazzia, Salvetti and Chiaberge 2021), in one pass.

    A vote counts for more where it agrees with the other votes for its output:

        c_ij = softmax over j of (û_ij · Σ_k û_kj / √capsule_dim) + bias_ij
        s_j = Σ_i c_ij û_ij;   v_j = (1 − exp(−|s_j|)) s_j / |s_j|

    Maps `(batch, num_inputs, width)` to `(batch, num_capsules, capsule_dim)`, with an optional
    mask. `bias` is `(num_inputs, num_capsules)`, without the first axis if the weights are shared.

    Args:
        num_capsules: Number of outputs. For a classifier, one per class.
        capsule_dim: Width of an output.
        share_weights: Use the same matrices and biases for every input.
        iterations: Has no effect, since there is only one pass.
        squash: As in `Routing`. The default is the paper's.
        **kwargs: The other arguments of `Routing`, except `coupling_gradient`.

    Examples:
        >>> layer = kc.layers.AttentionRouting(10, 16)
        >>> tuple(layer(keras.ops.ones((2, 16, 8))).shape), tuple(layer.bias.shape)
        ((2, 10, 16), (16, 10))
    """

    # Each vote attends to itself too, so a long one would win its own input's whole coupling.
    max_gain = 2.0
    coupling_is_softmax = False
    coupling_has_weights = True

    def __init__(
        self,
        num_capsules: int,
        capsule_dim: int,
        *,
        share_weights: bool = False,
        iterations: int = 1,
        squash: SquashKind = "exponential",
        **kwargs: Any,
    ) -> None:
        kwargs |= {"share_weights": share_weights, "iterations": iterations, "squash": squash}
        super().__init__(num_capsules, capsule_dim, **kwargs)

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        pairs = (*(() if self.share_weights else input_shape[1:2]), self.num_capsules)
        self.bias = self._weight("bias", pairs)

    def route(self, votes: Votes) -> tuple[Tensor, ...]:
        attention = votes.softmax(votes.agreement(votes.total() / math.sqrt(self.capsule_dim)))
        c = attention + ops.transpose(ops.reshape(self.bias, (-1, self.num_capsules)))
        return votes.squash(votes.normalize(votes.weighted_sum(c))), c
