"""What EM routing and self-routing share: an activation beside each pose."""

import math
from typing import Any

from keras import ops

from keras_capsules._errors import InputError
from keras_capsules._types import Tensor
from keras_capsules.layers.routing import Routing
from keras_capsules.ops.masks import zero_masked
from keras_capsules.ops.shapes import fits


class ActivatedRouting(Routing):
    """Takes and returns activations as the capsules' lengths or, if asked, apart from them."""

    sums_votes = False

    def __init__(
        self, num_capsules: int, capsule_dim: int, *, squash: None = None, **kwargs: Any
    ) -> None:
        super().__init__(num_capsules, capsule_dim, squash=squash, **kwargs)

    def call(
        self,
        inputs: Tensor,
        mask: Tensor | None = None,
        training: bool | None = None,
        activations: Tensor | None = None,
        inputs_mask: Tensor | None = None,
    ) -> Tensor:
        """Keras passes the mask as `inputs_mask` when a call has a second tensor."""
        mask = inputs_mask if mask is None else mask
        if activations is not None:
            activations = self.prepare_activations(activations, inputs, mask)
        if len(inputs.shape) > 3:  # A grid, for coordinate addition.
            count = math.prod(inputs.shape[1:-1])
            inputs, mask, activations = (
                None if x is None else ops.reshape(x, (-1, count, *x.shape[4:]))
                for x in (inputs, mask, activations)
            )
        return self._call(inputs, mask, training, activations)

    def prepare_activations(self, given: Tensor, inputs: Tensor, mask: Tensor | None) -> Tensor:
        """The activations of `inputs`, in float32 or wider, with zeros at padding."""
        found, wanted = tuple(given.shape), tuple(inputs.shape[:-1])
        if not fits(found, wanted):
            raise InputError(
                f"`activations` must hold one number for each input capsule, {wanted}. "
                f"Received: activations.shape={found}"
            )
        given = ops.cast(given, self._wide_dtype)
        return given if mask is None else zero_masked(given[..., None], mask)[..., 0]
