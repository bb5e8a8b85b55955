"""Which of a file's arrays are the inputs and the labels of which split."""

import re
import warnings
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from keras_capsules._errors import InputError
from keras_capsules.data.examples import Examples, Splits, abridged
from keras_capsules.data.labels import Unlabelled
from keras_capsules.data.options import ReadOptions
from keras_capsules.data.readers.array_files import Arrays
from keras_capsules.data.readers.memory import read_pair
from keras_capsules.data.split_names import SPLIT_WORDS, read_splits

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


def read_arrays(arrays: Arrays, options: ReadOptions) -> Splits:
    file, names = arrays.file, _assign(arrays.names)
    if "train" in names:
        names.pop("all", None)
    elif len(names) == 1 and ("all" in names or options.schema):
        names = {"train": names.popitem()[1]}
    else:
        raise InputError(
            f"{file} holds {abridged(arrays.names)}. Name the arrays x_train and y_train, and "
            "optionally x_test and y_test, as in `np.savez(file, x_train=..., y_train=...)`."
        )
    used = {name for pair in names.values() for name in pair.values()}
    if unused := [name for name in arrays.names if name not in used]:
        warnings.warn(f"{file}: the array {abridged(unused)} is not used.", stacklevel=2)
    readers = {role: partial(_read_split, arrays, pair) for role, pair in names.items()}
    return read_splits(readers, options, f"The test data of {file}")


def inputs_in(arrays: Arrays) -> np.ndarray:
    """The inputs to answer: the only array, those of the test split, or those of no split."""
    found = {role: pair["x"] for role, pair in _assign(arrays.names).items() if "x" in pair}
    names = arrays.names if len(arrays.names) == 1 else [found["test"]] if "test" in found else []
    if len(names := names or list(found.values())) != 1:
        raise InputError(f"{arrays.file} must hold one array of inputs, or one named x_test.")
    return arrays[names[0]]


def _assign(names: Iterable[str]) -> dict[str, dict[str, str]]:
    """For each role, the names of its `x` and its `y`."""
    plain = {re.sub(r"[ /_-]|set(?![a-z])", "", name): name for name in names}
    roles: dict[str, dict[str, str]] = {}
    for known, (role, part) in _NAMES.items():
        if known in plain:
            roles.setdefault(role, {}).setdefault(part, plain[known])
    return roles


def _read_split(arrays: Arrays, names: dict[str, str], options: ReadOptions) -> Examples:
    file = arrays.file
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
