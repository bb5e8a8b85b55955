"""Ridge regression for fewer rows than features, through the dot products of the rows."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import linalg

from keras_capsules.classification.baselines import Linear
from keras_capsules.classification.weighting import ClassWeight, example_weights
from keras_capsules.data.examples import Examples
from keras_capsules.data.labels import multi_hot

_PENALTIES = np.logspace(-3, 2, 11)
# Trying the penalties takes an eigendecomposition, which costs as much as thirty solutions.
_MOST_ROWS_TO_CHOOSE_ON = 640
# The bias is the weight of a constant feature with this square, so it is hardly penalised.
_BIAS_SQUARED = 1e4
# Of the diagonal. Rounding could otherwise outweigh the penalty on copies of a very large row.
_JITTER = 1e-12
_COLUMNS_AT_ONCE = 256


def ridge(
    features: np.ndarray, train: Examples, class_weight: ClassWeight, known: Any = 0
) -> Linear:
    """Fits ±1 less `known`, with the penalty that best predicts each row from the others."""
    features = features.reshape(len(train), -1)
    weights = example_weights(class_weight, train)
    roots = np.sqrt(np.ones(len(train)) if weights is None else weights, dtype="float64")[:, None]
    targets = roots * (2.0 * multi_hot(train.labels, len(train.class_names)) - 1 - known)

    def blocks() -> Iterator[np.ndarray]:
        """The weighted features, which in float64 would be too large all at once."""
        for start in range(0, features.shape[1], _COLUMNS_AT_ONCE):
            yield roots * features[:, start : start + _COLUMNS_AT_ONCE]
        yield roots * _BIAS_SQUARED**0.5

    gram = np.zeros((len(train), len(train)), order="F")  # Only its upper triangle is filled.
    for block in blocks():
        gram = linalg.blas.dsyrk(1.0, block.T, 1.0, gram, trans=True, overwrite_c=True)
    counted = np.random.default_rng(0).permutation(np.flatnonzero(roots))
    some = np.sort(counted[:_MOST_ROWS_TO_CHOOSE_ON])
    penalty = _best_penalty(gram[np.ix_(some, some)], targets[some])
    np.fill_diagonal(gram, gram.diagonal() * (1 + _JITTER) + penalty)
    factor = linalg.cho_factor(gram, overwrite_a=True, check_finite=False)
    dual = linalg.cho_solve(factor, targets, check_finite=False)
    found = np.concatenate([block.T @ dual for block in blocks()]).astype("float32")
    return Linear(found[:-1], found[-1] * _BIAS_SQUARED**0.5)


def _best_penalty(gram: np.ndarray, targets: np.ndarray) -> float:
    """A row's error when it is left out is its dual weight over its entry of the inverse."""
    values, vectors = linalg.eigh(gram, lower=False, driver="evd")
    turned, squares = vectors.T @ targets, vectors**2

    def error(penalty: float) -> float:
        inverse = 1 / (np.maximum(values, 0)[:, None] + penalty)
        return np.sum((vectors @ (inverse * turned) / (squares @ inverse)) ** 2)

    return min(_PENALTIES, key=error)
