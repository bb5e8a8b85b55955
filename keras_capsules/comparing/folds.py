"""The data that each run of a comparison gets: a fold of the pooled rows, or the fixed test set."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import keras
import numpy as np

from keras_capsules._errors import InputError
from keras_capsules.comparing.folder import FoldSize
from keras_capsules.comparing.splitters import split
from keras_capsules.data.batching import batches
from keras_capsules.data.batching.rewinding import rewound
from keras_capsules.data.examples import (
    Examples,
    abridged,
    class_counts,
    fingerprint,
    subset,
)
from keras_capsules.data.loaded import Data, Rows, divided, on_every_row, shared_groups, source_rows
from keras_capsules.data.loading import quietly
from keras_capsules.data.seen import copy_hashes
from keras_capsules.data.splitting import USUAL_SPLIT, Parts, hold_out, split_arguments
from keras_capsules.training.randomness import keeping_callers_generators

# What a fold does with a row, in the order of `Rows`. With 0, it leaves the row out.
_TRAIN, _VALIDATION, _TEST = 1, 2, 3


class CrossValidation:
    """Folds of the training and the validation examples together, in the order of the source.

    Attributes:
        roles: `(folds, rows)`, what each fold does with each row.
        validates: Whether the folds hold out validation data, where they have groups enough.
    """

    def __init__(
        self, data: Data, stored: tuple[np.ndarray, str] | None, folds: Any = None
    ) -> None:
        """It takes the `stored` roles and method, if there are any."""
        numbers = source_rows(data)
        both = np.concatenate([numbers.train, numbers.validation])
        pool = subset(on_every_row(data).train, np.argsort(both, kind="stable"))
        self.pool: Examples = replace(pool, copies=copy_hashes(pool))
        self.numbers, self.fingerprint = np.sort(both), fingerprint(pool) + _of_groups(pool)
        # The source stays behind, since it need not survive the way to another process.
        self.whole = replace(data, train=self.pool, validation=None, test=None, _call=None)
        self.validates = data.validation is not None
        if stored:
            self.roles, self.method = stored
        else:
            pairs, self.method = split(self.pool, folds, self.numbers)
            _, fraction, seed = split_arguments(data.arguments)
            fraction = (fraction or USUAL_SPLIT) if data.validation else 0
            self.roles = np.stack([self._roles(pair, fraction, seed) for pair in pairs])

    def _roles(self, pair: Parts, fraction: float, seed: int) -> np.ndarray:
        (train, test), roles = pair, np.zeros(len(self.pool), "uint8")
        roles[train], copies = _TRAIN, copy_hashes(self.pool)
        if not len(test := test[~np.isin(copies[test], copies[train])]):
            raise InputError(
                "Every example that a fold holds out is a copy of one that it trains on. Remove "
                "the copies from the data."
            )
        roles[test], train = _TEST, np.flatnonzero(roles == _TRAIN)
        with suppress(InputError), quietly():  # Its groups may be too few to hold one out.
            if fraction:
                kept, held = hold_out(subset(self.pool, train), fraction, seed)
                roles[train] = 0
                roles[train[kept]], roles[train[held]] = _TRAIN, _VALIDATION
        return roles

    def _rows(self, fold: int) -> Rows:
        return Rows(*(np.flatnonzero(self.roles[fold] == x) for x in (_TRAIN, _VALIDATION, _TEST)))

    def data(self, fold: int, seed: int) -> Data:
        with quietly():
            return divided(self.whole, self._rows(fold))

    def test_rows(self, fold: int, data: Data) -> np.ndarray:
        return self.numbers[self._rows(fold).test]

    def describe(self) -> tuple[list[FoldSize], list[str]]:
        """The size of each fold, and what the user should know of them."""
        labels, rows = (
            replace(self.pool, inputs=None),
            list(map(self._rows, range(len(self.roles)))),
        )
        counts = np.array([[class_counts(subset(labels, x)) for x in each] for each in rows])
        sizes, notes = _described(counts, [list(map(len, x)) for x in rows], labels.class_names)
        if left_out := int(np.sum((self.roles != _TEST).all(axis=0))):
            notes.append(f"No fold scores {left_out:,} of the {len(labels):,} examples.")
        return sizes, notes


class TestSet:
    """The data's own test split, as the one fold. `source` is as `data_at` takes it."""

    method, pool, roles, validates = "on the test set", None, None, False

    def __init__(self, source: Any, first: Data | batches.Batches) -> None:
        if first.test is None:
            raise InputError(
                "Batches, and data that changes with the seed, are compared on their test data. "
                "Give some, as `test=`."
            )
        self.source, self.test = source, _of_test_set(first)
        self.fingerprint = self.test + (
            fingerprint(first.train, first.validation)
            if isinstance(first, Data)
            else batches.fingerprint(first)
        )
        # Loaded data is kept for the seed's other models. A pipeline must be made anew for each.
        self.latest = (0, replace(first, _call=None)) if isinstance(first, Data) else (None, None)

    def data(self, fold: int, seed: int) -> Any:
        if self.latest[0] == seed or isinstance(self.source, Data):
            return self.latest[1]
        if isinstance(data := data_at(self.source, seed), Data):
            self.latest = seed, replace(data, _call=None)
        return data

    def check_seed(self, seed: int) -> None:
        if callable(self.source) and _of_test_set(self.data(0, seed)) != self.test:
            raise InputError(
                f"The test data of seed {seed} differs from that of seed 0. Give every seed the "
                "same, or give the different splits as `folds`."
            )

    def test_rows(self, fold: int, data: Data) -> np.ndarray:
        return source_rows(data).test

    def describe(self) -> tuple[list[FoldSize], list[str]]:
        if not isinstance(data := self.data(0, 0), Data):
            return [FoldSize(train=0, validation=0, test=0, has_every_class=True)], []
        splits = [getattr(data, role) for role in Rows._fields]
        counts = [class_counts(x) if x else 0 * class_counts(data.train) for x in splits]
        sizes, notes = _described(
            np.array([counts]), [[len(x or ()) for x in splits]], data.class_names
        )
        if copies := data.duplicates.get("test"):
            notes.append(f"{copies:,} test examples are in the training data too.")
        if data.test and (shared := shared_groups(data.train, data.test)):
            notes.append(f"{len(shared):,} groups are in both the training and the test data.")
        return sizes, notes


Folds = CrossValidation | TestSet


@keeping_callers_generators()
def data_at(source: Any, seed: int) -> Any:
    """The same for each model. `source` is data, or a function from a seed to data."""
    keras.utils.set_random_seed(seed)  # A shuffle that is made now draws on it.
    if callable(source):
        return source(seed)
    return rewound(source) if isinstance(source, batches.Batches) else source


def _of_groups(examples: Examples) -> str:
    if examples.groups is None:
        return ""
    return fingerprint(replace(examples, inputs=examples.groups.astype(object)))


def _of_test_set(data: Any) -> str:
    if isinstance(data, Data):
        return fingerprint(data.test) + (_of_groups(data.test) if data.test else "")
    return "" if data.test is None else batches.content_fingerprint(data.test)


def _described(
    counts: np.ndarray, lengths: list[list[int]], names: list[str]
) -> tuple[list[FoldSize], list[str]]:
    """`counts` is `(folds, splits, classes)`."""
    trained, _, held = (counts > 0).swapaxes(0, 1)
    sizes = [
        FoldSize(train=a, validation=b, test=c, has_every_class=bool((has == held.any(0)).all()))
        for (a, b, c), has in zip(lengths, held, strict=True)
    ]
    return sizes, list(_missing_classes(trained, held, np.array(names, object)))


def _missing_classes(trained: np.ndarray, held: np.ndarray, names: np.ndarray) -> Iterator[str]:
    def listed(is_missing: np.ndarray) -> tuple[str, str]:
        folds = np.flatnonzero(is_missing.any(axis=1)).tolist()
        place = f"{'folds' if folds[1:] else 'fold'} {abridged(folds, 5)}"
        return place, abridged(names[is_missing.any(axis=0)].tolist(), 5)

    if (unlearnt := held & ~trained).any():
        yield (
            "In {}, training lacks a class that is held out ({}). Those examples are scored, and "
            "no model can be expected to get them right."
        ).format(*listed(unlearnt))
    if (absent := held.any(axis=0) & ~held).any():
        yield (
            "In {}, the held-out examples lack a class ({}). Metrics that weigh the classes are "
            "therefore computed on all the held-out answers together."
        ).format(*listed(absent))
