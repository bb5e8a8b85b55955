"""Holding out validation data."""

import numpy as np

from keras_capsules._errors import InputError
from keras_capsules.data.examples import Examples, subset

FOLDS = 10


def hold_out(examples: Examples, fraction: float, seed: int) -> tuple[Examples, Examples]:
    """Splits each class in the same proportion. Every class keeps a training example."""
    rng = np.random.default_rng(seed)
    held = np.zeros(len(examples), bool)
    for label in np.unique(examples.labels):
        members = rng.permutation(np.flatnonzero(examples.labels == label))
        count = min(max(1, round(fraction * len(members))), len(members) - 1)
        held[members[:count]] = True
    if not held.any():
        raise InputError(
            "Every class has one example, so none can be held out for validation. "
            "Check the labels, or give validation data."
        )
    return subset(examples, np.flatnonzero(~held)), subset(examples, np.flatnonzero(held))


def take_fold(examples: Examples, fold: int) -> tuple[Examples, Examples]:
    """Returns (the rest, one of ten stratified folds). The folds are the same in every run."""
    shuffled = np.random.default_rng(0).permutation(len(examples))
    by_class = shuffled[np.argsort(examples.labels[shuffled], kind="stable")]
    held = np.zeros(len(examples), bool)
    held[by_class[fold::FOLDS]] = True
    return subset(examples, np.flatnonzero(~held)), subset(examples, np.flatnonzero(held))
