"""Class weights."""

from typing import Any

import numpy as np
import tensorflow as tf

from keras_capsules._errors import InputError, check_choice
from keras_capsules.data.examples import Examples, abridged, class_counts
from keras_capsules.data.labels import positions_in

# Empty for none, `"balanced"`, or weights by class name.
ClassWeight = str | dict[str, float]


def weighted(
    batches: tf.data.Dataset, class_weight: ClassWeight, train: Examples
) -> tf.data.Dataset:
    """Adds each example's weight."""
    if not class_weight:
        return batches
    weights = _of_classes(class_weight, train)
    return batches.map(lambda x, y: (x, y, _of_examples(y, weights)))


def example_weights(class_weight: ClassWeight, train: Examples) -> np.ndarray | None:
    if not class_weight:
        return None
    return _of_examples(train.labels, _of_classes(class_weight, train)).numpy()


def _of_examples(labels: Any, class_weights: tf.Tensor) -> tf.Tensor:
    """Several labels weigh their mean, where Keras would take the first label's weight."""
    if len(labels.shape) == 1:
        return tf.gather(class_weights, labels)
    hot = tf.cast(labels, tf.float32)
    count = tf.reduce_sum(hot, axis=1)
    return tf.where(count > 0, tf.linalg.matvec(hot, class_weights) / count, 1.0)


def _of_classes(class_weight: ClassWeight, train: Examples) -> tf.Tensor:
    names = train.class_names
    if isinstance(class_weight, str):
        check_choice("class_weight", class_weight, ["balanced"])
        counts = class_counts(train)
        return tf.constant(counts.sum() / (len(names) * np.maximum(counts, 1)), tf.float32)
    positions = positions_in(names, class_weight)
    if unknown := sorted(name for name, at in zip(class_weight, positions, strict=True) if at < 0):
        raise InputError(
            f"`class_weight` names {abridged(unknown)}, but the classes are {abridged(names)}."
        )
    weights = np.ones(len(names))
    weights[positions] = list(class_weight.values())
    return tf.constant(weights, tf.float32)
