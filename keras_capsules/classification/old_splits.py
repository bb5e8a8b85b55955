"""The migration of runs up to format 6, which did not store the rows that they held out.

Their splits are drawn again as their release drew them. The tests pin what each release gave, so a
function of `splitting.py` that is used here must be copied here before it changes.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from keras_capsules._errors import InputError
from keras_capsules.data import splitting
from keras_capsules.data.examples import Examples, fingerprint, input_hashes
from keras_capsules.data.loaded import Data, Rows, divided, rows_of
from keras_capsules.data.splitting import Parts, draw_rows, parted, validating_on_others


def old_rows(pool: Data, inherited: np.ndarray, wanted: str) -> Rows | None:
    """Those whose fingerprint is `wanted`. A record does not say which release drew them."""
    for split in (as_in_0_2_0, as_in_0_1_0):
        with suppress(InputError):
            data = split(pool, inherited)
            if fingerprint(data.train, data.validation) == wanted:
                return rows_of(data)
    return None


def as_in_0_2_0(pool: Data, inherited: np.ndarray) -> Data:
    """It held out one of several equal folds of the groups."""

    def hold_out(examples: Examples, fraction: float, seed: int) -> Parts:
        if examples.groups is None:
            return splitting.hold_out(examples, fraction, seed)
        held = _one_fold(examples, splitting.blocks_of(examples), fraction, seed)
        return splitting.apart(examples, held)

    return validating_on_others(divided(pool, draw_rows(pool, hold_out)), inherited)


def as_in_0_1_0(pool: Data, inherited: np.ndarray) -> Data:
    """It also knew no copies, and moved no group into the validation data."""
    has_groups = pool.train.groups is not None

    def hold_out(examples: Examples, fraction: float, seed: int) -> Parts:
        choose = _one_fold if has_groups else splitting.held_by_class
        return parted(choose(examples, _groups_or_rows(examples), fraction, seed))

    def take_fold(examples: Examples, fold: int) -> Parts:
        return parted(splitting.in_fold(examples, _groups_or_rows(examples), fold))

    def is_seen(examples: Examples, hashes: np.ndarray) -> np.ndarray:
        return np.isin(input_hashes(examples), hashes)

    data = divided(pool, draw_rows(pool, hold_out, take_fold))
    data = replace(data, _is_drawn=data._is_drawn and not has_groups)
    return validating_on_others(data, inherited, is_seen, _groups_or_rows)


def _groups_or_rows(examples: Examples) -> np.ndarray:
    if examples.groups is None:
        return np.arange(len(examples))
    return np.unique(examples.groups, return_inverse=True)[1]


def _one_fold(examples: Examples, blocks: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    strata = splitting.strata_of(examples)
    count = max(2, min(round(1 / min(fraction, 1 - fraction)), int(blocks.max()) + 1))
    folds = splitting.group_folds(examples, blocks, count, seed)
    folds = folds if fraction <= 0.5 else [~held for held in folds]
    if not np.array_equal(blocks, _groups_or_rows(examples)):  # Linked groups are uneven.
        folds.sort(key=lambda held: abs(held.mean() - fraction))
    for held in folds:
        if held.any() and not len(np.setdiff1d(strata, [-1, *strata[~held]])):
            return held
    raise InputError("No fold keeps every class in training.")
