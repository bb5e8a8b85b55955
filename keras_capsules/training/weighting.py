"""Class weights."""

from typing import Any

import numpy as np
import tensorflow as tf

from keras_capsules._errors import InputError
from keras_capsules.data.examples import Examples, abridged
from keras_capsules.data.labels import multi_hot


def weighted(batches: tf.data.Dataset, class_weight: Any, train: Examples) -> tf.data.Dataset:
    """Adds each example's weight: the mean of its labels', where Keras would take the first."""
    if not class_weight:
        return batches
    weights = tf.constant(_weight_of_each_class(class_weight, train), tf.float32)

    def add_weights(inputs: tf.Tensor, labels: tf.Tensor) -> tuple[tf.Tensor, ...]:
        if not train.multi_label:
            return inputs, labels, tf.gather(weights, labels)
        hot = tf.cast(labels, tf.float32)
        count = tf.reduce_sum(hot, axis=1)
        mean = tf.math.divide_no_nan(tf.linalg.matvec(hot, weights), count)
        return inputs, labels, tf.where(count > 0, mean, 1.0)

    return batches.map(add_weights)


def _weight_of_each_class(class_weight: Any, train: Examples) -> np.ndarray:
    names = train.class_names
    if class_weight == "balanced":
        counts = multi_hot(train.labels, len(names)).sum(axis=0)
        return counts.sum() / (len(names) * np.maximum(counts, 1))
    if unknown := sorted(set(class_weight) - set(names)):
        raise InputError(
            f"`class_weight` names {abridged(unknown)}, but the classes are {abridged(names)}."
        )
    return np.array([class_weight.get(name, 1.0) for name in names])
