"""How unlike the training data an input is."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tensorflow as tf
from sklearn.model_selection import KFold

from keras_capsules.data.examples import Examples
from keras_capsules.data.labels import multi_hot
from keras_capsules.data.splitting import balanced_sample
from keras_capsules.runs.traits import Traits

MOST_LANDMARKS, _MOST_LANDMARK_VALUES = 4096, 2**22
_ROWS_AT_ONCE = 1024
_LEAST_SPREAD = 1e-3
# A validation input must not overtake itself through rounding, as in a batch of another size.
_TIE = 1e-3
_FOLDS = 5
# For each trait that is compared, unit vectors that stand for the training data.
Landmarks = dict[str, np.ndarray]


@dataclass(frozen=True)
class Familiarity:
    """An input's distance is the sum, over traits, of its cosine distance to the nearest landmark.

    Attributes:
        spreads: Each trait's deviation among the validation inputs, which its distance is divided
            by, in the order of `landmarks`.
        distances: Those of the validation inputs, sorted.
    """

    landmarks: Landmarks
    spreads: np.ndarray
    distances: np.ndarray

    def unfamiliar(self, traits: Traits) -> tf.Tensor:
        """The share of the validation inputs that lay closer."""
        distance = tf.reduce_sum(_gaps(self.landmarks, traits) / self.spreads, axis=1)
        closer = tf.searchsorted(tf.constant(self.distances), distance - _TIE)
        return tf.cast(closer, tf.float32) / len(self.distances)


def landmarks_of(traits: Traits, examples: Examples) -> Landmarks:
    """Some examples' class capsules, or else their scores; and each class's mean feature."""
    name = "capsules" if "capsules" in traits else "scores"
    classes = len(examples.class_names)
    most = min(MOST_LANDMARKS, max(2 * classes, _MOST_LANDMARK_VALUES // traits[name][0].size))
    found = {name: traits[name][balanced_sample(examples, most)]}
    if "features" in traits:
        members = multi_hot(examples.labels, classes).T
        found["features"] = members @ _unit(traits["features"]).numpy()
    return {name: _unit(rows).numpy().astype("float16") for name, rows in found.items()}


def fit_familiarity(landmarks: Landmarks, held_out: Traits) -> Familiarity:
    return _from_gaps(landmarks, _many_gaps(landmarks, held_out))


def fit_familiarity_alone(traits: Traits, examples: Examples) -> Familiarity:
    """For examples that stand in for the training data too. None is compared with itself."""
    gaps = []
    for rest, held in KFold(_FOLDS, shuffle=True, random_state=0).split(examples.labels):
        others = landmarks_of(
            rows_of(traits, rest), replace(examples, labels=examples.labels[rest])
        )
        gaps.append(_many_gaps(others, rows_of(traits, held)))
    return _from_gaps(landmarks_of(traits, examples), np.concatenate(gaps))


def rows_of(traits: Traits, rows: Any) -> Traits:
    return {name: values[rows] for name, values in traits.items()}


def in_parts(traits: Traits) -> list[Traits]:
    """Each row is compared with every landmark, so only so many fit in memory."""
    starts = range(0, max(1, len(traits["scores"])), _ROWS_AT_ONCE)
    return [rows_of(traits, slice(start, start + _ROWS_AT_ONCE)) for start in starts]


def _from_gaps(landmarks: Landmarks, gaps: np.ndarray) -> Familiarity:
    spreads = np.maximum(gaps.std(axis=0), _LEAST_SPREAD)
    return Familiarity(landmarks, spreads, np.sort((gaps / spreads).sum(axis=1)))


def _many_gaps(landmarks: Landmarks, traits: Traits) -> np.ndarray:
    return np.concatenate([_gaps(landmarks, part) for part in in_parts(traits)])


def _gaps(landmarks: Landmarks, traits: Traits) -> tf.Tensor:
    """`(n, traits)`: the cosine distance to the nearest landmark."""
    cosines = (
        tf.matmul(_unit(traits[name]), tf.cast(marks, tf.float32), transpose_b=True)
        for name, marks in landmarks.items()
    )
    return 1 - tf.stack([tf.reduce_max(each, axis=1) for each in cosines], axis=1)


def _unit(rows: Any) -> tf.Tensor:
    flat = tf.reshape(tf.cast(rows, tf.float32), (-1, np.prod(rows.shape[1:])))
    return tf.math.l2_normalize(flat, axis=1)
