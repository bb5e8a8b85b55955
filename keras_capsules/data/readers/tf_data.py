"""A `tf.data.Dataset` of `(input, label)`, batched or not."""

import hashlib
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from keras_capsules._errors import InputError
from keras_capsules.data.examples import Examples
from keras_capsules.data.options import ReadOptions
from keras_capsules.data.readers.memory import read_pair

MAX_BYTES = 8 * 2**30


def read_dataset(dataset: tf.data.Dataset, options: ReadOptions) -> Examples:
    spec = dataset.element_spec
    if not isinstance(spec, tuple) or [type(part) for part in spec] != [tf.TensorSpec] * 2:
        raise InputError(
            f"A data set must yield pairs of tensors (input, label), but this one yields {spec}. "
            "Choose them with `dataset.map`."
        )
    if dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise InputError("The data set never ends. Pass it without `repeat()`.")
    pairs, size = [], 0
    for pair in dataset.as_numpy_iterator():
        pairs.append(pair)
        if (size := size + sum(np.asarray(part).nbytes for part in pair)) > MAX_BYTES:
            raise InputError(
                f"The data set exceeds the {MAX_BYTES >> 30} GiB that it may take in memory. "
                "Give a folder of images or their paths, which are read as they are needed."
            )
    if pairs and _are_batches(pairs, spec[1].shape):
        pairs = [pair for batch in pairs for pair in zip(*batch, strict=True)]
    if not pairs:
        raise InputError("The data set is empty. Check how it is made.")
    # A shuffled data set has another order each time, which would change the validation split.
    pairs.sort(key=lambda pair: [_digest(part) for part in pair])
    if options.class_names is None:  # Keras's `image_dataset_from_directory` sets them.
        options = replace(options, class_names=getattr(dataset, "class_names", None))
    return read_pair(list(zip(*pairs, strict=True)), options)


def _are_batches(pairs: list[Any], label_shape: tf.TensorShape) -> bool:
    if not all(np.ndim(x) and np.ndim(y) and len(x) == len(y) for x, y in pairs):
        return False
    if label_shape.rank and label_shape[0] is None:
        return True
    # An example's row of 0 and 1 may happen to be as long as its input.
    x, y = pairs[0]
    are_rows = y.ndim == 1 and all(
        row.shape == y.shape and np.isin(row, (0, 1)).all() for _, row in pairs
    )
    if not are_rows or x.dtype == object or x.ndim > 3:
        return True
    if x.ndim == 1:  # A single number is no input.
        return False
    raise InputError(
        f"The data set yields inputs of shape {x.shape} with {len(y)} labels of 0 and 1, which may "
        "be one example or a batch. Pass `dataset.batch(32)` if it is one example, and "
        "`dataset.unbatch().batch(32)` if it is a batch, or else arrays (inputs, labels)."
    )


def _digest(part: np.ndarray | bytes) -> bytes:
    array = np.asarray(part)
    content = repr(array.tolist()).encode() if array.dtype == object else array.tobytes()
    return hashlib.sha256(content).digest()
