"""Labelled examples, and the splits that a source provides."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from keras_capsules._errors import InputError, check_integer
from keras_capsules.data.batching.augmentation import Augment
from keras_capsules.data.batching.batcher import Batcher
from keras_capsules.data.images import depth
from keras_capsules.data.images.files import images_in
from keras_capsules.data.inputs import ArrayInputs, Inputs
from keras_capsules.data.labels import example_number, multi_hot, positions_in
from keras_capsules.data.schema import Schema

_BY_ROW = ("inputs", "labels", "groups", "rows", "copies")


@dataclass(frozen=True, eq=False, repr=False)
class Examples:
    """One split of a data set.

    Attributes:
        kind: `"image"`, `"signal"`, `"text"` or `"array"`.
        inputs: Images `(n, height, width, channels)` in 0..255, signals `(n, steps, channels)`,
            arrays as they were given, or `(n,)` strings. Shorter signals end in NaN. Image files
            and windows are not copied into one array until `np.asarray(inputs)` does that.
        labels: `(n,)` indices into `class_names`, or multi-hot rows if `multi_label`.
        class_names: In the order of a model's scores.
        groups: `(n,)` names, such as patients, or `None`. A group stays in one split, and `""`
            means no group.
        multi_label: Whether an example can have several labels.

    Examples:
        >>> examples = kc.data.load("sample").test
        >>> images, labels = next(iter(examples.batches(32)))
        >>> len(examples), tuple(images.shape), tuple(labels.shape)
        (1000, (32, 28, 28, 1), (32,))
    """

    kind: str
    inputs: Any
    labels: np.ndarray
    class_names: list[str]
    groups: np.ndarray | None = None
    # Private: the file or folder, each example's row in it, and how it was read.
    origin: str | None = None
    rows: np.ndarray | None = None
    schema: Schema = field(default_factory=Schema)
    # Private: the scale by which 16-bit pixels were brought to 0..255, if these are an array.
    scaled_from: int | None = None
    # Private: while `load` splits the examples, their `copy_hashes`.
    copies: np.ndarray | None = None

    @property
    def multi_label(self) -> bool:
        return self.labels.ndim == 2

    def __len__(self) -> int:
        return len(self.labels)

    def __repr__(self) -> str:
        return f"<{len(self):,} {self.kind} examples of {len(self.class_names)} classes>"

    def batches(
        self, batch_size: int = 64, *, shuffle: bool = False, augment: Augment = (), seed: int = 0
    ) -> tf.data.Dataset:
        """Returns `(inputs, labels)` batches for `model.fit`, `evaluate` or `predict`.

        Args:
            batch_size: The last batch may be smaller.
            shuffle: Draw a new order on each pass.
            augment: For images, any of `"shift"`, `"flip"` and Keras's augmentation layers. They
                are drawn anew on each pass.
            seed: Fixes the order and the augmentation.
        """
        batch_size = check_integer("batch_size", batch_size)
        return Batcher(self.inputs, self.labels, batch_size, augment).passes(shuffle, seed)


class Splits(NamedTuple):
    """What a reader finds in a source."""

    train: Examples
    validation: Examples | None = None
    test: Examples | None = None


def inputs_of(examples: Examples) -> Inputs:
    inputs = examples.inputs
    return ArrayInputs(inputs) if isinstance(inputs, np.ndarray) else inputs


def at_scale(examples: Examples, bits: int | None) -> Examples:
    """Images with their 16-bit pixels brought to 0..255 by this scale, in place of any other."""
    inputs, before = examples.inputs, examples.scaled_from
    if before and before == bits:
        return examples
    images = images_in(depth.unscaled(inputs, before) if before else inputs)
    scaled_from = bits if images.paths is None and images.peak is not None else None
    schema = replace(examples.schema, pixel_bits=bits)
    return replace(examples, inputs=images.scaled(bits), schema=schema, scaled_from=scaled_from)


def class_counts(examples: Examples) -> np.ndarray:
    if examples.multi_label:
        return examples.labels.sum(axis=0, dtype=int)
    return np.bincount(examples.labels, minlength=len(examples.class_names))


def subset(examples: Examples, indices: np.ndarray) -> Examples:
    parts = {name: getattr(examples, name) for name in _BY_ROW}
    return replace(examples, **{k: v[indices] for k, v in parts.items() if v is not None})


def joined(parts: Sequence[Examples]) -> Examples:
    """Splits of one source, with the same classes, end to end."""
    first, *others = parts
    whole = inputs_of(first).joined([part.inputs for part in others])
    labels = np.concatenate([part.labels for part in parts])
    groups = np.concatenate([np.full(len(p), "") if p.groups is None else p.groups for p in parts])
    return replace(
        first, inputs=whole, labels=labels, groups=groups if any(groups) else None, rows=None
    )


def relabel(examples: Examples, class_names: list[str], multi_label: bool, role: str) -> Examples:
    """Renumbers the labels to follow `class_names`, matching classes by name."""
    mapping = np.array(positions_in(class_names, examples.class_names), int)
    hot = multi_hot(examples.labels, len(mapping)).astype(bool)
    if len(unseen := np.argwhere(hot & (mapping < 0))):
        row, label = unseen[0]
        raise InputError(
            f"{place_of(examples, row, role)} has the label {examples.class_names[label]!r}, which "
            f"training never saw. Correct or remove it. The classes are: {abridged(class_names)}."
        )
    if multi_label:
        labels = np.zeros((len(hot), len(class_names)), "uint8")
        for column in np.flatnonzero(mapping >= 0):  # Two spellings may be one class.
            labels[:, mapping[column]] |= hot[:, column]
    elif (odd := hot.sum(axis=1) != 1).any():
        raise InputError(
            f"{place_of(examples, odd.argmax(), role)} has no label or several, but each training "
            "example has one. Give it one."
        )
    else:
        labels = mapping[hot.argmax(axis=1)].astype("int32")
    return replace(examples, labels=labels, class_names=class_names)


def place_of(examples: Examples, row: int, role: str) -> str:
    if examples.rows is not None:
        return f"Row {examples.rows[row]} of {examples.origin}"
    if (paths := inputs_of(examples).paths) is not None:
        return str(paths[row])
    return f"{example_number(row)} of {examples.origin or f'the {role} data'}"


def digests(examples: Examples) -> np.ndarray:
    return inputs_of(examples).digests


def input_hashes(examples: Examples) -> np.ndarray:
    """The start of each digest as a number, which is enough to know an input again."""
    return digests(examples).astype("V8").view("<u8")


def fingerprint(*splits: Examples | None) -> str:
    """Changes when any input, label or class name does."""
    digest = hashlib.sha256()
    for examples in filter(None, splits):
        digest.update(ascii((examples.class_names, examples.inputs.shape)).encode())
        digest.update(examples.labels.astype("<i4").tobytes())
        digest.update(digests(examples).tobytes())
    return digest.hexdigest()


def abridged(names: Sequence[Any], most: int = 10) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + rest
