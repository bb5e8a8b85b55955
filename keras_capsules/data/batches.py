"""`kc.data.from_batches`."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from keras_capsules._errors import InputError


@dataclass(frozen=True, eq=False)
class Batches:
    """What `from_batches` returns: a `tf.data.Dataset` for training, and perhaps two others.

    Attributes:
        train: The pipeline that you gave for training.
        validation: That for validation, or `None`.
        test: That for testing, or `None`.

    Examples:
        >>> data = kc.data.from_batches(kc.data.load("sample").train.batches(64))
        >>> len(data.train), data.validation
        (43, None)
    """

    train: tf.data.Dataset
    validation: tf.data.Dataset | None
    test: tf.data.Dataset | None


def from_batches(
    train: tf.data.Dataset,
    validation: tf.data.Dataset | None = None,
    test: tf.data.Dataset | None = None,
) -> Batches:
    """Hands your own tf.data pipelines to `kc.train` or `kc.tune`. They stream, and are never held.

    Each yields batches of `(x, y)` or `(x, y, weights)`, nested as `model.fit` would take them.

    Args:
        train: One pass over it is an epoch, so it must end. Shuffle it yourself.
        validation: It chooses the best epoch. Without it, the last is kept.
        test: It is scored once, at the end.

    Examples:
        >>> import tensorflow as tf
        >>> rows = tf.data.Dataset.from_tensor_slices((np.ones((10, 3)), np.ones(10)))
        >>> data = kc.data.from_batches(rows.take(8).batch(4), rows.skip(8).batch(4))
        >>> len(data.train), len(data.validation)
        (2, 1)
    """
    others = {"validation": validation, "test": test}
    checked = (None if x is None else check_batches(x, role) for role, x in others.items())
    return Batches(check_batches(train, "train"), *checked)


def check_batches(batches: Any, name: str) -> tf.data.Dataset:
    if not isinstance(batches, tf.data.Dataset):
        raise InputError(
            f"`{name}` must be a tf.data.Dataset of batches. For arrays, pass `tf.data.Dataset."
            f"from_tensor_slices((x, y)).batch(32)`. Received a {type(batches).__name__}."
        )
    spec = batches.element_spec
    if not isinstance(spec, tuple) or len(spec) not in (2, 3):
        raise InputError(
            f"Each batch of `{name}` must be `(x, y)` or `(x, y, weights)`, with several inputs "
            f"nested inside `x`. Map it to that. Its batches are {shapes_of(spec)}."
        )
    if any(isinstance(x, tf.TensorSpec) and x.shape.rank == 0 for x in keras.tree.flatten(spec)):
        raise InputError(f"`{name}` yields single examples. End it with `.batch(32)`.")
    if batches.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise InputError(
            f"`{name}` never ends, so neither would a pass over it. Remove its `.repeat()`, or "
            "end it with `.take(STEPS)`."
        )
    if batches.cardinality() == 0:
        raise InputError(f"`{name}` has no batches. Check its source and its batch size.")
    return batches


def check_restarts(*splits: tf.data.Dataset | None) -> None:
    """After a pass, since only then does a generator show that it gives its batches just once."""
    for split in splits:
        if split is not None and split.cardinality() < 0 and next(iter(split), None) is None:
            raise InputError(
                "The data gives its batches only once, but each pass needs them all. Give "
                "`from_generator` a function that starts a new generator each time."
            )


def read_batches(source: Any) -> tf.data.Dataset:
    """Batches to score: a data set, the folder that it was saved in, or held-out `Batches`."""
    if isinstance(source, Batches):
        source = source.validation if source.test is None else source.test
    elif isinstance(source, str | os.PathLike):
        folder = Path(source).expanduser()
        if not (folder / "dataset_spec.pb").is_file():
            raise InputError(
                "A run on batches is scored on batches. Give a folder that `tf.data.Dataset.save` "
                f"wrote, which {source} is not."
            )
        source = tf.data.Dataset.load(str(folder))
    return check_batches(source, "data")


def shapes_of(structure: Any) -> str:
    return str(keras.tree.map_structure(lambda x: str(getattr(x, "shape", x)), structure)).replace(
        "'", ""
    )


def fingerprint(data: Batches) -> str:
    """Of the structure, shapes and lengths alone, since reading the data could take hours."""
    splits = (split for split in (data.train, data.validation) if split is not None)
    found = [(shapes_of(split.element_spec), int(split.cardinality())) for split in splits]
    return hashlib.sha256(repr(found).encode()).hexdigest()
