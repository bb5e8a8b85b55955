"""What EM routing and self-routing share: an activation beside each pose."""

import math
from typing import Any

from keras import ops

from keras_capsules._errors import InputError
from keras_capsules._types import Shape, Tensor
from keras_capsules.layers.routing import Routing


class ActivatedRouting(Routing):
    """Takes and returns activations as the capsules' lengths or, if asked, apart from them."""

    sums_votes = False

    def __init__(
        self,
        num_capsules: int,
        capsule_dim: int,
        *,
        return_activations: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_capsules, capsule_dim, **kwargs)
        self.return_activations = bool(return_activations)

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
            sizes = zip(found, wanted, strict=False)
            if len(found) != len(wanted) or any(None not in s and s[0] != s[1] for s in sizes):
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

    def compute_output_shape(self, input_shape: Shape) -> Any:
        shapes = super().compute_output_shape(input_shape)
        if not self.return_activations:
            return shapes
        poses, *coupling = shapes if self.return_coupling else (shapes,)
        return poses, (input_shape[0], self.num_capsules), *coupling

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "return_activations": self.return_activations}
