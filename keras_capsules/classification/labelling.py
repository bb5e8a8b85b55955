"""One label an example or several: the loss, and how scores become an answer."""

from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from scipy import special
from sklearn import metrics

from keras_capsules._errors import InputError
from keras_capsules.classification import confidence
from keras_capsules.classification.measures import NO_ANSWER
from keras_capsules.losses import LengthCrossentropy, MarginLoss, SparseMarginLoss

# With several labels, the score above which each class is present.
Thresholds = list[float] | None
# Halfway between the margins that the loss pulls the scores to.
_NEUTRAL_THRESHOLD = 0.5
# A class with fewer validation examples than this would overfit a threshold of its own.
_FEWEST_FOR_OWN_THRESHOLD = 10


class OneLabel:
    """Labels are class indices, and the answer is the class with the highest score."""

    multi_label, loss, monitor = False, SparseMarginLoss, "accuracy"
    # For a head on stored features: its loss, and the sum that stands for a logit of 0.
    feature_loss, neutral_sum = LengthCrossentropy, 0.6  # Where `squash` is steepest.
    # For an ordinary head.
    activation, crossentropy = "softmax", keras.losses.SparseCategoricalCrossentropy
    probabilities = staticmethod(partial(special.softmax, axis=1))
    fit_confidence = staticmethod(confidence.fit_best_class)
    confidence = staticmethod(confidence.of_best_class)

    def keras_metric(self) -> keras.Metric:
        return keras.metrics.SparseCategoricalAccuracy("accuracy")

    def neutral_thresholds(self, classes: int) -> Thresholds:
        return None

    def fit_thresholds(self, labels: np.ndarray, scores: np.ndarray, monitor: str) -> Thresholds:
        return None


class SeveralLabels:
    """Labels are multi-hot rows, and the answer is each class that scores above its threshold."""

    multi_label, loss, monitor = True, MarginLoss, "micro_f1"
    feature_loss, neutral_sum = MarginLoss, 1.0  # Which gives the neutral threshold.
    activation, crossentropy = "sigmoid", keras.losses.BinaryCrossentropy
    probabilities = staticmethod(special.expit)
    fit_confidence = staticmethod(confidence.fit_each_class)
    confidence = staticmethod(confidence.of_each_class)

    def keras_metric(self) -> keras.Metric:
        """`monitor`, as nearly as Keras's own validation can compute it."""
        return keras.metrics.F1Score("micro", threshold=_NEUTRAL_THRESHOLD, name="micro_f1")

    def neutral_thresholds(self, classes: int) -> Thresholds:
        """For when there is no validation data to fit them on."""
        return [_NEUTRAL_THRESHOLD] * classes

    def fit_thresholds(self, labels: np.ndarray, scores: np.ndarray, monitor: str) -> Thresholds:
        """One for all classes or, if `monitor` weighs the classes alike, one for each."""
        by_class = monitor in ("macro_f1", "balanced_accuracy")
        shared = _best_threshold(labels.ravel(), scores.ravel())
        return [
            _best_threshold(truth, found)
            if by_class and truth.sum() >= _FEWEST_FOR_OWN_THRESHOLD
            else shared
            for truth, found in zip(labels.T, scores.T, strict=True)
        ]


Labelling = OneLabel | SeveralLabels
_ONE_LABEL, _SEVERAL_LABELS = OneLabel(), SeveralLabels()


def labelling_for(multi_label: bool) -> Labelling:
    return _SEVERAL_LABELS if multi_label else _ONE_LABEL


def are_present(scores: Any, thresholds: list[float]) -> tf.Tensor:
    return tf.cast(scores, tf.float32) > tf.constant(thresholds, tf.float32)


def predicted_labels(scores: np.ndarray, thresholds: Thresholds, blank: Any = False) -> np.ndarray:
    """In the form of `Examples.labels`, with `NO_ANSWER` in the rows that are `blank`."""
    check_finite(scores)
    found = are_present(scores, thresholds).numpy() if thresholds else scores.argmax(axis=1)
    return np.where(blank, np.int8(NO_ANSWER), found.T).T


def check_finite(scores: np.ndarray) -> None:
    if len(rows := np.flatnonzero(~np.isfinite(scores).all(axis=1))):
        raise InputError(
            f"The scores of the input at index {rows[0]} are not finite, so it has no label. "
            "Look in it for a huge value, such as a mark for a missing one, and fill that in."
        )


def _best_threshold(truth: np.ndarray, scores: np.ndarray) -> float:
    if not truth.any():
        return _NEUTRAL_THRESHOLD
    precision, recall, cuts = metrics.precision_recall_curve(truth, scores)
    best = np.argmax((precision * recall / np.maximum(precision + recall, 1e-12))[:-1])
    # Halfway to the next score down, so that rounding cannot flip the example on the line.
    return float(cuts[best] + (cuts[best - 1] if best else 0)) / 2
