"""From scores to decisions, and how good those are."""

from typing import Any

import numpy as np
from sklearn import metrics

# Every one but the loss is better when higher.
MONITORS = ("accuracy", "balanced_accuracy", "macro_f1", "micro_f1", "loss")
# A class with fewer validation examples than this would overfit a threshold of its own.
_FEWEST_FOR_OWN_THRESHOLD = 10


def fit_thresholds(labels: np.ndarray, scores: np.ndarray, by_class: bool) -> list[float]:
    """One threshold for the best micro F1 or, `by_class`, one each for the best macro F1."""
    shared = _best_threshold(labels.ravel(), scores.ravel())
    return [
        _best_threshold(truth, found)
        if by_class and truth.sum() >= _FEWEST_FOR_OWN_THRESHOLD
        else shared
        for truth, found in zip(labels.T, scores.T, strict=True)
    ]


def _best_threshold(truth: np.ndarray, scores: np.ndarray) -> float:
    if not truth.any():
        return 0.5
    precision, recall, cuts = metrics.precision_recall_curve(truth, scores)
    best = np.argmax((precision * recall / np.maximum(precision + recall, 1e-12))[:-1])
    # Halfway to the next score down, so that rounding cannot flip the example on the line.
    return float(cuts[best] + (cuts[best - 1] if best else 0)) / 2


def decide(scores: np.ndarray, thresholds: list[float] | None) -> np.ndarray:
    """Class indices or, with thresholds, multi-hot rows."""
    if thresholds is None:
        return scores.argmax(axis=1)
    return (scores > np.array(thresholds, "float32")).astype("uint8")


def summary(labels: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    """With several labels a row, accuracy counts the rows that are wholly right."""
    # A class that neither occurs nor is predicted says nothing, so it is left out of the means.
    _, recall, f1, support = metrics.precision_recall_fscore_support(
        labels, predicted, zero_division=np.nan
    )
    return {
        "accuracy": float(metrics.accuracy_score(labels, predicted)),
        "balanced_accuracy": float(recall[support > 0].mean()) if support.any() else 0.0,
        "macro_f1": float(np.nanmean(f1)) if not np.isnan(f1).all() else 0.0,
        "micro_f1": float(metrics.f1_score(labels, predicted, average="micro", zero_division=0)),
    }


def report(labels: np.ndarray, predicted: np.ndarray, class_names: list[str]) -> dict[str, Any]:
    classes = list(range(len(class_names)))
    columns = metrics.precision_recall_fscore_support(
        labels, predicted, labels=classes, zero_division=0
    )
    by_class = {
        name: {"precision": float(p), "recall": float(r), "f1": float(f1), "examples": int(count)}
        for name, p, r, f1, count in zip(class_names, *columns, strict=True)
    }
    _, counts = np.unique(labels, axis=0, return_counts=True)
    confusion = None
    if labels.ndim == 1:
        confusion = metrics.confusion_matrix(labels, predicted, labels=classes).tolist()
    return {
        "examples": len(labels),
        **summary(labels, predicted),
        "majority_baseline": float(counts.max() / len(labels)),
        "by_class": by_class,
        "confusion_matrix": confusion,
    }
