"""The measures of a classifier's answers, and of how well its confidence foretells its mistakes."""

from collections.abc import Callable
from typing import Any, NotRequired

import numpy as np
from sklearn import metrics
from typing_extensions import TypedDict

# Those that can choose the best epoch.
MONITORS = ("accuracy", "balanced_accuracy", "macro_f1", "micro_f1", "loss")
_BINS, _SHARES = 15, 20
# Among predicted labels, it fills the row of an input that gets no answer, which is never right.
NO_ANSWER = -1


class ClassReport(TypedDict):
    precision: float
    recall: float
    f1: float
    examples: int


class Reliability(TypedDict):
    confidence: float
    accuracy: float
    examples: int


class Coverage(TypedDict):
    answered: float
    accuracy: float
    min_confidence: float


class Report(TypedDict):
    examples: int
    accuracy: float
    balanced_accuracy: float
    macro_f1: float
    micro_f1: float
    majority_baseline: float
    by_class: dict[str, ClassReport]
    confusion_matrix: list[list[int]] | None
    # How many of the examples the run was trained on, where it records that.
    trained_on: NotRequired[int]
    # Only for a run that is calibrated.
    calibration_error: NotRequired[float]
    reliability: NotRequired[list[Reliability]]
    coverage: NotRequired[list[Coverage]]


class BaselineScore(TypedDict):
    name: str
    accuracy: float
    balanced_accuracy: float
    macro_f1: float
    micro_f1: float


def rows_right(labels: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Whether each row's answer is wholly right."""
    return (predicted == labels).reshape(len(labels), -1).all(axis=1)


def tallies(labels: np.ndarray, predicted: np.ndarray, classes: int) -> dict[str, np.ndarray]:
    """What each row adds to the sums that `MEASURES` read. A row with no answer finds no class."""
    true, found = (
        x > 0 if x.ndim == 2 else x[:, None] == np.arange(classes) for x in (labels, predicted)
    )
    right = rows_right(labels, predicted)
    return {
        "rows": np.ones_like(right),
        "right": right,
        "true": true,
        "found": found,
        "hits": true & found,
    }


def class_mean(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """The mean of a ratio on the last axis. A class whose `below` is 0 says nothing."""
    ratios = np.divide(above, below, out=np.zeros(below.shape), where=below > 0)
    return ratios.sum(axis=-1) / np.maximum((below > 0).sum(axis=-1), 1)


# From the sums of `tallies`. Those may have a leading axis, for several sets of rows at once.
MEASURES: dict[str, Callable[[dict[str, np.ndarray]], np.ndarray]] = {
    "accuracy": lambda n: n["right"] / n["rows"],
    "balanced_accuracy": lambda n: class_mean(n["hits"], n["true"]),
    "macro_f1": lambda n: class_mean(2 * n["hits"], n["true"] + n["found"]),
    "micro_f1": lambda n: 2 * n["hits"].sum(-1) / np.maximum((n["true"] + n["found"]).sum(-1), 1),
}


def measures(labels: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    """With several labels a row, accuracy counts the rows that are wholly right."""
    classes = int(max(labels.max(), predicted.max())) + 1
    sums = {name: x.sum(axis=0) for name, x in tallies(labels, predicted, classes).items()}
    return {name: float(measure(sums)) for name, measure in MEASURES.items()}


def report_of(labels: np.ndarray, predicted: np.ndarray, class_names: list[str]) -> Report:
    found, numbers = predicted.clip(0) if labels.ndim == 2 else predicted, range(len(class_names))
    columns = metrics.precision_recall_fscore_support(
        labels, found, labels=numbers, zero_division=0
    )
    classes = {
        name: ClassReport(precision=float(p), recall=float(r), f1=float(f1), examples=int(n))
        for name, p, r, f1, n in zip(class_names, *columns, strict=True)
    }
    _, counts = np.unique(labels, axis=0, return_counts=True)
    matrix = None
    if labels.ndim == 1:
        matrix = metrics.confusion_matrix(labels, predicted, labels=numbers).tolist()
    return {
        "examples": len(labels),
        **measures(labels, predicted),  # type: ignore[typeddict-item]
        "majority_baseline": float(counts.max() / len(labels)),
        "by_class": classes,
        "confusion_matrix": matrix,
    }


def reliability_report(
    claims: np.ndarray, outcomes: np.ndarray, sureness: np.ndarray, is_right: np.ndarray
) -> dict[str, Any]:
    """The fields that a calibrated run adds to a `Report`.

    Args:
        claims: Probabilities, of any shape.
        outcomes: Whether each came true.
        sureness: For each row, what `min_confidence` is compared with.
        is_right: Whether each row's answer is.
    """
    bins = np.minimum(claims.ravel() * _BINS, _BINS - 1).astype(int)
    counts, claimed, found = (
        np.bincount(bins, weights) for weights in (None, claims.ravel(), outcomes.ravel())
    )
    return {
        "calibration_error": float(np.abs(claimed - found).sum() / claims.size),
        "reliability": [
            Reliability(confidence=float(total / n), accuracy=float(hits / n), examples=int(n))
            for n, total, hits in zip(counts, claimed, found, strict=True)
            if n
        ],
        "coverage": _coverage(sureness, is_right),
    }


def _coverage(sureness: np.ndarray, is_right: np.ndarray) -> list[Coverage]:
    """From the surest twentieth of the rows to all of them."""
    cuts = np.quantile(sureness, np.arange(_SHARES) / _SHARES, method="higher")
    # Rounded first, so that the threshold as it is printed gives these very rows.
    thresholds = np.unique(np.floor(cuts.astype("float64") * 1e4) / 1e4)[::-1]
    return [
        Coverage(
            answered=float((answered := sureness >= threshold).mean()),
            accuracy=float(is_right[answered].mean()),
            min_confidence=threshold,
        )
        for threshold in thresholds.tolist()
    ]
