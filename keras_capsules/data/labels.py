"""Labels as users give them, to class indices or multi-hot rows."""

import re
import unicodedata
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from keras_capsules._errors import InputError

MAX_CLASSES = 2000
# How None, NaN and pandas's missing values print. As strings, these are labels like any other.
_MISSING = ("None", "nan", "<NA>", "NaT")
Place = Callable[[int], str]


def example_number(row: int) -> str:
    return f"Example {row + 1}"


def encode_labels(
    labels: Any, class_names: Sequence[str] | None, place: Place = example_number
) -> tuple[np.ndarray, list[str]]:
    """Reads names, whole numbers, rows of 0 and 1, or lists of names. `place` names a row."""
    names = None if class_names is None else check_class_names(class_names)
    try:
        array = np.asarray(labels)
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
        if all(isinstance(row, list | tuple | set | np.ndarray) for row in array):
            return encode_label_lists(array, names, place)
    if array.dtype.kind in "uif":
        _check_numbers(array, names, place)
        if names:
            return array.astype("int32"), names
        array = array.astype("int64")
    texts = [_name(label, row, place) for row, label in enumerate(array.tolist())]
    position = _positions([[text] for text in texts], names, place)
    return np.array([position[text] for text in texts], "int32"), list(position)


def encode_label_lists(
    lists: Any, names: list[str] | None, place: Place
) -> tuple[np.ndarray, list[str]]:
    rows = [
        [
            _name(label, row, place)
            for label in (labels if np.ndim(labels) or isinstance(labels, set) else [labels])
        ]
        for row, labels in enumerate(lists)
    ]
    position = _positions(rows, names, place)
    hot = np.zeros((len(rows), len(position)), "uint8")
    for row, labels in enumerate(rows):
        hot[row, [position[label] for label in labels]] = 1
    return hot, list(position)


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


def _check_numbers(labels: np.ndarray, names: list[str] | None, place: Place) -> None:
    limit = len(names) if names else np.inf
    bad = ~((labels >= 0) & (labels < limit) & (labels == np.floor(labels)))
    if bad.any():
        rule = f"from 0 to {limit - 1}" if names else "of at least 0"
        raise InputError(
            f"{place(int(bad.argmax()))} has the label {labels[bad.argmax()]}, but numeric labels "
            f"must be whole numbers {rule}. Correct it, or pass the labels as strings."
        )


def _name(label: Any, row: int, place: Place) -> str:
    text = (label.decode() if isinstance(label, bytes) else str(label)).strip()
    if not text or (text in _MISSING and not isinstance(label, str | bytes)):
        raise InputError(f"{place(row)} has no label. Label or remove it.")
    return text


def _positions(rows: list[list[str]], names: list[str] | None, place: Place) -> dict[str, int]:
    found = {label for labels in rows for label in labels}
    if names and (unknown := found - set(names)):
        row = next(row for row, labels in enumerate(rows) if unknown.intersection(labels))
        label = min(unknown.intersection(rows[row]))
        raise InputError(f"{place(row)} has the label {label!r}. Add it to `class_names`.")
    if len(names or found) > MAX_CLASSES:
        raise InputError(
            f"There are {len(names or found):,} classes, and the limit is {MAX_CLASSES:,}. "
            "Check that these are the labels, and not ids or measurements."
        )
    ordered = names or sorted(found, key=natural_order)
    spelling: dict[str, str] = {}
    for name in ordered:
        plain = " ".join(unicodedata.normalize("NFKC", name).casefold().rstrip(".").split())
        if (other := spelling.setdefault(plain, name)) != name and len(name) > 1:
            warnings.warn(
                f"The labels {other!r} and {name!r} count as two classes. If they are one, "
                "spell them alike.",
                stacklevel=2,
            )
    return {name: index for index, name in enumerate(ordered)}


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
