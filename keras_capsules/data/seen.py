"""Knowing examples again, by hashes of their inputs and of their groups."""

import hashlib
from collections.abc import Iterable

import numpy as np

from keras_capsules.data.examples import Examples, input_hashes, subset
from keras_capsules.data.texts import canonical


def copy_hashes(examples: Examples) -> np.ndarray:
    """One for each input, equal for copies, which a model cannot tell apart."""
    if examples.copies is not None:
        return examples.copies
    if examples.kind == "text":
        return _hashes(map(canonical, examples.inputs))
    return input_hashes(examples)


def hashes_of(examples: Examples) -> np.ndarray:
    """All that `is_seen` needs. They are sorted, so they do not tell which belong together."""
    groups = _group_hashes(() if examples.groups is None else set(examples.groups) - {""})
    own = [input_hashes(examples), copy_hashes(examples), np.unique(_wholes(examples))]
    return np.unique(np.concatenate([*own, groups]))


def is_seen(examples: Examples, hashes: np.ndarray, by_group: bool = True) -> np.ndarray:
    """Whether `hashes` has each input or a copy of it or, with `by_group`, its group."""
    copies = copy_hashes(examples)
    seen = np.isin(copies, hashes) | np.isin(
        copies, copies[np.isin(input_hashes(examples), hashes)]
    )
    seen |= np.isin(_wholes(examples), hashes)
    if not by_group or examples.groups is None:
        return seen
    groups = _group_hashes(examples.groups)
    # A run may have stored no groups, so an input that only one group has stands for that group.
    inputs, counts = np.unique(np.unique([copies, groups], axis=1)[0], return_counts=True)
    learnt = np.concatenate([hashes, groups[seen & np.isin(copies, inputs[counts == 1])]])
    return seen | (np.isin(groups, learnt) & (examples.groups != ""))


def without_copies(examples: Examples) -> Examples:
    """The first example of each input."""
    return subset(examples, np.sort(np.unique(copy_hashes(examples), return_index=True)[1]))


def _wholes(examples: Examples) -> np.ndarray:
    """For a window, the hash that its recording has as an input, however that is cut."""
    wholes = getattr(examples.inputs, "wholes", None)
    return copy_hashes(examples) if wholes is None else wholes


def _group_hashes(names: Iterable[str]) -> np.ndarray:
    return _hashes(f"\0group {name}" for name in names)  # No text is to pass for a group.


def _hashes(texts: Iterable[str]) -> np.ndarray:
    return np.fromiter((hashlib.sha256(text.encode()).digest() for text in texts), "S8").view("<u8")
