"""One label an example or several: the loss, the measures, and how scores become an answer."""

from abc import ABC, abstractmethod
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from scipy import special
from sklearn import metrics

from keras_capsules.classification import confidence
from keras_capsules.classification.measures import (
    NO_ANSWER,
    ClassReport,
    Report,
    by_class,
    measures,
)
from keras_capsules.losses import LengthCrossentropy, MarginLoss, SparseMarginLoss

Thresholds = list[float] | None
# Halfway between the margins that the loss pulls the scores to.
_NEUTRAL_THRESHOLD = 0.5
# A class with fewer validation examples than this would overfit a threshold of its own.
_FEWEST_FOR_OWN_THRESHOLD = 10


class Labelling(ABC):
    multi_label: bool
    loss: type[MarginLoss]
    # For the head on pretrained features: its loss, and the sum that stands for a logit of 0.
    feature_loss: type[keras.losses.Loss]
    neutral_sum: float
    monitor: str

    @abstractmethod
    def training_metrics(self, is_one_hot: bool) -> list[keras.Metric]:
        """What `kc.train` logs at each step, beside the loss."""

    @abstractmethod
    def keras_metric(self) -> keras.Metric:
        """`monitor`, as nearly as Keras's own validation can compute it."""

    @abstractmethod
    def example_weights(self, labels: tf.Tensor, class_weights: tf.Tensor) -> tf.Tensor: ...

    @abstractmethod
    def neutral_thresholds(self, classes: int) -> Thresholds:
        """The thresholds where there is no validation data to fit them on."""

    @abstractmethod
    def fit_thresholds(
        self, labels: np.ndarray, scores: np.ndarray, monitor: str
    ) -> Thresholds: ...

    @abstractmethod
    def decide(self, scores: Any, thresholds: Thresholds) -> tf.Tensor:
        """The predicted labels, in the form of `Examples.labels`."""

    @abstractmethod
    def further_answers(self, decided: tf.Tensor, names: tf.Tensor) -> dict[str, tf.Tensor]:
        """What an answer holds beside the scores and the best class's name."""

    @abstractmethod
    def confusion_matrix(
        self, labels: np.ndarray, predicted: np.ndarray, classes: int
    ) -> list[list[int]] | None: ...

    @abstractmethod
    def linear_problems(self, labels: np.ndarray) -> list[tuple[np.ndarray, Any]]:
        """The targets of each linear model to fit, and from a class among them to its column."""

    @abstractmethod
    def probabilities(self, logits: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def fit_confidence(self, labels: np.ndarray, scores: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def confidence(self, scores: Any, weights: np.ndarray) -> tf.Tensor: ...

    @abstractmethod
    def outcomes(self, labels: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        """Whether each thing came true whose probability `confidence` gives."""

    @abstractmethod
    def sureness(self, confidence: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        """One number for each row, which `min_confidence` is compared with."""

    @abstractmethod
    def confidence_names(self, class_names: list[str]) -> list[str]:
        """The columns of a table that hold the confidence."""

    @abstractmethod
    def label_cell(self, answer: dict[str, Any]) -> Any:
        """What a table holds of one row's labels. The answer is empty if the row has none."""

    def predicted(self, scores: np.ndarray, thresholds: Thresholds, blank: Any) -> np.ndarray:
        """What `decide` gives, with `NO_ANSWER` in the rows that are `blank`."""
        decided = self.decide(scores, thresholds).numpy()
        return np.where(blank, np.int8(NO_ANSWER), decided.T).T

    def report(self, labels: np.ndarray, predicted: np.ndarray, class_names: list[str]) -> Report:
        columns = by_class(labels, predicted, len(class_names), zero_division=0)
        classes = {
            name: ClassReport(precision=float(p), recall=float(r), f1=float(f1), examples=int(n))
            for name, p, r, f1, n in zip(class_names, *columns, strict=True)
        }
        _, counts = np.unique(labels, axis=0, return_counts=True)
        return {
            "examples": len(labels),
            **measures(labels, predicted),  # type: ignore[typeddict-item]
            "majority_baseline": float(counts.max() / len(labels)),
            "by_class": classes,
            "confusion_matrix": self.confusion_matrix(labels, predicted, len(class_names)),
        }


class OneLabel(Labelling):
    """Labels are class indices, and the answer is the class with the highest score."""

    multi_label, loss, monitor = False, SparseMarginLoss, "accuracy"
    feature_loss, neutral_sum = LengthCrossentropy, 0.6  # Where `squash` is steepest.

    def training_metrics(self, is_one_hot: bool) -> list[keras.Metric]:
        return [
            keras.metrics.CategoricalAccuracy("accuracy") if is_one_hot else self.keras_metric()
        ]

    def keras_metric(self) -> keras.Metric:
        return keras.metrics.SparseCategoricalAccuracy("accuracy")

    def example_weights(self, labels: tf.Tensor, class_weights: tf.Tensor) -> tf.Tensor:
        return tf.gather(class_weights, labels)

    def neutral_thresholds(self, classes: int) -> None:
        return None

    def fit_thresholds(self, labels: np.ndarray, scores: np.ndarray, monitor: str) -> None:
        return None

    def decide(self, scores: Any, thresholds: Thresholds) -> tf.Tensor:
        return tf.argmax(scores, axis=1)

    def further_answers(self, decided: tf.Tensor, names: tf.Tensor) -> dict[str, tf.Tensor]:
        return {}

    def confusion_matrix(
        self, labels: np.ndarray, predicted: np.ndarray, classes: int
    ) -> list[list[int]]:
        return metrics.confusion_matrix(labels, predicted, labels=range(classes)).tolist()

    def linear_problems(self, labels: np.ndarray) -> list[tuple[np.ndarray, Any]]:
        return [(labels, {label: label for label in np.unique(labels)})]

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return special.softmax(logits, axis=1)

    def fit_confidence(self, labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return confidence.fit_best_class(labels, scores)

    def confidence(self, scores: Any, weights: np.ndarray) -> tf.Tensor:
        return confidence.of_best_class(scores, weights)

    def outcomes(self, labels: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        return labels == predicted

    def sureness(self, confidence: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        return confidence

    def confidence_names(self, class_names: list[str]) -> list[str]:
        return ["confidence"]

    def label_cell(self, answer: dict[str, Any]) -> Any:
        return answer.get("label", "")


class SeveralLabels(Labelling):
    """Labels are multi-hot rows, and the answer is each class that scores above its threshold."""

    multi_label, loss, monitor = True, MarginLoss, "micro_f1"
    feature_loss, neutral_sum = MarginLoss, 1.0  # Which gives the neutral threshold.

    def training_metrics(self, is_one_hot: bool) -> list[keras.Metric]:
        return []  # Any would need the thresholds, which are fitted after each epoch.

    def keras_metric(self) -> keras.Metric:
        return keras.metrics.F1Score("micro", threshold=_NEUTRAL_THRESHOLD, name="micro_f1")

    def example_weights(self, labels: tf.Tensor, class_weights: tf.Tensor) -> tf.Tensor:
        """The mean of the labels' weights, where Keras would take the first label's."""
        hot = tf.cast(labels, tf.float32)
        count = tf.reduce_sum(hot, axis=1)
        mean = tf.math.divide_no_nan(tf.linalg.matvec(hot, class_weights), count)
        return tf.where(count > 0, mean, 1.0)

    def neutral_thresholds(self, classes: int) -> list[float]:
        return [_NEUTRAL_THRESHOLD] * classes

    def fit_thresholds(self, labels: np.ndarray, scores: np.ndarray, monitor: str) -> list[float]:
        """One for all classes or, if `monitor` weighs the classes alike, one for each."""
        by_class = monitor in ("macro_f1", "balanced_accuracy")
        shared = _best_threshold(labels.ravel(), scores.ravel())
        return [
            _best_threshold(truth, found)
            if by_class and truth.sum() >= _FEWEST_FOR_OWN_THRESHOLD
            else shared
            for truth, found in zip(labels.T, scores.T, strict=True)
        ]

    def decide(self, scores: Any, thresholds: Thresholds) -> tf.Tensor:
        return tf.cast(tf.cast(scores, tf.float32) > tf.constant(thresholds, tf.float32), tf.uint8)

    def further_answers(self, decided: tf.Tensor, names: tf.Tensor) -> dict[str, tf.Tensor]:
        # A row for each input, as REST needs, with "" for an absent class.
        return {"labels": tf.where(tf.cast(decided, tf.bool), names, "")}

    def confusion_matrix(self, labels: np.ndarray, predicted: np.ndarray, classes: int) -> None:
        return None

    def linear_problems(self, labels: np.ndarray) -> list[tuple[np.ndarray, Any]]:
        return [(column, {1: index}) for index, column in enumerate(labels.T)]

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return special.expit(logits)

    def fit_confidence(self, labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return confidence.fit_each_class(labels, scores)

    def confidence(self, scores: Any, weights: np.ndarray) -> tf.Tensor:
        return confidence.of_each_class(scores, weights)

    def outcomes(self, labels: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        return labels

    def sureness(self, confidence: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        """That of the least sure decision, whether it was for a class or against it."""
        return np.where(predicted != 0, confidence, 1 - confidence).min(axis=1)

    def confidence_names(self, class_names: list[str]) -> list[str]:
        return [f"confidence_{name}" for name in class_names]

    def label_cell(self, answer: dict[str, Any]) -> Any:
        return answer.get("labels", [])


def labelling_for(multi_label: bool) -> Labelling:
    return SeveralLabels() if multi_label else OneLabel()


def _best_threshold(truth: np.ndarray, scores: np.ndarray) -> float:
    if not truth.any():
        return _NEUTRAL_THRESHOLD
    precision, recall, cuts = metrics.precision_recall_curve(truth, scores)
    best = np.argmax((precision * recall / np.maximum(precision + recall, 1e-12))[:-1])
    # Halfway to the next score down, so that rounding cannot flip the example on the line.
    return float(cuts[best] + (cuts[best - 1] if best else 0)) / 2
