"""`kc.data.Data`, and making it from given rows of a pool of examples."""

import warnings
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from keras_capsules.data.examples import Examples, abridged, joined, subset
from keras_capsules.data.seen import copy_hashes
from keras_capsules.data.summary import summarize


class Rows(NamedTuple):
    """Which examples of a pool each split takes, by their numbers from 0.

    A pool is a `Data` with the splits that its sources gave. The numbers count its `train`, but
    those of `validation` count its own validation examples if it has any.
    """

    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray


@dataclass(frozen=True, eq=False)
class Data:
    """What `load` returns: `Examples` for training, and for validation and testing if any.

    Printing it gives a summary of how the source was read.

    Attributes:
        train: The examples to learn from.
        validation: Those that choose the best epoch, or `None`.
        test: Those that are scored once, at the end, or `None`.
        kind: `"image"`, `"signal"`, `"text"` or `"array"`.
        class_names: In the order of a model's scores.
        source: The source's name or path, for the record.
        duplicates: How many `validation` and `test` inputs are in the training data too.

    Examples:
        >>> data = kc.data.load("sample")
        >>> data.kind, data.validation
        ('image', <680 image examples of 10 classes>)
    """

    train: Examples
    validation: Examples | None
    test: Examples | None
    source: str
    duplicates: dict[str, int]
    # Private: the arguments of `load`, which a run stores so that resuming can repeat them.
    arguments: dict[str, Any] = field(default_factory=dict)
    # Private: the source and all the arguments that `load` was given, to read its pool again.
    _call: tuple[Any, dict[str, Any]] | None = field(default=None, repr=False)
    # Private: where in that pool the splits are, and whether validation was drawn from its `train`.
    _rows: Rows | None = field(default=None, repr=False)
    _is_drawn: bool = field(default=False, repr=False)
    # Private: if a column divides one table into splits, the sorted `rows` of all its examples.
    _lines: np.ndarray | None = field(default=None, repr=False)

    def __str__(self) -> str:
        return summarize(self.source, splits_of(self))

    @property
    def kind(self) -> str:
        return self.train.kind

    @property
    def class_names(self) -> list[str]:
        return self.train.class_names


def splits_of(data: Data) -> dict[str, Examples]:
    """Those that it has, by role."""
    splits = {"train": data.train, "validation": data.validation, "test": data.test}
    return {role: examples for role, examples in splits.items() if examples}


def rows_of(data: Data) -> Rows:
    """Data that was made or changed by hand is its own pool."""
    counts = [len(data.train), len(data.validation or ())]
    if data._rows and counts == [len(data._rows.train), len(data._rows.validation)]:
        return data._rows
    return Rows(*map(np.arange, [*counts, 0]))


def with_lines(pool: Data) -> Data:
    splits = splits_of(pool).values()
    lines = [x.rows for x in splits if x.rows is not None and x.origin == pool.train.origin]
    if not 1 < len(lines) == len(splits):
        return pool
    every = np.unique(np.concatenate(lines))
    return replace(pool, _lines=every) if len(every) == sum(map(len, lines)) else pool


def source_rows(data: Data) -> Rows:
    """Each example's number in its source. A validation source's follow those of training."""
    lines = [split.rows if (split := getattr(data, role)) else () for role in Rows._fields]
    if data._lines is not None and all(x is not None for x in lines):
        return Rows(*(np.searchsorted(data._lines, x) for x in lines))
    rows = rows_of(data)
    test = rows.test if len(rows.test) == len(data.test or ()) else np.arange(len(data.test or ()))
    is_drawn = data._is_drawn and rows is data._rows
    return Rows(rows.train, rows.validation + (0 if is_drawn else len(data.train)), test)


def divided(pool: Data, rows: Rows) -> Data:
    """The data whose splits are these rows of the pool. A test split of the pool's own stays."""
    splits = {"train": taken(pool.train, rows.train)}
    if len(rows.validation):
        splits["validation"] = taken(pool.validation or pool.train, rows.validation)
    if test := taken(pool.train, rows.test) if len(rows.test) else pool.test:
        splits["test"] = test
    duplicates = _count_duplicates(**splits)
    found: dict[str, Any] = dict.fromkeys(Rows._fields)
    found |= {role: replace(examples, copies=None) for role, examples in splits.items()}
    return replace(pool, **found, duplicates=duplicates, _rows=rows, _is_drawn=not pool.validation)


def on_every_row(data: Data) -> Data:
    """With the validation examples in `train`."""
    train = joined([split for split in (data.train, data.validation) if split])
    return replace(data, train=train, validation=None)


def taken(examples: Examples, rows: np.ndarray) -> Examples:
    """All the examples need no copy."""
    return examples if np.array_equal(rows, np.arange(len(examples))) else subset(examples, rows)


def shared_groups(one: Examples, other: Examples) -> list[str]:
    if one.groups is None or other.groups is None:
        return []
    return sorted(set(one.groups) & set(other.groups) - {""})


def _count_duplicates(train: Examples, **others: Examples) -> dict[str, int]:
    """How many inputs of each other split are in the training data too. Warns of any."""
    seen, counts = np.sort(copy_hashes(train) if others else []), {}
    for role, other in others.items():
        own = np.sort(copy_hashes(other))  # `np.isin` hashes, and slows down beyond the cache.
        counts[role] = int(np.sum(seen.searchsorted(own) < seen.searchsorted(own, "right")))
        if counts[role]:
            warnings.warn(
                f"{counts[role]:,} of {len(other):,} {role} examples are in the training data "
                "too, which flatters their score.",
                stacklevel=4,
            )
        if shared := shared_groups(train, other):
            warnings.warn(
                f"{len(shared):,} groups are in both the training and the {role} data: "
                f"{abridged(shared, 3)}.",
                stacklevel=4,
            )
    return counts


def describe_splits(data: Data) -> dict[str, dict[str, int]]:
    counts = {role: len(getattr(data, role) or ()) for role in Rows._fields}
    return {"examples": counts, "duplicates": data.duplicates}
