"""Choosing the rows to hold out."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.model_selection import StratifiedGroupKFold

from keras_capsules._console import say
from keras_capsules._errors import InputError
from keras_capsules.data.examples import Examples, joined, subset
from keras_capsules.data.loaded import Data, Rows, rows_of, taken
from keras_capsules.data.seen import copy_hashes, is_seen
from keras_capsules.data.windows import Windows, by_recording

FOLDS, USUAL_SPLIT = 10, 0.2
_MIXED = -2
# Few groups are shuffled many times, since their order matters more.
_SHUFFLES_TIMES_GROUPS = 2000
# The numbers of the rows that are left to train on, and of those that are held out.
Parts = tuple[np.ndarray, np.ndarray]


def hold_out(examples: Examples, fraction: float, seed: int) -> Parts:
    """About `fraction` of each class. Every class keeps a training example."""
    if isinstance(examples.inputs, Windows):
        recordings, owners = by_recording(examples)
        kept, held = hold_out(recordings, fraction, seed)
        return np.flatnonzero(np.isin(owners, kept)), np.flatnonzero(np.isin(owners, held))
    blocks = blocks_of(examples)
    if examples.groups is not None:
        return apart(examples, _held_groups(examples, blocks, fraction, seed))
    for kept_together in (blocks, np.arange(len(examples))):  # Each class may repeat one input.
        if (held := held_by_class(examples, kept_together, fraction, seed)).any():
            return parted(held)
    raise InputError(
        "Every class has one example, so none can be held out for validation. "
        "Check the labels, or give validation data."
    )


def take_fold(examples: Examples, fold: int) -> Parts:
    held = in_fold(examples, blocks_of(examples), fold)
    return parted(held) if examples.groups is None else apart(examples, held)


def split_arguments(arguments: Mapping[str, Any]) -> tuple[int | None, float, int]:
    """The `fold`, `validation_split` and `seed` among the arguments of `load`."""
    given = {"fold": None, "validation_split": USUAL_SPLIT, "seed": 0, **arguments}
    return given["fold"], given["validation_split"], given["seed"]


def draw_rows(
    pool: Data,
    hold_out: Callable[[Examples, float, int], Parts] = hold_out,
    take_fold: Callable[[Examples, int], Parts] = take_fold,
) -> Rows:
    """The split that the pool's arguments ask for."""
    fold, fraction, seed = split_arguments(pool.arguments)
    train, validation, test = rows_of(pool)
    if fold is not None:
        train, test = take_fold(pool.train, fold)
    if pool.validation is None and fraction:
        train, validation = (train[x] for x in hold_out(taken(pool.train, train), fraction, seed))
    return Rows(train, validation, test)


def balanced_sample(examples: Examples, most: int) -> np.ndarray:
    """The row numbers of up to `most` examples, which the classes share as equally as they can."""
    shuffled = np.random.default_rng(0).permutation(len(examples))
    turns = _turns(strata_of(examples)[shuffled])
    return np.sort(shuffled[np.argsort(turns, kind="stable")[:most]])


def blocks_of(examples: Examples) -> np.ndarray:
    """Numbers the sets of rows that stay together: copies of an input, and groups."""
    count = len(examples)
    if examples.groups is None:
        _, firsts, copies = np.unique(copy_hashes(examples), True, True)
        return np.argsort(np.argsort(firsts))[copies]
    groups = np.unique(examples.groups, return_inverse=True)[1]
    copies = count + np.unique(copy_hashes(examples), return_inverse=True)[1]
    groups = np.where(examples.groups == "", copies, groups)
    links = sparse.coo_array((np.ones(count), (groups, copies)), (2 * count, 2 * count))
    linked = sparse.csgraph.connected_components(links, directed=False)[1][groups]
    # An input that most groups have, such as "ok", would leave nothing to split.
    is_lump = 2 * np.bincount(linked).max() > count
    return np.unique(groups if is_lump else linked, return_inverse=True)[1]


def validating_on_others(
    data: Data,
    hashes: np.ndarray,
    is_seen: Callable[[Examples, np.ndarray], np.ndarray] = is_seen,
    blocks_of: Callable[[Examples], np.ndarray] = blocks_of,
) -> Data:
    """The data without validation examples that `is_seen` finds in `hashes`.

    Where the split was drawn, they change places with training examples of their class.
    """
    if data.validation is None or not len(hashes):
        return data
    both, count, rows = joined([data.validation, data.train]), len(data.validation), rows_of(data)
    if not (seen := is_seen(both, hashes))[:count].any():
        return data
    if not data._is_drawn:
        new = np.flatnonzero(~seen[:count])
        rows = rows._replace(validation=rows.validation[new])
        return replace(data, validation=subset(data.validation, new) or None, _rows=rows)
    blocks = blocks_of(both)
    strata, sizes = _block_strata(both, blocks), np.bincount(blocks)
    # Those that validate now come first. A new group may hold a common input, which is left out.
    new = np.array([*dict.fromkeys(blocks[~seen])], int)
    chosen = []
    for stratum, wanted in zip(*np.unique(strata[blocks[:count]], return_counts=True), strict=True):
        chosen += _draw(new[strata[new] == stratum], sizes, wanted)
    if not chosen and both.groups is not None:
        chosen = _draw(new, sizes, count)
    held, numbers = _held(both, blocks, chosen), np.concatenate([rows.validation, rows.train])
    kept, new = np.flatnonzero(~held), np.flatnonzero(held & ~seen)
    rows = Rows(numbers[kept], numbers[new], rows.test)
    return replace(data, train=subset(both, kept), validation=subset(both, new) or None, _rows=rows)


def held_by_class(examples: Examples, blocks: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """Whether each row is held out. A class gives at least one block, and keeps one."""
    strata, sizes = _block_strata(examples, blocks), np.bincount(blocks)
    rng, chosen = np.random.default_rng(seed), []
    for stratum in np.unique(strata):
        members = rng.permutation(np.flatnonzero(strata == stratum))
        chosen += _draw(members[:-1], sizes, max(1, round(fraction * int(sizes[members].sum()))))
    return _held(examples, blocks, chosen)


def _held_groups(examples: Examples, blocks: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """Whole groups, whose rows are as near to `fraction` of all as every class allows.

    Training keeps each class. A class that validation lacks counts as rows missed.
    """
    rng, sizes, strata = np.random.default_rng(seed), np.bincount(blocks), strata_of(examples)
    _, kinds = np.unique(_block_strata(examples, blocks), return_inverse=True)
    # How many rows of each class each group has, where it has any.
    pairs = np.stack([blocks, strata])[:, strata >= 0]
    (groups, labels), counts = np.unique(pairs, axis=1, return_counts=True)
    _, labels = np.unique(labels, return_inverse=True)
    wanted, shares = fraction * len(examples), fraction * np.bincount(labels, counts)

    def candidate() -> list[int]:
        # In this order, the first groups have the classes in the same proportions as all do.
        order = rng.permutation(len(sizes))
        progress = (_turns(kinds[order]) + 0.5) / np.bincount(kinds)[kinds[order]]
        order = order[np.argsort(progress, kind="stable")]
        # Each class's last group stays in training, and its first is held out if there is room.
        in_order = np.argsort(np.argsort(order)[groups], kind="stable")
        first, last = (groups[x[np.unique(labels[x], True)[1]]] for x in (in_order, in_order[::-1]))
        free = order[~np.isin(order, last)]
        chosen = _draw(free[np.isin(free, first)], sizes, wanted, at_least=0)
        free = free[~np.isin(free, chosen)]
        rest = _nearest_sum(sizes[free], wanted - sizes[chosen].sum(), least=int(not chosen))
        return [*chosen, *free[rest]]

    def error(chosen: list[int]) -> tuple[float, float]:
        found = np.bincount(labels, counts * np.isin(groups, chosen))
        missed = abs(sizes[chosen].sum() - wanted) + shares[found == 0].sum()
        return round(missed, 6), round(np.abs(found - shares).sum(), 6)

    candidates = (candidate() for _ in range(1 + _SHUFFLES_TIMES_GROUPS // len(sizes)))
    if not (best := min(filter(None, candidates), key=error, default=None)):
        raise InputError(
            f"No split of {len(sizes):,} groups keeps them whole and every class in training. "
            "Check the group column, or give validation data."
        )
    return np.isin(blocks, best)


def _nearest_sum(sizes: np.ndarray, wanted: float, least: int) -> list[int]:
    """The positions of the earliest sizes whose sum is nearest to `wanted`, from `least` up."""
    # Whether some of the sizes add up to each number, and the last that this needs.
    is_sum, last = np.arange(sizes.sum() + 1) == 0, np.zeros(sizes.sum() + 1, int)
    goal = min(max(round(wanted), least), len(is_sum) - 1)
    for position, size in enumerate(sizes.tolist()):
        if is_sum[goal]:
            break
        new = size + np.flatnonzero(is_sum[:-size] > is_sum[size:])
        is_sum[new], last[new] = True, position
    sums, found = least + np.flatnonzero(is_sum[least:]), []
    left = sums[np.abs(sums - wanted).argmin()] if len(sums) else 0
    while left:
        found.append(last[left])
        left -= sizes[found[-1]]
    return found


def in_fold(examples: Examples, blocks: np.ndarray, fold: int) -> np.ndarray:
    """Whether each row is in this one of ten folds."""
    if examples.groups is None and fold > blocks.max():
        raise InputError(
            f"Only {blocks.max() + 1} inputs differ, so fold {fold} is empty. Add data."
        )
    return stratified_folds(examples, blocks, FOLDS)[fold]


def stratified_folds(examples: Examples, blocks: np.ndarray, count: int) -> list[np.ndarray]:
    """For each fold, whether each row is in it. They are the same in every run."""
    if examples.groups is not None:
        return group_folds(examples, blocks, count, 0)
    strata = _block_strata(examples, blocks)
    shuffled = np.random.default_rng(0).permutation(len(strata))
    by_class = shuffled[np.argsort(strata[shuffled], kind="stable")]
    return [np.isin(blocks, by_class[fold::count]) for fold in range(count)]


def group_folds(examples: Examples, blocks: np.ndarray, count: int, seed: int) -> list[np.ndarray]:
    strata, groups = strata_of(examples), blocks.max() + 1
    if min(groups, np.unique(strata, return_counts=True)[1].max()) < count:
        raise InputError(
            f"Splitting by group needs {count} groups, and a class of {count} examples, but there "
            f"are {groups} groups. Check what the groups are, or hold out data of your own."
        )
    splitter = StratifiedGroupKFold(count, shuffle=True, random_state=seed)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # About small classes.
        folds = splitter.split(strata, strata, blocks)
        return [np.isin(np.arange(len(strata)), held) for _, held in folds]


def parted(held: np.ndarray) -> Parts:
    return np.flatnonzero(~held), np.flatnonzero(held)


def apart(examples: Examples, held: np.ndarray) -> Parts:
    """As `parted`, without the held rows that are copies of the others, unless all are."""
    copies = copy_hashes(examples)
    kept = held & ~np.isin(copies, copies[~held])
    if not 0 < kept.sum() < held.sum():
        return parted(held)
    say(f"Left out {(held & ~kept).sum():,} held-out rows, whose inputs training has too.")
    return np.flatnonzero(~held), np.flatnonzero(kept)


def strata_of(examples: Examples) -> np.ndarray:
    """Each example's class. Of several labels the rarest counts, and no label is a class too."""
    if not examples.multi_label:
        return examples.labels
    rarity = examples.labels / np.maximum(1, examples.labels.sum(axis=0), dtype="float32")
    return np.where(examples.labels.any(axis=1), rarity.argmax(axis=1), -1)


def _block_strata(examples: Examples, blocks: np.ndarray) -> np.ndarray:
    """Each block's class. Those of several classes are a stratum of their own."""
    strata, found = strata_of(examples), np.zeros(blocks.max() + 1, int)
    found[blocks] = strata
    found[blocks[found[blocks] != strata]] = _MIXED
    return found


def _draw(blocks: np.ndarray, sizes: np.ndarray, wanted: float, at_least: int = 1) -> list[int]:
    """Takes each block in turn that brings the rows nearer to `wanted`."""
    chosen = []
    for block, size in zip(blocks.tolist(), sizes[blocks].tolist(), strict=True):
        if size < 2 * wanted:
            chosen.append(block)
            wanted -= size
    return chosen or blocks[:at_least].tolist()


def _held(examples: Examples, blocks: np.ndarray, chosen: list[int]) -> np.ndarray:
    """The rows of the chosen blocks, but not of those without which training would lack a class."""
    strata, held = strata_of(examples), np.isin(blocks, chosen)
    return held & ~np.isin(blocks, blocks[~np.isin(strata, strata[~held])])


def _turns(strata: np.ndarray) -> np.ndarray:
    """How many examples of its stratum come before each."""
    order = np.argsort(strata, kind="stable")
    turns = np.arange(len(strata)) - np.searchsorted(strata[order], strata[order])
    return turns[np.argsort(order)]
