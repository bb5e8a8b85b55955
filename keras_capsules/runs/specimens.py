"""The few labelled examples that a report shows."""

from dataclasses import dataclass

import numpy as np

from keras_capsules.data.examples import Examples
from keras_capsules.data.labels import multi_hot

_MOST_MISTAKES = 12
_MOST_RIGHT = 4


@dataclass(frozen=True)
class Specimens:
    """The most confident mistakes, worst first, and then right answers of different classes."""

    inputs: np.ndarray
    labels: np.ndarray
    mistakes: int


def pick_specimens(examples: Examples, scores: np.ndarray, predicted: np.ndarray) -> Specimens:
    count = scores.shape[1]
    truth = multi_hot(examples.labels, count).astype(bool)
    found = multi_hot(predicted, count).astype(bool)
    is_wrong = (truth != found).any(axis=1)
    confidence = np.where(found & ~truth, scores, 0).max(axis=1)
    wrong = np.flatnonzero(is_wrong)
    wrong = wrong[np.argsort(-confidence[wrong], kind="stable")][:_MOST_MISTAKES]
    right = np.flatnonzero(~is_wrong)
    _, firsts = np.unique(truth[right].argmax(axis=1), return_index=True)
    rows = np.concatenate([wrong, right[np.sort(firsts)][:_MOST_RIGHT]])
    return Specimens(np.asarray(examples.inputs[rows]), examples.labels[rows], len(wrong))
