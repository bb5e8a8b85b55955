"""NumPy's `.npz` files: which arrays are the inputs and the labels of which split."""

import re
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from keras_capsules._errors import InputError
from keras_capsules.data.examples import Examples, Splits, abridged
from keras_capsules.data.labels import Unlabelled
from keras_capsules.data.options import ReadOptions
from keras_capsules.data.readers.memory import read_arrays, read_pair
from keras_capsules.data.readers.splits import SPLIT_WORDS, read_splits

_PARTS = {
    **dict.fromkeys(
        ("x", "images", "image", "signals", "texts", "inputs", "features", "data"), "x"
    ),
    **dict.fromkeys(("y", "labels", "label", "targets", "target"), "y"),
}
# The role and the part of each name, without its underscores. The first of a kind is preferred.
_NAMES = {
    name: (role, part)
    for word, part in _PARTS.items()
    for split, role in {**SPLIT_WORDS, "": "all"}.items()
    for name in (word + split, split + word)
}


def read_npz(file: Path, options: ReadOptions) -> Splits:
    arrays = read_arrays(file)
    names = _assign(arrays)
    if "train" in names:
        names.pop("all", None)
    elif len(names) == 1 and ("all" in names or options.like is not None):
        names = {"train": names.popitem()[1]}
    else:
        raise InputError(
            f"{file} holds {abridged(list(arrays))}. Save it with `np.savez(file, x_train=..., "
            "y_train=...)`, and optionally x_test and y_test."
        )
    used = {name for pair in names.values() for name in pair.values()}
    if unused := [name for name in arrays if name not in used]:
        warnings.warn(f"{file}: the array {abridged(unused)} is not used.", stacklevel=2)
    readers = {role: partial(_read_split, file, arrays, pair) for role, pair in names.items()}
    return read_splits(readers, options, f"The test data of {file}")


def read_inputs(file: Path) -> np.ndarray:
    """The inputs to answer: the only array, those of the test split, or those of no split."""
    arrays = read_arrays(file)
    found = {role: pair["x"] for role, pair in _assign(arrays).items() if "x" in pair}
    names = list(arrays) if len(arrays) == 1 else [found["test"]] if "test" in found else []
    if len(names := names or list(found.values())) != 1:
        raise InputError(f"{file} must hold one array of inputs, or one named x_test.")
    return arrays[names[0]]


def _assign(names: Iterable[str]) -> dict[str, dict[str, str]]:
    """For each role, the names of its `x` and its `y`."""
    plain = {re.sub(r"[ _-]", "", name): name for name in names}
    roles: dict[str, dict[str, str]] = {}
    for known, (role, part) in _NAMES.items():
        if known in plain:
            roles.setdefault(role, {}).setdefault(part, plain[known])
    return roles


def _read_split(
    file: Path, arrays: Mapping[str, np.ndarray], names: dict[str, str], options: ReadOptions
) -> Examples:
    if "y" not in names:
        raise Unlabelled(f"{file} has {names['x']} but no labels for it. Save both.")
    if "x" not in names:
        raise InputError(f"{file} has {names['y']} but no inputs for it. Save both, or neither.")
    origin, pair = f"{names['x']} and {names['y']} of {file}", [arrays[names[p]] for p in "xy"]
    if "image" in names["x"]:
        options = replace(options, kind=options.kind or "image")
    try:
        return replace(read_pair(pair, options, file), origin=origin)
    except InputError as error:
        raise type(error)(f"{origin}: {error}") from None
