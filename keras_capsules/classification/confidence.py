"""From scores to calibrated probabilities: fitting the weights, and applying them in stock ops."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from scipy import optimize, special

_LEAST_SCORE = 1e-6
_MOST_LOG_ODDS = 16.0
# How firmly few examples are kept from moving a slope from 1, and an offset from 0.
_SLOPE_PENALTY, _OFFSET_PENALTY = 8.0, 2.0


def of_best_class(scores: Any, weights: np.ndarray) -> tf.Tensor:
    """`(n,)`: the probability that the class with the highest score is the right one."""
    *sharpness, slope, offset = weights.tolist()
    return tf.sigmoid(slope * _log_odds_of_best(scores, sharpness) + offset)


def fit_best_class(labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Fits a softmax to every class's score, and then Platt's scaling to the best class's odds."""
    terms = _terms(scores).numpy().astype("float64")
    # Laplace's rule, without which a flawless validation set would give certainty.
    doubt = 1 / (len(labels) + 2)
    true_terms = (1 - doubt) * terms[np.arange(len(labels)), labels] + doubt * terms.mean(axis=1)
    sharpness = _minimized(
        lambda w: np.mean(special.logsumexp(terms @ w, axis=1) - true_terms @ w), [1, 1], 2
    )
    odds = _log_odds_of_best(scores, sharpness.tolist()).numpy().astype("float64")
    is_right = scores.argmax(axis=1) == labels

    def loss(w: np.ndarray) -> float:
        penalty = _SLOPE_PENALTY * (w[0] - 1) ** 2 + _OFFSET_PENALTY * w[1] ** 2
        return _surprise(w[0] * odds + w[1], is_right) + penalty

    return np.concatenate([sharpness, _minimized(loss, [1, 0], 1)])


def of_each_class(scores: Any, weights: np.ndarray) -> tf.Tensor:
    """`(n, classes)`: the probability that each class is present."""
    values = weights.astype("float32")
    return tf.sigmoid(tf.reduce_sum(_terms(scores) * values[:2], axis=2) + values[2:])


def fit_each_class(labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Fits one logistic curve to all classes, with an offset for each that stays near the rest."""
    terms = _terms(scores).numpy().astype("float64")
    doubt = 1 / (labels.size + 2)
    targets = np.where(labels, 1 - doubt, doubt)

    def loss(w: np.ndarray) -> tuple[float, np.ndarray]:
        """Of two slopes and each class's offset, with its gradient, since classes may be many."""
        odds, spread = terms @ w[:2] + w[2:], w[2:] - w[2:].mean()
        errors = special.expit(odds) - targets
        gradient = np.concatenate([np.tensordot(errors, terms, 2), errors.sum(axis=0) + spread])
        return _surprise(odds, targets) + spread @ spread / 2, gradient

    return _minimized(loss, [1, 1, *[0] * labels.shape[1]], 2, jac=True)


def sureness(confidence: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """What `min_confidence` is compared with: the least sure decision, for a class or against."""
    if confidence.ndim == 1:
        return confidence
    return np.where(predicted != 0, confidence, 1 - confidence).min(axis=1)


def _terms(scores: Any) -> tf.Tensor:
    """A score suits capsule lengths and logits, and its logarithm suits probabilities."""
    scores = tf.cast(scores, tf.float32)
    return tf.stack([scores, tf.math.log(tf.maximum(scores, 0) + _LEAST_SCORE)], axis=2)


def _log_odds_of_best(scores: Any, sharpness: list[float]) -> tf.Tensor:
    logits = tf.sort(tf.reduce_sum(_terms(scores) * sharpness, axis=2), direction="DESCENDING")
    return tf.minimum(logits[:, 0] - tf.reduce_logsumexp(logits[:, 1:], axis=1), _MOST_LOG_ODDS)


def _surprise(log_odds: np.ndarray, truth: np.ndarray) -> float:
    return float(np.sum(np.logaddexp(0, log_odds) - truth * log_odds))


def _minimized(
    loss: Callable[[np.ndarray], Any], start: list[float], slopes: int, jac: bool = False
) -> np.ndarray:
    """The first `slopes` weights stay positive, so that a higher score is never less sure."""
    bounds = [(0 if index < slopes else None, None) for index in range(len(start))]
    return optimize.minimize(loss, start, bounds=bounds, jac=jac).x
