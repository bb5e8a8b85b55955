"""Labels as users give them, to class indices or multi-hot rows."""

import re
import unicodedata
import warnings
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from functools import cache
from itertools import chain
from typing import Any

import numpy as np

from keras_capsules._console import say
from keras_capsules._errors import InputError
from keras_capsules.data.options import OTHER_TASK

MAX_CLASSES = 2000
# How missing and masked values print. As strings, these are labels like any other.
_MISSING = ("None", "nan", "<NA>", "NaT", "--")
# Without leading zeros, so that the code `007` is not the number 7.
_NUMBER = re.compile(r"[-+]?(0|[1-9][0-9]{0,14})(\.[0-9]{0,30}([eE][-+]?[0-9]{1,2})?)?")
_MOST_PAIRS_NAMED = 5
INDICATORS = {"0": 0, "1": 1, "0.0": 0, "1.0": 1, "false": 0, "true": 1}
Place = Callable[[Any], str]


class Unlabelled(InputError):
    """No example has a usable label, as in the test split of a competition."""


def example_number(row: int) -> str:
    return f"Example {row + 1}"


def encode_labels(
    labels: Any, class_names: Sequence[str] | None, place: Place = example_number
) -> tuple[np.ndarray, list[str]]:
    """Reads names, whole numbers, rows of 0 and 1, or lists of names. `place` names a row."""
    names = None if class_names is None else check_class_names(class_names)
    # As an array of strings, each label would take the room of the longest.
    is_named = isinstance(labels, list | tuple) and any(isinstance(x, str) for x in labels)
    try:
        array = np.asarray(labels, object if is_named else None)
    except ValueError:  # Lists of unequal length.
        return encode_label_lists(labels, names, place)
    if not array.ndim or not len(array) or array.ndim > 2:
        raise InputError(
            "There must be one label, or one row of labels, for each example. "
            f"Received: shape={array.shape}"
        )
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    elif array.ndim == 2 and array.dtype.kind in "buif":
        return _encode_indicators(array, names, place)
    elif array.dtype.kind in "USO":
        # NumPy would turn a NaN among strings into the name "nan".
        array = np.asarray(labels, object)
        if any(issubclass(x, list | tuple | set | np.ndarray) for x in set(map(type, array))):
            return encode_label_lists(array, names, place)
    if array.dtype.kind in "uif":
        return _encode_numbers(array, names, place)
    return _encode_names(_texts(array.tolist(), place), names, place)


def encode_label_lists(
    lists: Any, names: list[str] | None, place: Place
) -> tuple[np.ndarray, list[str]]:
    lists = [list(x) if np.ndim(x) or isinstance(x, set) else [x] for x in lists]
    counts = list(map(len, lists))
    rows = np.repeat(np.arange(len(lists)), counts)
    texts = _texts(chain(*lists), place_of_label := lambda index: place(rows[index]))
    flag = {text: INDICATORS.get(identity(text).lower()) for text in set(texts)}
    if min(counts) == max(counts) > 1 and None not in flag.values():
        flags = np.array([flag[text] for text in texts]).reshape(len(lists), -1)
        return _encode_indicators(flags, names, place)
    indices, names = _encode_names(texts, names, place_of_label)
    hot = np.zeros((len(lists), len(names)), "uint8")
    hot[rows, indices] = 1
    return hot, names


def _encode_indicators(
    rows: np.ndarray, names: list[str] | None, place: Place
) -> tuple[np.ndarray, list[str]]:
    bad = ~np.isin(rows, (0, 1)).all(axis=1)
    if bad.any():
        raise InputError(
            f"{place(int(bad.argmax()))} has a label row with values other than 0 and 1. "
            "Give one column a class, or lists of names."
        )
    names = names or [str(index) for index in range(rows.shape[1])]
    if len(names) != rows.shape[1]:
        raise InputError(
            f"The labels have {rows.shape[1]} columns, but there are {len(names)} class names."
        )
    one_each = (rows.sum(axis=1) == 1).all()
    return (rows.argmax(axis=1).astype("int32") if one_each else rows.astype("uint8")), names


def _encode_numbers(
    labels: np.ndarray, names: list[str] | None, place: Place
) -> tuple[np.ndarray, list[str]]:
    values, indices = np.unique(labels, return_inverse=True)
    if names and values[0] < 0 and -1 not in (found := positions_in(names, map(str, values))):
        return np.array(found, "int32")[indices], names
    limit = len(names) if names else np.inf
    # Beside classes that count from 0, -1 is often the mark of an example without a label.
    lowest = 0 if names or 0 in values else -(2**63)
    bad = ~((labels >= lowest) & (labels < limit) & (labels == np.floor(labels)))
    if bad.any():
        rule = f"from 0 to {limit - 1}" if names else "that are not negative if 0 is among them"
        raise (Unlabelled if len(values) == 1 else InputError)(
            f"{place(int(bad.argmax()))} has the label {labels[bad.argmax()]}, but numeric labels "
            f"must be whole numbers {rule}. Correct it, or pass the labels as strings. "
            f"{OTHER_TASK}"
        )
    if names:
        return labels.astype("int32"), names
    _check_count(len(values))
    return indices.astype("int32"), [str(int(value)) for value in values]


def text_of(label: Any) -> str:
    """It is empty for a label, or a group, that is missing or invisible."""
    text = (label.decode(errors="replace") if isinstance(label, bytes) else str(label)).strip()
    is_missing = text in _MISSING and not isinstance(label, str | bytes)
    return "" if is_missing or not (text.isprintable() or identity(text)) else text


def _texts(labels: Iterable[Any], place: Place) -> list[str]:
    of_string = cache(text_of)  # Most labels are a few strings.
    texts = [of_string(x) if isinstance(x, str) else text_of(x) for x in labels]
    if "" in texts:
        raise InputError(f"{place(texts.index(''))} has no label. Label or remove it.")
    return texts


def identity(label: str) -> str:
    """What the spellings of one class share: `1` and `1.0`, or names that look the same."""
    if _NUMBER.fullmatch(visible := _as_seen(label)) and float(visible).is_integer():
        return str(int(Decimal(visible)))
    return visible


def _as_seen(label: str) -> str:
    spaced = unicodedata.normalize("NFC", " ".join(label.split()))
    visible = "".join(mark for mark in spaced if unicodedata.category(mark) not in ("Cf", "Cc"))
    return " ".join(visible.split())


def positions_in(class_names: Sequence[str], labels: Iterable[str]) -> list[int]:
    """Each label's class, by its exact name or else by another spelling; -1 if it has none."""
    exact = {name: index for index, name in enumerate(class_names)}
    alike = {identity(name): index for name, index in exact.items()}
    alike |= {_as_seen(name): index for name, index in exact.items()}
    return [exact.get(x, alike.get(_as_seen(x), alike.get(identity(x), -1))) for x in labels]


def _encode_names(
    texts: list[str], names: list[str] | None, place: Place
) -> tuple[np.ndarray, list[str]]:
    labels = sorted(set(texts))
    names = names or _class_names(labels)
    _check_count(len(names))
    position = dict(zip(labels, positions_in(names, labels), strict=True))
    if unknown := [label for label in labels if position[label] < 0]:
        raise (Unlabelled if len(labels) == 1 else InputError)(
            f"{place(texts.index(unknown[0]))} has the label {unknown[0]!r}. "
            "Add it to `class_names`."
        )
    if respelt := [f"{x!a} as {names[i]!a}" for x, i in position.items() if x != names[i]]:
        say(f"Labels are read in one spelling: {', '.join(respelt[:_MOST_PAIRS_NAMED])}.")
    _warn_of_near_twins(names)
    return np.array([position[text] for text in texts], "int32"), names


def _class_names(labels: list[str]) -> list[str]:
    """The shortest spelling of each class. Whole numbers lose the `.0` that pandas gives them."""
    # Beside `250.01`, `250` and `250.0` are codes, and may well differ.
    are_codes = any(re.fullmatch(r"[-+]?[0-9]+\.0*[1-9][0-9]*", label) for label in labels)
    spelling = _as_seen if are_codes else identity
    shortest = {spelling(label): label for label in sorted(labels, key=len)[::-1]}
    if all(re.fullmatch(r"-?[0-9]+", key) for key in shortest):
        shortest = {key: key if "." in name else name for key, name in shortest.items()}
    return sorted(shortest.values(), key=natural_order)


def _check_count(classes: int) -> None:
    if classes > MAX_CLASSES:
        raise InputError(
            f"There are {classes:,} classes, and the limit is {MAX_CLASSES:,}. "
            "Check that these are the labels, and not ids or measurements. "
            f"{OTHER_TASK}"
        )


def _warn_of_near_twins(names: list[str]) -> None:
    spelling: dict[str, str] = {}
    pairs = []
    for name in names:
        plain = unicodedata.normalize("NFKC", identity(name)).casefold().rstrip(".")
        if (other := spelling.setdefault(plain, name)) != name:
            pairs.append(f"{other!r} and {name!r}")
    if pairs:
        each = "" if len(pairs) == 1 else f" each ({len(pairs)} such pairs)"
        warnings.warn(
            f"The labels {', and '.join(pairs[:_MOST_PAIRS_NAMED])} count as two classes{each}. "
            "If they are one, spell them alike.",
            stacklevel=2,
        )


def check_class_names(class_names: Sequence[str]) -> list[str]:
    names = [str(name) for name in class_names]
    if isinstance(class_names, str) or len(set(names)) != len(names):
        raise InputError(
            f"`class_names` must be a list of distinct names. Received: {class_names!r}"
        )
    return names


def natural_order(name: str) -> tuple[list[Any], str]:
    """A sort key that puts `2` before `10`."""
    parts = re.split(r"([0-9]{1,100})", name)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


def multi_hot(labels: np.ndarray, classes: int) -> np.ndarray:
    return labels if labels.ndim == 2 else np.eye(classes, dtype="uint8")[labels]


def named(labels: np.ndarray, class_names: list[str]) -> np.ndarray:
    """Each row's class, or the list of its classes. A negative index gives `""`."""
    names = np.array([*class_names, ""], object)
    if labels.ndim == 1:
        return names[labels]
    return np.fromiter((names[:-1][row > 0].tolist() for row in labels), object)
