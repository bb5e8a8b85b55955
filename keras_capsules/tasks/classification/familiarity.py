"""How unlike the training data an input is."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tensorflow as tf
from sklearn.model_selection import KFold

from keras_capsules.data.examples import Examples
from keras_capsules.data.labels import multi_hot
from keras_capsules.data.splitting import balanced_sample
from keras_capsules.tasks.classification.outputs import Outputs

MOST_REFERENCES, _MOST_REFERENCE_VALUES = 4096, 2**22
# With very many classes, each vector is folded to this width, so that size follows the model's.
_FOLDED_WIDTH = 256
_ROWS_AT_ONCE = 1024
_LEAST_SPREAD = 1e-3
# A validation input must not overtake itself through rounding, as in a batch of another size.
_TIE = 1e-3
_FOLDS = 5
# For each output that is compared, unit vectors that stand for the training data.
References = dict[str, np.ndarray]


@dataclass(frozen=True)
class Familiarity:
    """An input's distance is the sum, over outputs, of its cosine distance to the nearest one.

    Attributes:
        spreads: Each output's deviation among the validation inputs, which its distance is divided
            by, in the order of `references`.
        distances: Those of the validation inputs, sorted.
    """

    references: References
    spreads: np.ndarray
    distances: np.ndarray

    def unfamiliar(self, outputs: Outputs) -> tf.Tensor:
        """The share of the validation inputs that lay closer."""
        distance = tf.reduce_sum(_gaps(self.references, outputs) / self.spreads, axis=1)
        closer = tf.searchsorted(tf.constant(self.distances), distance - _TIE)
        return tf.cast(closer, tf.float32) / len(self.distances)


def references_of(outputs: Outputs, examples: Examples) -> References:
    """Some examples' class capsules, or else their scores; and each class's mean feature."""
    name = "capsules" if "capsules" in outputs else "scores"
    classes = len(examples.class_names)
    most = min(MOST_REFERENCES, max(2 * classes, _MOST_REFERENCE_VALUES // outputs[name][0].size))
    found = {name: outputs[name][balanced_sample(examples, most)]}
    if found[name].size > _MOST_REFERENCE_VALUES:
        found[name] = _unit(found[name], _FOLDED_WIDTH)
    if "features" in outputs:
        members = multi_hot(examples.labels, classes).T
        found["features"] = members @ _unit(outputs["features"]).numpy()
    return {name: _unit(rows).numpy().astype("float16") for name, rows in found.items()}


def fit_familiarity(references: References, held_out: Outputs) -> Familiarity:
    return _from_gaps(references, _many_gaps(references, held_out))


def fit_familiarity_alone(outputs: Outputs, examples: Examples) -> Familiarity:
    """For examples that stand in for the training data too. None is compared with itself."""
    gaps = []
    for rest, held in KFold(_FOLDS, shuffle=True, random_state=0).split(examples.labels):
        others = references_of(
            rows_of(outputs, rest), replace(examples, labels=examples.labels[rest])
        )
        gaps.append(_many_gaps(others, rows_of(outputs, held)))
    return _from_gaps(references_of(outputs, examples), np.concatenate(gaps))


def rows_of(outputs: Outputs, rows: Any) -> Outputs:
    return {name: values[rows] for name, values in outputs.items()}


def in_parts(outputs: Outputs) -> list[Outputs]:
    """Each row is compared with every reference, so only so many fit in memory."""
    starts = range(0, max(1, len(outputs["scores"])), _ROWS_AT_ONCE)
    return [rows_of(outputs, slice(start, start + _ROWS_AT_ONCE)) for start in starts]


def _from_gaps(references: References, gaps: np.ndarray) -> Familiarity:
    spreads = np.maximum(gaps.std(axis=0), _LEAST_SPREAD)
    return Familiarity(references, spreads, np.sort((gaps / spreads).sum(axis=1)))


def _many_gaps(references: References, outputs: Outputs) -> np.ndarray:
    return np.concatenate([_gaps(references, part) for part in in_parts(outputs)])


def _gaps(references: References, outputs: Outputs) -> tf.Tensor:
    """`(n, outputs)`: the cosine distance to the nearest reference."""
    cosines = (
        tf.matmul(_unit(outputs[name], rows.shape[1]), tf.cast(rows, tf.float32), transpose_b=True)
        for name, rows in references.items()
    )
    return 1 - tf.stack([tf.reduce_max(each, axis=1) for each in cosines], axis=1)


def _unit(rows: Any, width: int | None = None) -> tf.Tensor:
    """Flat, at length 1. A smaller `width` hashes the components, which roughly keeps angles."""
    flat = tf.reshape(tf.cast(rows, tf.float32), (-1, size := np.prod(rows.shape[1:])))
    if width and width < size:
        # Unlike NumPy's newer generators, this one never changes, and stored runs depend on it.
        draws = np.random.RandomState(0).randint(2 * width, size=size, dtype="int32")
        signed = tf.transpose(flat * (draws % 2 * 2 - 1).astype("float32"))
        flat = tf.transpose(tf.math.unsorted_segment_sum(signed, draws // 2, width))
    return tf.math.l2_normalize(flat, axis=1)
