"""The metrics that classifiers are compared by, each as a function of sums over the rows.

Leaving a group out is then a subtraction, so the jackknife costs no more than the metric.
"""

from collections.abc import Callable

import numpy as np
from scipy import stats

from keras_capsules.classification.labelling import labelling_for
from keras_capsules.classification.measures import MEASURES, class_mean, tallies

Terms = dict[str, np.ndarray]
Formula = Callable[[Terms], np.ndarray]

METRICS = (*MEASURES, "loss", "kappa", "auc")
# These mean something else where a class is absent.
NEED_EVERY_CLASS = ("balanced_accuracy", "macro_f1", "kappa", "auc")
_LEAST_PROBABILITY = 1e-7


def metrics_for(multi_label: bool) -> list[str]:
    return [name for name in METRICS if not (multi_label and name == "kappa")]


def terms_of(
    truth: np.ndarray, predicted: np.ndarray, scores: np.ndarray, metric: str
) -> tuple[Terms, Formula]:
    """What each row adds to the sums, and the metric as a function of those."""
    terms = tallies(truth, predicted, scores.shape[1])
    if metric in MEASURES or metric == "kappa":
        return terms, MEASURES.get(metric, _kappa)
    true, p = terms["true"], _probabilities(scores, truth.ndim == 2)
    if metric == "auc":
        return _placements(true, p), _auc
    logs = np.log(np.maximum(np.where(true, p, 1 - p), _LEAST_PROBABILITY))
    losses = -logs.mean(axis=1) if truth.ndim == 2 else -logs[true]
    return {"rows": terms["rows"], "total": losses}, _mean


def _probabilities(scores: np.ndarray, multi_label: bool) -> np.ndarray:
    """Scores outside 0..1 are logits. With one label a row, the others are scaled to sum to 1."""
    scores = scores.astype("float64")
    if scores.min() < 0 or scores.max() > 1.001:
        return labelling_for(multi_label).probabilities(scores)
    return scores if multi_label else scores / np.maximum(scores.sum(1, keepdims=True), 1e-30)


def _mean(n: Terms) -> np.ndarray:
    return n["total"] / n["rows"]


def _kappa(n: Terms) -> np.ndarray:
    by_chance = (n["true"] * n["found"]).sum(axis=-1) / n["rows"] ** 2
    return (n["right"] / n["rows"] - by_chance) / (1 - by_chance)


def _placements(true: np.ndarray, p: np.ndarray) -> Terms:
    """For each class, the share of the other side that each row is rightly ranked against.

    Their mean on either side is the AUC (DeLong et al. 1988), so each side carries half of it.
    """
    is_ranked = true.any(axis=0) & ~true.all(axis=0)
    true, ranks = true[:, is_ranked], stats.rankdata(p[:, is_ranked], axis=0)
    on_own_side = stats.rankdata(ranks + len(p) * true, axis=0) - true * (~true).sum(axis=0)
    below = ranks - on_own_side
    shares = np.where(true, below / (~true).sum(axis=0), 1 - below / true.sum(axis=0))
    shares -= (shares * true).sum(axis=0) / true.sum(axis=0) / 2
    return {"true": true, "false": ~true, "of true": shares * true, "of false": shares * ~true}


def _auc(n: Terms) -> np.ndarray:
    found = class_mean(n["of true"], n["true"]) + class_mean(n["of false"], n["false"])
    return found if n["true"].shape[-1] else found * np.nan
