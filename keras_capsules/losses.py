"""The margin loss, for scores that are capsule lengths."""

import math
from typing import Any

import keras
from keras import ops

from keras_capsules._errors import InputError, check_number
from keras_capsules._types import Tensor

__all__ = ["MarginLoss", "SparseMarginLoss"]


@keras.saving.register_keras_serializable(package="keras_capsules")
class MarginLoss(keras.losses.Loss):
    """The margin loss of Sabour et al. for one-hot or multi-hot targets `T` and scores `p`.

        Σ_k T_k max(0, m⁺ − p_k)² + λ (1 − T_k) max(0, p_k − m⁻)²

    Args:
        positive_margin: `m⁺`, the score that a present class should reach.
        negative_margin: `m⁻`, the score that an absent class should stay under.
        negative_weight: `λ`. Below 1, it keeps the absent classes from shrinking every capsule.
        **kwargs: `reduction`, `name` and `dtype`, as in `keras.losses.Loss`.

    Example:
        >>> round(float(kc.losses.MarginLoss()(np.array([[1, 0]]), np.array([[0.5, 0.3]]))), 3)
        0.18
    """

    def __init__(
        self,
        positive_margin: float = 0.9,
        negative_margin: float = 0.1,
        negative_weight: float = 0.5,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.positive_margin = check_number("positive_margin", positive_margin, 0, 1)
        self.negative_margin = check_number("negative_margin", negative_margin, 0, 1)
        self.negative_weight = check_number("negative_weight", negative_weight)
        if self.negative_margin >= self.positive_margin:
            raise InputError(
                "`negative_margin` must be below `positive_margin`. "
                f"Received: {negative_margin=}, {positive_margin=}"
            )

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        targets = self._targets(y_true, y_pred)
        present = ops.square(ops.relu(self.positive_margin - y_pred))
        absent = ops.square(ops.relu(y_pred - self.negative_margin))
        return ops.sum(targets * present + self.negative_weight * (1 - targets) * absent, axis=-1)

    def _targets(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        true, predicted = tuple(y_true.shape), tuple(y_pred.shape)
        if len(true) != len(predicted) or true[-1] not in (None, predicted[-1]):
            raise InputError(
                "MarginLoss takes one-hot or multi-hot targets, shaped like the scores. For "
                "integer labels use SparseMarginLoss; to turn capsules into scores, CapsuleLength. "
                f"Received: y_true.shape={true}, y_pred.shape={predicted}"
            )
        return y_true

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "positive_margin": self.positive_margin,
            "negative_margin": self.negative_margin,
            "negative_weight": self.negative_weight,
        }


@keras.saving.register_keras_serializable(package="keras_capsules")
class SparseMarginLoss(MarginLoss):
    """`MarginLoss` for class indices of shape `(batch,)` or `(batch, 1)`.

    A label that is no index of a score gives a loss of NaN, since a compiled step cannot raise.

    Example:
        >>> round(float(kc.losses.SparseMarginLoss()(np.array([0]), np.array([[0.5, 0.3]]))), 3)
        0.18
    """

    def _targets(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        true, predicted = tuple(y_true.shape), tuple(y_pred.shape)
        if len(true) == len(predicted) - 1 and len(predicted) == 2:
            y_true = ops.expand_dims(y_true, -1)
        elif len(true) != len(predicted) or true[-1] not in (None, 1):
            raise InputError(
                "SparseMarginLoss takes one class index a row, and scores of shape (batch, "
                "classes). For one-hot targets use MarginLoss; to turn capsules into scores, "
                f"CapsuleLength. Received: y_true.shape={true}, y_pred.shape={predicted}"
            )
        hits = ops.equal(y_true, ops.cast(ops.arange(predicted[-1]), y_true.dtype))
        in_range = ops.any(hits, axis=-1, keepdims=True)
        return ops.where(in_range, ops.cast(hits, y_pred.dtype), math.nan)
