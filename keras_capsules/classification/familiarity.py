"""How unlike the training data an input is."""

from typing import Any

import numpy as np
import tensorflow as tf

from keras_capsules.classification.outputs import Outputs
from keras_capsules.data.examples import Examples
from keras_capsules.data.labels import multi_hot
from keras_capsules.data.splitting import balanced_sample

MOST_REFERENCES, _MOST_REFERENCE_VALUES = 4096, 2**22
# With very many classes, each vector is folded to this width, so that size follows the model's.
_FOLDED_WIDTH = 256
_NEIGHBOURS = 5
# For each output that is compared, unit vectors that stand for the training data.
References = dict[str, np.ndarray]


class Pooled(References):
    """References of which none is one example's."""

    @classmethod
    def of(cls, references: References) -> "Pooled":
        """With the means of neighbours in place of the examples' own capsules or scores."""
        if isinstance(references, Pooled):
            return references
        own = references.keys() - {"features"}
        return cls(references | {name: _means_of_neighbours(references[name]) for name in own})


def references_of(outputs: Outputs, examples: Examples) -> References:
    """Some examples' class capsules, or else their scores; and each class's mean feature."""
    name = "capsules" if "capsules" in outputs else "scores"
    classes = len(examples.class_names)
    most = min(MOST_REFERENCES, max(2 * classes, _MOST_REFERENCE_VALUES // outputs[name][0].size))
    found = {name: outputs[name][balanced_sample(examples, most)]}
    if found[name].size > _MOST_REFERENCE_VALUES:
        found[name] = _unit(found[name], _FOLDED_WIDTH)
    if "features" in outputs:
        found["features"] = _class_means(_unit(outputs["features"]).numpy(), examples)
    return {name: _unit(rows).numpy().astype("float16") for name, rows in found.items()}


def gaps(references: References, outputs: Outputs) -> tf.Tensor:
    """`(n, outputs)`: the cosine distance to the nearest reference."""
    cosines = (
        tf.matmul(_unit(outputs[name], rows.shape[1]), tf.cast(rows, tf.float32), transpose_b=True)
        for name, rows in references.items()
    )
    return 1 - tf.stack([tf.reduce_max(each, axis=1) for each in cosines], axis=1)


def _class_means(features: np.ndarray, examples: Examples) -> np.ndarray:
    """A class with a single input would give its feature away, so those are pooled instead."""
    members = multi_hot(examples.labels, len(examples.class_names)).T.astype(bool)
    is_lone = np.array([x.any() and np.ptp(features[x], axis=0).max() < 1e-5 for x in members])
    sums = (members & ~is_lone[:, None]) @ features
    lone = features[members[is_lone].argmax(axis=1)]
    return np.concatenate([sums, _means_of_neighbours(lone)]) if len(lone) > 1 else sums


def _means_of_neighbours(rows: np.ndarray) -> np.ndarray:
    """Of unit vectors. No row is in two means, or the means could be solved for the rows."""
    left, means = np.unique(rows.astype("float16"), axis=0).astype("float32"), []
    while len(left) > 1:
        # From the outside in, or the last group would be the strays of every side.
        outermost = left[np.argmin(left @ left.sum(axis=0))]
        count = _NEIGHBOURS if len(left) >= 2 * _NEIGHBOURS else len(left)
        group, rest = np.split(np.argsort(-(left @ outermost)), [count])
        means.append(left[group].mean(axis=0))
        left = left[rest]
    return _unit(np.array(means or [np.zeros(rows.shape[1])])).numpy().astype("float16")


def _unit(rows: Any, width: int | None = None) -> tf.Tensor:
    """Flat, at length 1. A smaller `width` hashes the components, which roughly keeps angles."""
    flat = tf.reshape(tf.cast(rows, tf.float32), (-1, size := np.prod(rows.shape[1:])))
    if width and width < size:
        # Unlike NumPy's newer generators, this one never changes, and stored runs depend on it.
        draws = np.random.RandomState(0).randint(2 * width, size=size, dtype="int32")
        signed = tf.transpose(flat * (draws % 2 * 2 - 1).astype("float32"))
        flat = tf.transpose(tf.math.unsorted_segment_sum(signed, draws // 2, width))
    return tf.math.l2_normalize(flat, axis=1)
