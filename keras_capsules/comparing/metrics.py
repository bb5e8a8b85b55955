"""The metrics of held-out answers, each as a function of sums over the rows.

Leaving a group out is then a subtraction, so the jackknife costs no more than the metric.
"""

from collections.abc import Callable, Mapping

import numpy as np
from scipy import sparse, stats

from keras_capsules.classification.labelling import labelling_for
from keras_capsules.classification.measures import MEASURES, class_mean, tallies

# Each has an entry for each held-out row. `row` and `group` say which that is. Loaded data has
# `truth`, `predicted` and `scores`. Batches have `rows`, and `mean NAME` for each metric.
Answers = Mapping[str, np.ndarray]
Terms = dict[str, np.ndarray]

METRICS = (*MEASURES, "loss", "kappa", "auc")
# These mean something else where a class is absent.
NEED_EVERY_CLASS = ("balanced_accuracy", "macro_f1", "kappa", "auc")
_LEAST_PROBABILITY = 1e-7


def metrics_for(multi_label: bool) -> list[str]:
    return [name for name in METRICS if not (multi_label and name == "kappa")]


def score(answers: Answers, metric: str) -> float:
    terms, formula = _terms(answers, metric)
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(formula({name: x.sum(axis=0) for name, x in terms.items()}))


def without_each(answers: Answers, metric: str) -> np.ndarray:
    """The metric without each group in turn. A row that has no group is one of its own."""
    (terms, formula), names = _terms(answers, metric), answers["group"]
    units = np.where(names == "", -1 - answers["row"], np.unique(names, return_inverse=True)[1])
    _, units = np.unique(units, return_inverse=True)
    members = sparse.csr_array((np.ones(len(units)), (units, np.arange(len(units)))))
    with np.errstate(divide="ignore", invalid="ignore"):
        return formula({name: x.sum(axis=0) - members @ x for name, x in terms.items()})


def _terms(answers: Answers, metric: str) -> tuple[Terms, Callable[[Terms], np.ndarray]]:
    if "truth" not in answers:
        rows = answers["rows"]
        return {"rows": rows, "total": rows * answers[f"mean {metric}"]}, _mean
    truth, scores = answers["truth"], answers["scores"]
    terms = tallies(truth, answers["predicted"], scores.shape[1])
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
