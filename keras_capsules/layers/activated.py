"""What EM routing and self-routing share: an activation beside each pose."""

import math

from keras import ops

from keras_capsules._errors import InputError
from keras_capsules._types import Tensor
from keras_capsules.layers.routing import Routing
from keras_capsules.ops.shapes import fits


class ActivatedRouting(Routing):
    """Takes and returns activations as the capsules' lengths or, if asked, apart from them."""

    sums_votes = False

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
            found, wanted = tuple(activations.shape), tuple(inputs.shape[:-1])
            if not fits(found, wanted):
                raise InputError(
                    f"`activations` must hold one number for each input capsule, {wanted}. "
                    f"Received: activations.shape={found}"
                )
            activations = ops.cast(activations, self._wide_dtype)
        if len(inputs.shape) > 3:  # A grid, for coordinate addition.
            count = math.prod(inputs.shape[1:-1])
            inputs, mask, activations = (
                None if x is None else ops.reshape(x, (-1, count, *x.shape[4:]))
                for x in (inputs, mask, activations)
            )
        return self._call(inputs, mask, training, activations)
