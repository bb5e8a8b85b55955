"""`kc.data.from_batches`."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias

import keras
import numpy as np
import tensorflow as tf

from keras_capsules._errors import InputError, check_integer
from keras_capsules.data.batching.py_datasets import as_pipeline
from keras_capsules.data.labels import check_class_names, multi_hot

Pipeline: TypeAlias = tf.data.Dataset | keras.utils.PyDataset
_BATCHES_TO_JUDGE = 32


@dataclass(frozen=True, eq=False)
class Batches:
    """What `from_batches` returns: a `tf.data.Dataset` for training, and perhaps two others.

    Attributes:
        train: The pipeline that you gave for training.
        validation: That for validation, or `None`.
        test: That for testing, or `None`.
        steps_per_epoch: The batches in an epoch, or `None` if an epoch is a pass over `train`.
        class_names: What the labels stand for, or `None` if they are no classes.
        multi_label: Whether an example can have several of those classes.

    Examples:
        >>> data = kc.data.from_batches(kc.data.load("sample").train.batches(64))
        >>> len(data.train), data.validation
        (43, None)
    """

    train: tf.data.Dataset
    validation: tf.data.Dataset | None
    test: tf.data.Dataset | None
    steps_per_epoch: int | None = None
    class_names: list[str] | None = None
    multi_label: bool = False
    # What `train` was made from, if that must be told of each epoch.
    _source: keras.utils.PyDataset | None = field(default=None, repr=False)


def from_batches(
    train: Pipeline,
    validation: Pipeline | None = None,
    test: Pipeline | None = None,
    steps_per_epoch: int | None = None,
    class_names: Sequence[str] | None = None,
) -> Batches:
    """Hands your own pipelines to `kc.train` or `kc.tune`. They stream, and are never held.

    Each is a `tf.data.Dataset` or a `keras.utils.PyDataset`. It yields batches of `(x, y)` or
    `(x, y, weights)`, nested as `model.fit` would take them.

    Args:
        train: Its batches are used in the order in which it gives them.
        validation: It chooses the best epoch. Without it, the last is kept.
        test: It is scored once, at the end.
        steps_per_epoch: The batches in an epoch, which an endless `train` needs. Each epoch goes on
            where the last one ended. By default an epoch is one whole pass.
        class_names: They make the run a classifier, with labels, a confidence and a report. `x`
            must then be one input, and `y` class indices, or one-hot or multi-hot rows.

    Examples:
        >>> import tensorflow as tf
        >>> rows = tf.data.Dataset.from_tensor_slices((np.ones((10, 3)), np.ones(10)))
        >>> data = kc.data.from_batches(rows.take(8).batch(4), rows.skip(8).batch(4))
        >>> len(data.train), len(data.validation)
        (2, 1)
    """
    steps = None if steps_per_epoch is None else check_integer("steps_per_epoch", steps_per_epoch)
    data = Batches(
        _checked(train, "train", must_end=steps is None),
        None if validation is None else _checked(validation, "validation"),
        None if test is None else _checked(test, "test"),
        steps,
        _source=train if isinstance(train, keras.utils.PyDataset) else None,
    )
    return data if class_names is None else _with_classes(data, check_class_names(class_names))


def _with_classes(data: Batches, names: list[str]) -> Batches:
    x, y, *_ = data.train.element_spec
    is_numeric = isinstance(y, tf.TensorSpec) and y.dtype != tf.string
    if len(names) < 2 or len(keras.tree.flatten(x)) != 1 or not is_numeric:
        raise InputError(
            "`class_names` must be two or more, for batches of one input and its labels, as "
            f"numbers. Change that, or leave it out. The batches are {shapes_of((x, y))}."
        )
    held_out = [split for split in (data.validation, data.test) if split is not None]
    splits = () if y.shape.rank == 1 else held_out or [data.train.take(_BATCHES_TO_JUDGE)]
    labels = (np.asarray(batch[1]) for split in splits for batch in split)
    is_several = any(y.shape[1:] == (len(names),) and not _are_one_hot(y) for y in labels)
    return replace(data, class_names=names, multi_label=is_several)


def _are_one_hot(rows: np.ndarray) -> bool:
    """They may be smoothed."""
    return np.allclose(rows.sum(axis=1, dtype="float64"), 1, atol=0.01)


def labels_of(y: Any, classes: int, multi_label: bool) -> np.ndarray:
    """A batch's labels, in the form of `Examples.labels`."""
    y = np.asarray(y)
    if y.shape[1:] == (classes,) and (multi_label or _are_one_hot(y)):
        return (y > 0.5).astype("uint8") if multi_label else y.argmax(axis=1)
    if y.shape[1:] not in ((), (1,)) or not np.isin(y, range(classes)).all():
        raise InputError(
            f"The labels must be indices into the {classes} `class_names`, or rows of {classes} "
            f"that are {'multi' if multi_label else 'one'}-hot. Check them. A batch has the shape "
            f"{y.shape}, and values from {y.min()} to {y.max()}."
        )
    return multi_hot(y.ravel().astype(int), classes) if multi_label else y.ravel().astype(int)


def _checked(batches: Any, name: str, must_end: bool = True) -> tf.data.Dataset:
    if isinstance(batches, keras.utils.PyDataset):
        batches = as_pipeline(batches, with_hooks=name != "train")
    if not isinstance(batches, tf.data.Dataset):
        raise InputError(
            f"`{name}` must be a tf.data.Dataset or a keras.utils.PyDataset of batches. For "
            "arrays, pass `tf.data.Dataset.from_tensor_slices((x, y)).batch(32)`, and for a "
            f"generator use `tf.data.Dataset.from_generator`. Received a {type(batches).__name__}."
        )
    spec = batches.element_spec
    if not isinstance(spec, tuple) or len(spec) not in (2, 3):
        raise InputError(
            f"Each batch of `{name}` must be `(x, y)` or `(x, y, weights)`, with several inputs "
            f"nested inside `x`. Map it to that. Its batches are {shapes_of(spec)}."
        )
    if any(isinstance(x, tf.TensorSpec) and x.shape.rank == 0 for x in keras.tree.flatten(spec)):
        raise InputError(f"`{name}` yields single examples. End it with `.batch(32)`.")
    if batches.cardinality() == 0:
        raise InputError(f"`{name}` has no batches. Check its source and its batch size.")
    if must_end and batches.cardinality() == tf.data.INFINITE_CARDINALITY:
        remedy = "give `steps_per_epoch=`" if name == "train" else "end it with `.take(STEPS)`"
        raise InputError(f"`{name}` never ends. Remove its `.repeat()`, or {remedy}.")
    return batches


def check_restarts(*splits: tf.data.Dataset | None) -> None:
    """After a pass, since only then does a generator show that it gives its batches just once."""
    for split in splits:
        if split is not None and split.cardinality() < 0 and next(iter(split), None) is None:
            raise not_restarted()


def not_restarted() -> InputError:
    return InputError(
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
    return _checked(source, "data")


def shapes_of(structure: Any) -> str:
    shapes = keras.tree.map_structure(lambda x: str(getattr(x, "shape", x)), structure)
    return str(shapes).replace("'", "")


def fingerprint(data: Batches) -> str:
    """Of the structure, shapes and lengths alone, since reading the data could take hours."""
    splits = (split for split in (data.train, data.validation) if split is not None)
    found: list[Any] = [(shapes_of(x.element_spec), int(x.cardinality())) for x in splits]
    found += filter(None, [data.steps_per_epoch, getattr(data._source, "num_batches", None)])
    found += data.class_names or []
    return hashlib.sha256(repr(found).encode()).hexdigest()


def content_fingerprint(split: tf.data.Dataset) -> str:
    """Of the sums of its values, so the order of its rows does not matter."""

    def sums(x: Any) -> list[float]:
        x = getattr(x, "flat_values", getattr(x, "values", x))  # It may be ragged or sparse.
        if x.dtype == tf.string:
            x = tf.strings.to_hash_bucket_fast(x[x != ""], 2**20)
        return [float(tf.reduce_sum(tf.abs(tf.cast(x, tf.float64)) ** power)) for power in (1, 2)]

    totals = np.sum(
        [[sums(x) for x in tf.nest.flatten(batch) if x is not None] for batch in split], axis=0
    )
    return hashlib.sha256(repr([f"{x:.8g}" for x in np.ravel(totals)]).encode()).hexdigest()
