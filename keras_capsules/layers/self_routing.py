"""Self-routing."""

from typing import Any

import keras
from keras import ops

from keras_capsules._errors import InputError, check_number
from keras_capsules._types import Shape, Tensor
from keras_capsules.layers.activated import ActivatedRouting
from keras_capsules.layers.votes import Votes
from keras_capsules.ops.holding import held
from keras_capsules.ops.numerics import EMPTY_MASS


@keras.saving.register_keras_serializable(package="keras_capsules")
class SelfRouting(ActivatedRouting):
    """Self-routing (Hahn, Pyeon and Kim 2019): each input chooses its outputs by itself.

        c_ij = softmax over j of (gate_scale · u_i · R_ij + b_ij)
        a_j = Σ_i c_ij a_i / Σ_i a_i;   v_j = Σ_i c_ij a_i û_ij / Σ_i c_ij a_i

    Maps `(batch, num_inputs, width)` to `(batch, num_capsules, capsule_dim)`, with an optional
    mask. `a_i` is an input's length, unless you call `layer(x, activations=a)`, and each output is
    rescaled to the length `a_j`. The lengths sum to 1, so they cannot give a row several labels.
    `R` is `gate_kernel`, and `b` is `gate_bias`.

    Args:
        num_capsules: Number of outputs. For a classifier, one per class.
        capsule_dim: Width of an output.
        share_weights: Use the same matrices and gates for every input.
        iterations: Has no effect, since there is only one pass.
        gate_scale: Lets gates learn quickly from capsules shorter than 1. The paper's is 1.
        return_activations: Return `(v, a)`, with `v` at its own length.
        **kwargs: `leaky`, `vote_dropout`, `batch_norm`, `return_coupling` and the kernel's
            initialiser, regulariser and constraint, as in `Routing`. `scale_by_count` has no effect
            on a mean. `squash`, `softmax_over` and `use_bias` are refused.

    Examples:
        >>> capsules = kc.layers.SelfRouting(10, 16)(keras.ops.ones((2, 72, 8)))
        >>> round(float(keras.ops.sum(kc.ops.length(capsules)[0])), 3)
        1.0
    """

    coupling_has_weights = True
    refused_options = ("squash", "softmax_over", "use_bias")

    def __init__(
        self,
        num_capsules: int,
        capsule_dim: int,
        *,
        share_weights: bool = False,
        iterations: int = 1,
        gate_scale: float = 20.0,
        return_activations: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            num_capsules, capsule_dim, share_weights=share_weights, iterations=iterations, **kwargs
        )
        self.return_activations = bool(return_activations)
        self.gate_scale = check_number("gate_scale", gate_scale, 1e-12)

    def check_as_class_layer(self, multi_label: bool) -> None:
        if multi_label:
            raise InputError(
                "Self-routing's scores sum to 1, so it cannot give an example several labels, as "
                "this data does. Choose another routing."
            )

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        pairs = (*(() if self.share_weights else input_shape[1:2]), self.num_capsules)
        self.gate_kernel = self._weight("gate_kernel", (*pairs, input_shape[2]))
        self.gate_bias = self._weight("gate_bias", pairs)

    def route(self, votes: Votes) -> tuple[Tensor, ...]:
        subscripts = "bid,jd->bji" if self.share_weights else "bid,ijd->bji"
        gates = ops.einsum(subscripts, votes.inputs, self.gate_kernel * self.gate_scale)
        bias = ops.transpose(ops.reshape(self.gate_bias, (-1, self.num_capsules)))
        c = votes.softmax(gates + bias)
        r = c * votes.activations[:, None]
        mass = ops.sum(r, axis=2)
        pose = votes.weighted_sum(r) / (votes.scale * held(mass[..., None] + EMPTY_MASS))
        total = ops.sum(votes.activations, axis=1, keepdims=True)
        return votes.normalize(pose), c, mass / held(total + EMPTY_MASS)
