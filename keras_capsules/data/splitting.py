"""Holding out data, and counting what leaks between splits."""

import warnings
from dataclasses import replace

import numpy as np
from scipy import sparse
from sklearn.model_selection import StratifiedGroupKFold

from keras_capsules._console import say
from keras_capsules._errors import InputError
from keras_capsules.data.examples import Examples, abridged, input_hashes, joined, subset
from keras_capsules.data.loaded import Data
from keras_capsules.data.seen import copy_hashes, is_seen

FOLDS = 10
_MIXED = -2


def hold_out(
    examples: Examples, fraction: float, seed: int, by_row: bool = False
) -> tuple[Examples, Examples]:
    """Splits each class in the same proportion. Every class keeps a training example."""
    if examples.groups is not None:
        return _apart(examples, _held_groups(examples, fraction, seed, by_row), by_row)
    rng, blocks = np.random.default_rng(seed), _blocks(examples, by_row)
    strata, sizes = _block_strata(examples, blocks), np.bincount(blocks)
    chosen = []
    for stratum in np.unique(strata):
        members = rng.permutation(np.flatnonzero(strata == stratum))
        chosen += _draw(members[:-1], sizes, max(1, round(fraction * int(sizes[members].sum()))))
    if (held := _held(examples, blocks, chosen)).any():
        return _divide(examples, held)
    if by_row:
        raise InputError(
            "Every class has one example, so none can be held out for validation. "
            "Check the labels, or give validation data."
        )
    return hold_out(examples, fraction, seed, by_row=True)  # Each class repeats a single input.


def take_fold(examples: Examples, fold: int, by_row: bool = False) -> tuple[Examples, Examples]:
    """Returns (the rest, one of ten stratified folds). The folds are the same in every run."""
    blocks = _blocks(examples, by_row)
    if examples.groups is not None:
        return _apart(examples, _group_folds(examples, blocks, FOLDS, 0)[fold], by_row)
    strata = _block_strata(examples, blocks)
    if fold >= len(strata):
        raise InputError(f"Only {len(strata)} inputs differ, so fold {fold} is empty. Add data.")
    shuffled = np.random.default_rng(0).permutation(len(strata))
    by_class = shuffled[np.argsort(strata[shuffled], kind="stable")]
    return _divide(examples, np.isin(blocks, by_class[fold::FOLDS]))


def balanced_sample(examples: Examples, most: int) -> np.ndarray:
    """The row numbers of up to `most` examples, which the classes share as equally as they can."""
    shuffled = np.random.default_rng(0).permutation(len(examples))
    turns = _turns(_strata(examples)[shuffled])
    return np.sort(shuffled[np.argsort(turns, kind="stable")[:most]])


def validating_on_others(data: Data, hashes: np.ndarray) -> Data:
    """The data without validation examples that `is_seen` finds in `hashes`.

    Where the split was drawn, they change places with training examples of their class.
    """
    if data.validation is None:
        return data
    both, count = joined([data.validation, data.train]), len(data.validation)
    seen = np.isin(input_hashes(both), hashes) if data._by_row else is_seen(both, hashes)
    if not seen[:count].any():
        return data
    if not data._is_drawn:
        new = np.flatnonzero(~seen[:count])
        return replace(data, validation=subset(data.validation, new) if len(new) else None)
    blocks = _blocks(both, data._by_row)
    strata, sizes = _block_strata(both, blocks), np.bincount(blocks)
    # Those that validate now come first. A new group may hold a common input, which is left out.
    new = np.array([*dict.fromkeys(blocks[~seen])], int)
    chosen = []
    for stratum, wanted in zip(*np.unique(strata[blocks[:count]], return_counts=True), strict=True):
        chosen += _draw(new[strata[new] == stratum], sizes, wanted)
    held = _held(
        both, blocks, chosen if chosen or both.groups is None else _draw(new, sizes, count)
    )
    train, validation = (subset(both, np.flatnonzero(rows)) for rows in (~held, held & ~seen))
    return replace(data, train=train, validation=validation or None)


def _blocks(examples: Examples, by_row: bool) -> np.ndarray:
    """Numbers the sets of rows that stay together: copies of an input, and groups."""
    count = len(examples)
    if examples.groups is None:
        if by_row:
            return np.arange(count)
        _, firsts, copies = np.unique(copy_hashes(examples), True, True)
        return np.argsort(np.argsort(firsts))[copies]
    groups = np.unique(examples.groups, return_inverse=True)[1]
    if by_row:
        return groups
    copies = count + np.unique(copy_hashes(examples), return_inverse=True)[1]
    groups = np.where(examples.groups == "", copies, groups)
    links = sparse.coo_array((np.ones(count), (groups, copies)), (2 * count, 2 * count))
    linked = sparse.csgraph.connected_components(links, directed=False)[1][groups]
    # An input that most groups have, such as "ok", would leave nothing to split.
    is_lump = 2 * np.bincount(linked).max() > count
    return np.unique(groups if is_lump else linked, return_inverse=True)[1]


def _block_strata(examples: Examples, blocks: np.ndarray) -> np.ndarray:
    """Each block's class. Those of several classes are a stratum of their own."""
    strata, found = _strata(examples), np.zeros(blocks.max() + 1, int)
    found[blocks] = strata
    found[blocks[found[blocks] != strata]] = _MIXED
    return found


def _draw(blocks: np.ndarray, sizes: np.ndarray, wanted: int) -> list[int]:
    """Takes each block in turn that brings the rows nearer to `wanted`, and at least one."""
    chosen = []
    for block, size in zip(blocks.tolist(), sizes[blocks].tolist(), strict=True):
        if size < 2 * wanted:
            chosen.append(block)
            wanted -= size
    return chosen or blocks[:1].tolist()


def _held(examples: Examples, blocks: np.ndarray, chosen: list[int]) -> np.ndarray:
    """The rows of the chosen blocks, but not of those without which training would lack a class."""
    strata, held = _strata(examples), np.isin(blocks, chosen)
    return held & ~np.isin(blocks, blocks[~np.isin(strata, strata[~held])])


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


def _apart(examples: Examples, held: np.ndarray, by_row: bool) -> tuple[Examples, Examples]:
    """Divides groups, and leaves out the held rows that are copies of the others."""
    copies = copy_hashes(examples)
    kept = held & ~np.isin(copies, copies[~held])
    if by_row or not 0 < kept.sum() < held.sum():
        return _divide(examples, held)
    say(f"Left out {(held & ~kept).sum():,} held-out rows, whose inputs training has too.")
    return subset(examples, np.flatnonzero(~held)), subset(examples, np.flatnonzero(kept))


def _group_folds(examples: Examples, blocks: np.ndarray, count: int, seed: int) -> list[np.ndarray]:
    strata, groups = _strata(examples), blocks.max() + 1
    if min(groups, np.unique(strata, return_counts=True)[1].max()) < count:
        raise InputError(
            f"Splitting by group needs {count} groups, and a class of {count} examples, but there "
            f"are {groups} groups. Check the group column, or give validation data."
        )
    folds = StratifiedGroupKFold(count, shuffle=True, random_state=seed).split(
        strata, strata, blocks
    )
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # About small classes.
        return [np.isin(np.arange(len(strata)), held) for _, held in folds]


def _held_groups(examples: Examples, fraction: float, seed: int, by_row: bool) -> np.ndarray:
    strata, blocks = _strata(examples), _blocks(examples, by_row)
    count = max(2, min(round(1 / min(fraction, 1 - fraction)), int(blocks.max()) + 1))
    folds = [f if fraction <= 0.5 else ~f for f in _group_folds(examples, blocks, count, seed)]
    if not np.array_equal(blocks, _blocks(examples, by_row=True)):  # Linked groups are uneven.
        folds.sort(key=lambda held: abs(held.mean() - fraction))
    for held in folds:
        lost = np.setdiff1d(strata, [-1, *strata[~held]])
        if held.any() and not len(lost):
            return held
    raise InputError(
        "No split keeps the groups whole and every class in training: it would lose "
        f"{abridged([examples.class_names[i] for i in lost])}. Check the group column."
    )


def count_duplicates(train: Examples, others: dict[str, Examples]) -> dict[str, int]:
    """How many inputs of each other split are in the training data too. Warns of any."""
    seen, counts = copy_hashes(train) if others else (), {}
    for role, other in others.items():
        counts[role] = int(np.isin(copy_hashes(other), seen).sum())
        if counts[role]:
            warnings.warn(
                f"{counts[role]:,} of {len(other):,} {role} examples are in the training data "
                "too, which flatters their score.",
                stacklevel=4,
            )
        if train.groups is None or other.groups is None:
            continue
        if shared := sorted(set(train.groups) & set(other.groups) - {""}):
            warnings.warn(
                f"{len(shared):,} groups are in both the training and the {role} data: "
                f"{abridged(shared, 3)}.",
                stacklevel=4,
            )
    return counts
