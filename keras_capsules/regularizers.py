"""Penalties on capsule weights."""

from typing import Any

import keras

from keras_capsules._errors import InputError, check_number
from keras_capsules._types import Tensor
from keras_capsules.ops.hyperplanes import orthogonality_penalty

__all__ = ["HyperplaneOrthogonality"]


@keras.saving.register_keras_serializable(package="keras_capsules")
class HyperplaneOrthogonality(keras.Regularizer):
    """Turns the hyperplanes of `HyperplaneRouting` away from each other.

        factor · (‖X Xᵀ − I‖² − max(0, J²/d − J))

    The `J` rows of `X` are the normals, of width `d`, at unit length. More than `d` normals cannot
    be orthogonal, so the second term subtracts the minimum of the first.

    Args:
        factor: The penalty's weight in the loss.

    Examples:
        >>> round(float(kc.regularizers.HyperplaneOrthogonality(1.0)(np.ones((2, 3)))), 3)
        2.0
    """

    def __init__(self, factor: float = 0.01) -> None:
        self.factor = check_number("factor", factor)

    def __call__(self, x: Tensor) -> Tensor:
        if len(x.shape) != 2:
            raise InputError(
                "HyperplaneOrthogonality takes a matrix with one normal a row. Pass it as "
                f"`normal_regularizer`. Received a weight of shape {tuple(x.shape)}"
            )
        return self.factor * orthogonality_penalty(keras.ops.convert_to_tensor(x))

    def get_config(self) -> dict[str, Any]:
        return {"factor": self.factor}
