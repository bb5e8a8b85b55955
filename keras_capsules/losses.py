"""Losses for scores that are capsule lengths."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_capsules._errors import InputError, check_integer, check_number
from keras_capsules._types import Tensor
from keras_capsules.layers.configs import arguments
from keras_capsules.ops.shapes import fits

__all__ = ["LengthCrossentropy", "MarginLoss", "SparseMarginLoss", "SpreadLoss"]

_SPARSE_TARGETS = (
    "SparseMarginLoss takes one class index for each row, pixel or token of the scores, which end "
    "in the classes. For one-hot targets use MarginLoss"
)


class _LossByPosition(keras.losses.Loss):
    """Subclasses write `_losses`, which gives one for each row, pixel or token."""

    ignore_class: int | None = None

    def _ignore(self, ignore_class: int | None) -> None:
        if ignore_class is not None:
            self.ignore_class = check_integer("ignore_class", ignore_class, minimum=-(2**24))
            self._with_mask = _WithMask(dtype=self.dtype)

    def __call__(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> Tensor:
        if sample_weight is not None and len(getattr(y_pred, "shape", ())) > 2:
            # Keras would broadcast an example's weight along the last axis, not the first.
            sample_weight = ops.convert_to_tensor(sample_weight, self.dtype)
            while 0 < len(sample_weight.shape) < len(y_pred.shape) - 1:
                sample_weight = ops.expand_dims(sample_weight, -1)
        if hasattr(y_true, "shape") and len(getattr(y_pred, "shape", ())) > 1:
            y_true = self._valid_where_weightless(y_true, y_pred, sample_weight)
        return super().__call__(y_true, y_pred, sample_weight)

    def _valid_where_weightless(self, y_true: Tensor, y_pred: Tensor, weights: Tensor) -> Tensor:
        """A target that does not exist gives NaN, which a weight of 0 or a mask cannot undo."""
        true, positions = tuple(y_true.shape), tuple(y_pred.shape[:-1])
        if not (fits(true, positions) or fits(true[:-1], positions)):
            return y_true  # `call` says what is wrong.
        y_true = ops.convert_to_tensor(y_true, self.dtype)
        weights = _Ones("weights", None, self.dtype)(y_pred, y_pred, weights)
        if (missing := len(y_true.shape) - len(weights.shape)) != 0:
            weights = (ops.expand_dims if missing > 0 else ops.squeeze)(weights, -1)
        kept = ops.not_equal(weights, 0)
        if self.ignore_class is not None:
            kept = ops.logical_or(kept, ops.equal(y_true, self.ignore_class))
        return ops.where(kept, y_true, ops.full((), int(self.ignore_class == 0), self.dtype))

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        if self.ignore_class is None:
            return self._losses(y_true, y_pred)
        advice = f"With `ignore_class`, {type(self).__name__} takes class indices"
        labels = _column(y_true, y_pred, advice)
        counts = ops.not_equal(labels, self.ignore_class)
        losses = self._losses(ops.where(counts, labels, ops.zeros_like(labels)), y_pred)
        return self._with_mask([losses, ops.squeeze(counts, -1)])

    def _losses(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        raise NotImplementedError

    def get_config(self) -> dict[str, Any]:
        ignored = {} if self.ignore_class is None else {"ignore_class": self.ignore_class}
        return super().get_config() | ignored


@keras.saving.register_keras_serializable(package="keras_capsules")
class MarginLoss(_LossByPosition):
    """The margin loss of Sabour et al. for one-hot or multi-hot targets `T` and scores `p`.

        Σ_k T_k max(0, m⁺ − p_k)² + λ (1 − T_k) max(0, p_k − m⁻)²

    Classes are on the last axis. Scores for each pixel or token, such as `(batch, height, width,
    classes)`, give the mean over positions, leaving out those that a Keras mask hides. Sample
    weights may be for each example, `(batch,)`, or for each position. A target outside 0..1 gives
    a loss of NaN, since a compiled step cannot raise, unless it is masked or has a weight of 0.

    Args:
        positive_margin: `m⁺`, the score that a present class should reach.
        negative_margin: `m⁻`, the score that an absent class should stay under.
        negative_weight: `λ`. Below 1, it keeps the absent classes from shrinking every capsule.
        class_weights: One for each class, such as `[1, 30]`. A row, pixel or token counts by the
            mean weight of its labels, or by 1 if it has none.
        **kwargs: `reduction`, `name` and `dtype`, as in `keras.losses.Loss`.

    Examples:
        >>> round(float(kc.losses.MarginLoss()(np.array([[1, 0]]), np.array([[0.5, 0.3]]))), 3)
        0.18
    """

    def __init__(
        self,
        positive_margin: float = 0.9,
        negative_margin: float = 0.1,
        negative_weight: float = 0.5,
        *,
        class_weights: Sequence[float] | None = None,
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
        self.class_weights = None if class_weights is None else _check_weights(class_weights)

    def _losses(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        targets = self._targets(y_true, y_pred)
        present = ops.square(ops.relu(self.positive_margin - y_pred))
        absent = ops.square(ops.relu(y_pred - self.negative_margin))
        losses = ops.sum(targets * present + self.negative_weight * (1 - targets) * absent, axis=-1)
        if self.class_weights is None:
            return losses
        if len(self.class_weights) != y_pred.shape[-1]:
            raise InputError(
                f"`class_weights` has {len(self.class_weights)} weights, but the scores have "
                f"{y_pred.shape[-1]} classes. Give one for each class, counting any background."
            )
        count = ops.sum(targets, axis=-1)
        total = ops.sum(targets * ops.convert_to_tensor(self.class_weights, self.dtype), axis=-1)
        return losses * ops.where(count > 0, ops.divide_no_nan(total, count), 1.0)

    def _targets(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        true, predicted = tuple(y_true.shape), tuple(y_pred.shape)
        if len(true) != len(predicted) or true[-1] not in (None, predicted[-1]):
            raise InputError(
                "MarginLoss takes one-hot or multi-hot targets, shaped like the scores. For "
                "integer labels use SparseMarginLoss; to turn capsules into scores, CapsuleLength. "
                f"Received: y_true.shape={true}, y_pred.shape={predicted}"
            )
        return _within_0_and_1(y_true)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | arguments(self, MarginLoss)


@keras.saving.register_keras_serializable(package="keras_capsules")
class SparseMarginLoss(MarginLoss):
    """`MarginLoss` for class indices, shaped like the scores without their last axis.

    The indices may also end in an axis of size 1. A label that is no index of a score gives a loss
    of NaN, since a compiled step cannot raise, unless it is masked or has a weight of 0.

    Args:
        positive_margin: `m⁺`, the score that a present class should reach.
        negative_margin: `m⁻`, the score that an absent class should stay under.
        negative_weight: `λ`, the weight of the absent classes.
        class_weights: What a row, pixel or token of each class counts for, such as `[1, 30]`.
        ignore_class: The label of pixels or tokens to leave out, such as 255 or -1.
        **kwargs: `reduction`, `name` and `dtype`, as in `keras.losses.Loss`.

    Examples:
        >>> round(float(kc.losses.SparseMarginLoss()(np.array([0]), np.array([[0.5, 0.3]]))), 3)
        0.18
    """

    def __init__(
        self,
        positive_margin: float = 0.9,
        negative_margin: float = 0.1,
        negative_weight: float = 0.5,
        *,
        class_weights: Sequence[float] | None = None,
        ignore_class: int | None = None,
        **kwargs: Any,
    ) -> None:
        margins = (positive_margin, negative_margin, negative_weight)
        super().__init__(*margins, class_weights=class_weights, **kwargs)
        self._ignore(ignore_class)

    def _targets(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return _one_hot(y_true, y_pred, _SPARSE_TARGETS)


@keras.saving.register_keras_serializable(package="keras_capsules")
class SpreadLoss(_LossByPosition):
    """The spread loss of Hinton et al. 2018, which asks the true class `y` to lead by a margin.

        Σ_{k ≠ y} max(0, margin − (p_y − p_k))²

    Targets are class indices, or one-hot or multi-hot rows. With several labels, each is compared
    with each absent class. Masks, sample weights and further axes work as in `MarginLoss`.

    Args:
        margin: The lead to ask for. `kc.callbacks.SpreadSchedule` raises it during training.
        ignore_class: A class index to leave out, such as 255 or -1.
        **kwargs: `reduction`, `name` and `dtype`, as in `keras.losses.Loss`.

    Examples:
        >>> round(float(kc.losses.SpreadLoss(0.5)(np.array([0]), np.array([[0.5, 0.3]]))), 3)
        0.09
    """

    def __init__(
        self, margin: float = 0.9, *, ignore_class: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self._ignore(ignore_class)
        # A variable, so that a traced training step sees it change.
        self._margin = keras.Variable(0.0, dtype="float32", trainable=False, name="margin")
        self.margin = margin

    @property
    def margin(self) -> float:
        return self._given_margin

    @margin.setter
    def margin(self, margin: float) -> None:
        self._given_margin = check_number("margin", margin, 0, 1)
        self._margin.assign(self._given_margin)

    def _losses(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        present = _hot(self, y_true, y_pred)
        leads = ops.expand_dims(y_pred, -1) - ops.expand_dims(y_pred, -2)
        shortfalls = ops.square(ops.relu(ops.cast(self._margin, y_pred.dtype) - leads))
        pairs = ops.expand_dims(present, -1) * ops.expand_dims(1 - present, -2)
        return ops.sum(pairs * shortfalls, axis=(-2, -1))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "margin": self.margin}


@keras.saving.register_keras_serializable(package="keras_capsules")
class LengthCrossentropy(_LossByPosition):
    """Cross-entropy with `scale` times each score as its logit, for one label an example.

    The classes compete, which suits many classes on pretrained features. The margin loss would
    spend most of its gradient on the absent ones. Targets are class indices or one-hot rows.

    Args:
        scale: Lengths lie between 0 and 1, so this is the most that two logits can differ by.
        ignore_class: A class index to leave out, such as 255 or -1.
        label_smoothing: The share of each target that is spread evenly over the classes.
        **kwargs: `reduction`, `name` and `dtype`, as in `keras.losses.Loss`.

    Examples:
        >>> loss = kc.losses.LengthCrossentropy()
        >>> round(float(loss(np.array([0]), np.array([[0.5, 0.3]]))), 3)
        0.087
    """

    def __init__(
        self,
        scale: float = 12.0,
        *,
        ignore_class: int | None = None,
        label_smoothing: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._ignore(ignore_class)
        self.scale = check_number("scale", scale, 1e-12)
        self.label_smoothing = check_number("label_smoothing", label_smoothing, 0, 1)

    def _losses(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        targets = _hot(self, y_true, y_pred)
        if self.label_smoothing:
            targets += self.label_smoothing * (ops.mean(targets, axis=-1, keepdims=True) - targets)
        return -ops.sum(targets * ops.log_softmax(self.scale * y_pred), axis=-1)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"scale": self.scale, "label_smoothing": self.label_smoothing}


def _check_weights(class_weights: Any) -> list[float]:
    if np.ndim(class_weights) != 1:
        raise InputError(
            "`class_weights` must be a list in the order of the classes, such as [1, 30]. "
            f"Received: {class_weights=}"
        )
    return [check_number("class_weights", weight) for weight in np.asarray(class_weights).tolist()]


def _within_0_and_1(targets: Tensor) -> Tensor:
    # The slack is for the rounding of mixed labels.
    return ops.where(ops.abs(targets - 0.5) < 0.501, targets, math.nan)


def _hot(loss: keras.losses.Loss, y_true: Tensor, y_pred: Tensor) -> Tensor:
    if len(y_true.shape) == len(y_pred.shape) and y_true.shape[-1] == y_pred.shape[-1]:
        return _within_0_and_1(y_true)
    advice = f"{type(loss).__name__} takes class indices, or rows that are shaped like the scores"
    return _one_hot(y_true, y_pred, advice)


def _column(y_true: Tensor, y_pred: Tensor, advice: str) -> Tensor:
    true, predicted = tuple(y_true.shape), tuple(y_pred.shape)
    column = (*true, 1) if len(true) == len(predicted) - 1 else true
    if len(column) != len(predicted) or not fits(column[1:], (*predicted[:-1], 1)[1:]):
        raise InputError(
            f"{advice}; to turn capsules into scores, use CapsuleLength. "
            f"Received: y_true.shape={true}, y_pred.shape={predicted}"
        )
    return y_true if column is true else ops.expand_dims(y_true, -1)


def _one_hot(y_true: Tensor, y_pred: Tensor, advice: str) -> Tensor:
    classes = ops.cast(ops.arange(y_pred.shape[-1]), y_true.dtype)
    hits = ops.equal(_column(y_true, y_pred, advice), classes)
    in_range = ops.any(hits, axis=-1, keepdims=True)
    return ops.where(in_range, ops.cast(hits, y_pred.dtype), math.nan)


class _Ones(keras.losses.Loss):
    """Unreduced, it gives what each position counts for, by its weight and by the scores' mask."""

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return ops.ones_like(y_pred[..., 0])


class _WithMask(keras.layers.Layer):
    """Gives losses a Keras mask, which `Loss` joins with the scores' own before it averages."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.built = True

    def call(self, inputs: list[Tensor]) -> Tensor:
        losses, counts = inputs
        return losses * ops.cast(counts, losses.dtype)

    def compute_mask(self, inputs: list[Tensor], previous_mask: Any) -> Tensor:
        return inputs[1]
