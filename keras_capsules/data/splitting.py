"""Holding out data, and counting what leaks between splits."""

import warnings
from dataclasses import replace

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold

from keras_capsules._errors import InputError
from keras_capsules.data.examples import Data, Examples, abridged, digests, joined, marks, subset

FOLDS = 10


def hold_out(examples: Examples, fraction: float, seed: int) -> tuple[Examples, Examples]:
    """Splits each class in the same proportion. Every class keeps a training example."""
    if examples.groups is not None:
        return _split_by_group(examples, _group_folds(examples, fraction, seed))
    rng, strata = np.random.default_rng(seed), _strata(examples)
    held = np.zeros(len(examples), bool)
    for stratum in np.unique(strata):
        members = rng.permutation(np.flatnonzero(strata == stratum))
        count = min(max(1, round(fraction * len(members))), len(members) - 1)
        held[members[:count]] = True
    if not held.any():
        raise InputError(
            "Every class has one example, so none can be held out for validation. "
            "Check the labels, or give validation data."
        )
    return _divide(examples, held)


def take_fold(examples: Examples, fold: int) -> tuple[Examples, Examples]:
    """Returns (the rest, one of ten stratified folds). The folds are the same in every run."""
    if examples.groups is not None:
        return _divide(examples, _stratified_group_folds(examples, FOLDS, 0)[fold])
    shuffled = np.random.default_rng(0).permutation(len(examples))
    by_class = shuffled[np.argsort(_strata(examples)[shuffled], kind="stable")]
    return _divide(examples, np.isin(np.arange(len(examples)), by_class[fold::FOLDS]))


def balanced_sample(examples: Examples, most: int) -> np.ndarray:
    """The row numbers of up to `most` examples, which the classes share as equally as they can."""
    shuffled = np.random.default_rng(0).permutation(len(examples))
    turns = _turns(_strata(examples)[shuffled])
    return np.sort(shuffled[np.argsort(turns, kind="stable")[:most]])


def validating_on_others(data: Data, learnt: np.ndarray) -> Data:
    """The data without validation examples whose marks are in `learnt`.

    Where the split was drawn, they change places with training examples of their class.
    """
    if data.validation is None or not np.isin(marks(data.validation), learnt).any():
        return data
    if not data._is_drawn:
        new = np.flatnonzero(~np.isin(marks(data.validation), learnt))
        return replace(data, validation=subset(data.validation, new) if len(new) else None)
    both = joined([data.validation, data.train])
    strata, new = _strata(both), np.flatnonzero(~np.isin(marks(both), learnt))
    wanted = np.bincount(strata[: len(data.validation)] + 1, minlength=strata.max() + 2)
    held = np.isin(np.arange(len(both)), new[_turns(strata[new]) < wanted[strata[new] + 1]])
    train, validation = _divide(both, held)
    return replace(data, train=train, validation=validation if held.any() else None)


def _turns(strata: np.ndarray) -> np.ndarray:
    """How many examples of its stratum come before each."""
    order = np.argsort(strata, kind="stable")
    turns = np.arange(len(strata)) - np.searchsorted(strata[order], strata[order])
    return turns[np.argsort(order)]


def _strata(examples: Examples) -> np.ndarray:
    """Each example's class. Of several labels the rarest counts, and no label is a class too."""
    if not examples.multi_label:
        return examples.labels
    rarity = examples.labels / np.maximum(1, examples.labels.sum(axis=0), dtype="float32")
    return np.where(examples.labels.any(axis=1), rarity.argmax(axis=1), -1)


def _divide(examples: Examples, held: np.ndarray) -> tuple[Examples, Examples]:
    return subset(examples, np.flatnonzero(~held)), subset(examples, np.flatnonzero(held))


def _group_folds(examples: Examples, fraction: float, seed: int) -> list[np.ndarray]:
    assert examples.groups is not None
    smaller = min(fraction, 1 - fraction)
    count = max(2, min(round(1 / smaller), len(set(examples.groups))))
    folds = _stratified_group_folds(examples, count, seed)
    return folds if fraction <= 0.5 else [~held for held in folds]


def _stratified_group_folds(examples: Examples, count: int, seed: int) -> list[np.ndarray]:
    assert examples.groups is not None
    strata, groups = _strata(examples), examples.groups
    if min(len(set(groups)), np.unique(strata, return_counts=True)[1].max()) < count:
        raise InputError(
            f"Splitting by group needs {count} groups, and a class of {count} examples, but there "
            f"are {len(set(groups))} groups. Check the group column, or give validation data."
        )
    folds = StratifiedGroupKFold(count, shuffle=True, random_state=seed).split(
        strata, strata, groups
    )
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # About small classes.
        return [np.isin(np.arange(len(strata)), held) for _, held in folds]


def _split_by_group(examples: Examples, folds: list[np.ndarray]) -> tuple[Examples, Examples]:
    strata = _strata(examples)
    for held in folds:
        lost = np.setdiff1d(strata, [-1, *strata[~held]])
        if held.any() and not len(lost):
            return _divide(examples, held)
    raise InputError(
        "No split keeps the groups whole and every class in training: it would lose "
        f"{abridged([examples.class_names[i] for i in lost])}. Check the group column."
    )


def count_duplicates(train: Examples, others: dict[str, Examples]) -> dict[str, int]:
    """How many inputs of each other split are in the training data too. Warns of any."""
    seen, counts = set(digests(train)), {}
    for role, other in others.items():
        counts[role] = sum(digest in seen for digest in digests(other))
        if counts[role]:
            warnings.warn(
                f"{counts[role]:,} of {len(other):,} {role} examples are in the training data "
                "too, which flatters their score.",
                stacklevel=3,
            )
        if train.groups is None or other.groups is None:
            continue
        if shared := sorted(set(train.groups) & set(other.groups)):
            warnings.warn(
                f"{len(shared):,} groups are in both the training and the {role} data: "
                f"{abridged(shared, 3)}.",
                stacklevel=3,
            )
    return counts
