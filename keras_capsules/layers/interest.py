"""The routing of recommenders, from the items of a history to a user's interests."""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_capsules._errors import InputError, check_integer
from keras_capsules._types import Shape, Tensor
from keras_capsules.layers.routing import Routing
from keras_capsules.layers.votes import Votes

# The rows of `first_logits`. A longer history goes through them again.
_PLACES = 256
_NEVER = -1e9


@keras.saving.register_keras_serializable(package="keras_capsules")
class InterestRouting(Routing):
    """Routes the items of a history to a few interests, as MIND does (Li et al. 2019).

    One matrix `S`, the `kernel`, makes each item's vote for every interest. From random logits,
    which alone tell the interests apart, each pass computes

        c_ij = softmax over j of b_ij;   v_j = squash(Σ_i c_ij e_i S);   b_ij += e_i S · v_j

    Maps `(batch, items, width)` to `(batch, num_capsules, capsule_dim)`, with an optional mask, and
    an empty history to zeros. The first logits are a fixed weight, with a row for each place among
    the unmasked items. So a history has the same interests in any batch and with any padding.

    Args:
        num_capsules: The number of interests. 4 is usual.
        capsule_dim: Their width, which is usually that of the items.
        iterations: Routing passes.
        by_count: Give a history of `n` items only `max(1, floor(log2 n))` of the interests. The
            others are zeros, and the output has a mask, `(batch, num_capsules)`.
        seed: Fixes the first logits, as an initialiser's seed does.
        coupling_gradient: As in `Routing`, but off by default, as in MIND.
        **kwargs: The other arguments of `Routing`.

    Examples:
        >>> items = keras.layers.Embedding(100, 64, mask_zero=True)(np.array([[7, 3, 9, 0, 0]]))
        >>> tuple(kc.layers.InterestRouting(4, 64)(items).shape)
        (1, 4, 64)
    """

    has_one_matrix = True

    def __init__(
        self,
        num_capsules: int,
        capsule_dim: int,
        *,
        iterations: int = 3,
        by_count: bool = False,
        seed: int | None = None,
        coupling_gradient: bool = False,
        **kwargs: Any,
    ) -> None:
        kwargs |= {"iterations": iterations, "coupling_gradient": coupling_gradient}
        super().__init__(num_capsules, capsule_dim, **{"share_weights": True, **kwargs})
        if not self.share_weights:
            raise InputError(
                "InterestRouting has one matrix for all items. For one at each place, use "
                "DynamicRouting."
            )
        self.by_count = bool(by_count)
        self.seed = None if seed is None else check_integer("seed", seed, minimum=0)

    def check_as_class_layer(self, multi_label: bool) -> None:
        raise InputError(
            "The outputs of InterestRouting come in no fixed order, so they cannot stand for "
            "classes. End the model with another routing, such as DynamicRouting."
        )

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        start = keras.initializers.TruncatedNormal(stddev=1.0, seed=self.seed)
        shape = (_PLACES, self.num_capsules)
        self.first_logits = self._weight("first_logits", shape, start, trainable=False)

    def couple(self, votes: Votes) -> Tensor:
        places = ops.mod(ops.cumsum(ops.cast(votes.mask, "int32"), axis=1) - 1, _PLACES)
        b = ops.take(ops.cast(self.first_logits, self._wide_dtype), places, axis=0)
        b = ops.transpose(b, (0, 2, 1))
        if self.by_count:
            b = b + _NEVER * (1 - ops.cast(self._in_use(votes.mask), b.dtype))[..., None]
        for _ in range(self.iterations - 1):
            b = b + votes.agreement(votes.squash(votes.weighted_sum(votes.softmax(b))))
        return votes.softmax(b)

    def route(self, votes: Votes) -> tuple[Tensor, ...]:
        v, c = super().route(votes)
        if self.by_count:  # A bias or batch normalisation would move unused interests off zero.
            in_use = ops.cast(self._in_use(votes.mask), v.dtype)[..., None]
            v, c = v * in_use, c * in_use
        return v, c

    def _in_use(self, mask: Tensor) -> Tensor:
        # No history has 2⁶⁴ items, and float32 would overflow further on.
        fewest = [0, *(2.0 ** min(count, 64) for count in range(2, self.num_capsules + 1))]
        items = ops.sum(ops.cast(mask, "float32"), axis=1, keepdims=True)
        return ops.greater_equal(items, np.array(fewest, "float32"))

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor | None) -> Any:
        if not self.by_count:
            return None
        present = ops.ones_like(inputs[:, :, 0]) if previous_mask is None else previous_mask
        return (self._in_use(present), None) if self.return_coupling else self._in_use(present)
