"""From the argument `folds` to the rows that each fold trains on and holds out."""

import warnings
from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np

from keras_capsules._errors import InputError, check_integer
from keras_capsules.data.examples import Examples, abridged
from keras_capsules.data.splitting import Parts, blocks_of, parted, strata_of, stratified_folds

_NO_GROUPS = "--no-groups (`group_column=False`)"


def split(pool: Examples, folds: Any, numbers: np.ndarray) -> tuple[list[Parts], str]:
    """Each fold's rows, and the method's name. `numbers` are the rows' own, in the source."""
    if isinstance(folds, Integral):
        method = f"by stratified {folds}-fold cross-validation"
        method += "" if pool.groups is None else " over whole groups"
        return _counted(pool, check_integer("folds", folds, 2)), method
    if isinstance(folds, str) and folds == "groups":
        parts = _by_group(pool)
        return parts, f"by leaving out each of the {len(parts):,} groups in turn"
    if isinstance(folds, str | type) or not (
        hasattr(folds, "split") or isinstance(folds, Iterable)
    ):
        raise InputError(
            '`folds` must be a number, "groups", a scikit-learn splitter such as `KFold(5)`, or '
            f"pairs of training and held-out rows. Received: {folds=}"
        )
    parts = _users(pool, folds, numbers)
    maker = type(folds).__name__ if hasattr(folds, "split") else "the user"
    return parts, f"on the {len(parts):,} {'folds' if parts[1:] else 'fold'} that {maker} made"


def _counted(pool: Examples, count: int) -> list[Parts]:
    blocks = blocks_of(pool)
    if (most := blocks.max() + 1) < count:
        units = "different examples" if pool.groups is None else "groups"
        remedy = "" if pool.groups is None else ', or pass --folds groups (`folds="groups"`)'
        raise InputError(
            f"{count} folds need as many {units}, but the training and validation data have "
            f"{most}. Ask for fewer folds{remedy}."
        )
    if pool.groups is not None and most == count:
        return [parted(blocks == block) for block in range(count)]
    held = stratified_folds(pool, blocks, count)
    if not all(rows.any() for rows in held):
        raise InputError(
            f"The {most} groups are too unequal to fill {count} folds. Ask for fewer, or pass "
            '--folds groups (`folds="groups"`).'
        )
    return list(map(parted, held))


def _by_group(pool: Examples) -> list[Parts]:
    """A row that has no group is always trained on."""
    if len(names := sorted(set(() if pool.groups is None else pool.groups) - {""})) < 2:
        raise InputError(
            f"Leaving out each group needs two or more, but the data has {len(names)}. Name their "
            "column with --group-column (`group_column=`), or load `(inputs, labels, groups)`."
        )
    return [parted(pool.groups == name) for name in names]


def _positions(rows: Any, numbers: np.ndarray) -> np.ndarray:
    rows = np.flatnonzero(rows) if np.asarray(rows).dtype == bool else np.asarray(rows)
    if len(others := np.setdiff1d(rows, numbers)):
        raise ValueError(f"row {others[0]} is not among them.")
    return np.searchsorted(numbers, rows)


def _users(pool: Examples, folds: Any, numbers: np.ndarray) -> list[Parts]:
    count, strata = len(pool), strata_of(pool)
    try:
        if hasattr(folds, "split"):
            with warnings.catch_warnings(action="ignore"):  # That it makes no use of the groups.
                pairs = folds.split(np.zeros((count, 1)), strata, pool.groups)
                folds = [(numbers[a], numbers[b]) for a, b in pairs]
        parts = [(_positions(a, numbers), _positions(b, numbers)) for a, b in folds]
    except (ValueError, IndexError, TypeError) as error:
        raise InputError(
            f"`folds` cannot divide the {count:,} training and validation examples: {error}"
        ) from None
    if not parts or not all(len(rows) for part in parts for rows in part):
        raise InputError("Each of `folds` needs rows to train on and rows to hold out. Check them.")
    for number, (train, test) in enumerate(parts):
        if len(shared := np.intersect1d(train, test)):
            raise InputError(
                f"Fold {number} has the rows {abridged(numbers[shared].tolist(), 3)} on both "
                "sides. Use a splitter that holds out only rows that it does not train on."
            )
        sides = [set(() if pool.groups is None else pool.groups[x].tolist()) for x in (train, test)]
        if names := sorted(sides[0] & sides[1] - {""}):
            other_way = "" if pool.schema.window else f", or load the data with {_NO_GROUPS}"
            raise InputError(
                f"Fold {number} has the groups {abridged(names, 3)} on both sides. Use a splitter "
                f"such as GroupKFold{other_way}."
            )
    return parts
