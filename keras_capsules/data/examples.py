"""Labelled examples, and the splits that a source provides."""

import hashlib
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from keras_capsules._errors import InputError, check_integer
from keras_capsules.data import pipelines


@dataclass(frozen=True, eq=False, repr=False)
class Examples:
    """One split of a data set.

    Attributes:
        kind: `"image"` or `"text"`.
        inputs: Images `(n, height, width, channels)` in 0..255, or `(n,)` strings.
        labels: `(n,)` indices into `class_names`.
        class_names: In the order of a model's scores.
    """

    kind: str
    inputs: Any
    labels: np.ndarray
    class_names: list[str]

    def __len__(self) -> int:
        return len(self.labels)

    def __repr__(self) -> str:
        return f"<{len(self):,} {self.kind} examples of {len(self.class_names)} classes>"

    def batches(
        self,
        batch_size: int = 64,
        *,
        shuffle: bool = False,
        augment: Sequence[str] = (),
        seed: int = 0,
    ) -> tf.data.Dataset:
        """Returns `(inputs, labels)` batches for `model.fit`, `evaluate` or `predict`.

        Args:
            batch_size: The last batch may be smaller.
            shuffle: Draw a new order on each pass.
            augment: For images, any of `"shift"` and `"flip"`, drawn anew on each pass.
            seed: Fixes the order and the augmentation.
        """
        batcher = pipelines.Batcher(
            self.inputs, self.labels, check_integer("batch_size", batch_size), augment
        )
        return batcher.passes(shuffle, seed)


class Splits(NamedTuple):
    """What a reader finds in a source."""

    train: Examples
    validation: Examples | None = None
    test: Examples | None = None

    def map(self, change: Callable[[Examples], Examples]) -> "Splits":
        others = (split and change(split) for split in (self.validation, self.test))
        return Splits(change(self.train), *others)


@dataclass(frozen=True, eq=False)
class Data:
    """What `load` returns: `Examples` for training and validation, and for testing if any.

    Attributes:
        source: The source's name or path, for the record.
    """

    train: Examples
    validation: Examples
    test: Examples | None
    source: str

    @property
    def kind(self) -> str:
        return self.train.kind

    @property
    def class_names(self) -> list[str]:
        return self.train.class_names


def subset(examples: Examples, indices: np.ndarray) -> Examples:
    return replace(examples, inputs=examples.inputs[indices], labels=examples.labels[indices])


def relabel(examples: Examples, class_names: list[str], role: str) -> Examples:
    """Renumbers the labels to follow `class_names`, matching classes by name."""
    position = {name: index for index, name in enumerate(class_names)}
    mapping = np.array([position.get(name, -1) for name in examples.class_names])
    labels = mapping[examples.labels].astype("int32")
    if (labels < 0).any():
        row = int(np.argmax(labels < 0))
        raise InputError(
            f"Example {row + 1} of the {role} data has the label "
            f"{examples.class_names[examples.labels[row]]!r}, which training never saw. "
            f"Correct or remove it. The classes are: {abridged(class_names)}."
        )
    return replace(examples, labels=labels, class_names=class_names)


def fingerprint(*splits: Examples) -> str:
    """Changes when any input, label or class name does."""
    digest = hashlib.sha256()
    for examples in splits:
        digest.update(repr((examples.class_names, examples.inputs.shape)).encode())
        digest.update(examples.labels.astype("<i4").tobytes())
        if examples.inputs.dtype == object:
            digest.update(json.dumps(examples.inputs.tolist()).encode())
        else:
            digest.update(np.ascontiguousarray(examples.inputs).data)
    return digest.hexdigest()


def natural_order(name: str) -> tuple[list[Any], str]:
    """A sort key that puts `2` before `10`."""
    parts = re.split(r"([0-9]+)", name)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


def abridged(names: Sequence[Any], most: int = 10) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + rest
