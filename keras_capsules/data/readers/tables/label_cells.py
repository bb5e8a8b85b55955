"""A table's label cells to class indices or multi-hot rows."""

import re

import numpy as np

from keras_capsules._errors import InputError
from keras_capsules.data.labels import (
    INDICATORS,
    Place,
    Unlabelled,
    check_class_names,
    encode_label_lists,
    encode_labels,
    identity,
    positions_in,
)
from keras_capsules.data.options import ReadOptions
from keras_capsules.data.readers.forms import is_number
from keras_capsules.data.readers.grids import Cell
from keras_capsules.data.readers.tables.table import Table

_LIST_SEPARATORS = ",;| "
_QUOTED = re.compile(r"'[^']*'|\"[^\"]*\"")


def read_labels(
    table: Table, columns: list[int], separator: str | None, options: ReadOptions
) -> tuple[np.ndarray, list[str]]:
    if not any(any(table.texts(column)) for column in columns):
        raise Unlabelled(f"{table.place(0)} has no label, nor has any other. Label the rows.")
    if len(columns) > 1:
        names = [table.names[column] for column in columns]
        return encode_labels(_indicators(table, columns), names, table.place)
    return _read_column(table.column(columns[0]), separator, options, table.place)


def _indicators(table: Table, columns: list[int]) -> np.ndarray:
    hot = np.empty((len(table.rows), len(columns)), "uint8")
    for position, column in enumerate(columns):
        for row, cell in enumerate(table.texts(column)):
            if (value := INDICATORS.get(cell.lower())) is None:
                raise InputError(
                    f"{table.place(row)} has {cell!r:.40} under {table.names[column]!r}. With "
                    "several label columns, each cell must be 0 or 1."
                )
            hot[row, position] = value
    return hot


def _read_column(
    cells: list[Cell], separator: str | None, options: ReadOptions, place: Place
) -> tuple[np.ndarray, list[str]]:
    def pieces(cell: Cell) -> list[str]:
        if isinstance(cell, list):
            return cell
        if (items := _printed_items(cell.strip())) is not None:
            return items
        if cell.strip().startswith("[") and cell.strip().endswith("]"):  # As pandas writes a list.
            return [p for part in cell.strip()[1:-1].split(separator) if (p := part.strip(" '\""))]
        return [piece for piece in cell.split(separator) if piece.strip()] if separator else [cell]

    names = None if options.class_names is None else check_class_names(options.class_names)
    if separator or any(isinstance(cell, list) for cell in cells):
        return encode_label_lists([pieces(cell) if cell else [] for cell in cells], names, place)
    texts = [str(cell).strip() for cell in cells]
    if separator is None:
        _refuse_lists(texts, place)
    # Digits are looked up in `class_names`, unless they are among them.
    numbers = {text: identity(text) for text in set(texts)}
    if names and all(map(str.isdecimal, numbers.values())) and -1 in positions_in(names, numbers):
        return encode_labels([int(numbers[text]) for text in texts], names, place)
    if options.inherited("labels_as_written"):  # Training told `250` from `250.0`.
        names = names or sorted(numbers)
    return encode_labels(texts, names, place)


def _printed_items(cell: str) -> list[str] | None:
    """The items of `['a', 'b']`, or of `['a' 'b']` and `[1. 0.]`, as NumPy prints them."""
    if not (cell.startswith("[") and cell.endswith("]")):
        return None
    inner = cell[1:-1]
    if not _QUOTED.sub("", inner).replace(",", "").strip():
        return [item[1:-1] for item in _QUOTED.findall(inner) if item[1:-1].strip()]
    items = inner.split()
    are_values = all(is_number(item) or item.lower() in INDICATORS for item in items)
    return items if are_values and "," not in inner else None


def _refuse_lists(labels: list[str], place: Place) -> None:
    """Taken literally, each combination of labels would be a class of its own."""
    distinct = dict.fromkeys(labels)

    def refusal(label: str, separator: str) -> InputError:
        return InputError(
            f"{place(labels.index(label))} has the label {label!r:.60}, which looks like a list. "
            f"For several labels a row, pass --label-separator '{separator}'; if it is one class, "
            "--label-separator '' (`label_separator=`)."
        )

    for label in distinct:
        if len(_printed_items(label) or ()) > 1:
            raise refusal(label, "," if "," in label else " ")
    for separator in _LIST_SEPARATORS:
        parts = {label: [p.strip(" []'\"") for p in label.split(separator)] for label in distinct}
        joined = [label for label in distinct if len(parts[label]) > 1]
        atoms = {part for pieces in parts.values() for part in pieces}
        alone = {pieces[0] for pieces in parts.values() if len(pieces) == 1}
        if separator == " " and not all(map(is_number, atoms)):  # Names may hold spaces.
            continue
        if joined and (len(atoms) <= len(distinct) or alone.intersection(parts[joined[0]])):
            raise refusal(joined[0], separator)
