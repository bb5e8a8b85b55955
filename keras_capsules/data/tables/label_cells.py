"""A table's label cells to class indices or multi-hot rows."""

import json
import re
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from keras_capsules._errors import InputError
from keras_capsules.data.cells import as_text, is_list, texts_of, values_of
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
from keras_capsules.data.options import OR_CLASSES, OTHER_TASK, ReadOptions
from keras_capsules.data.tables.forms import is_number
from keras_capsules.data.tables.table import Table

_LIST_SEPARATORS = ",;| "
_QUOTED = re.compile(r"'[^']*'|\"[^\"]*\"")
Cell = str | list[str]


def read_labels(
    table: Table, columns: list[int], separator: str | None, options: ReadOptions
) -> tuple[np.ndarray, list[str]]:
    distinct = [table.distinct(column) for column in columns]
    if not any(any(texts_of(values)) for _, values in distinct):
        raise Unlabelled(f"{table.place(0)} has no label, nor has any other. Label the rows.")
    if len(columns) > 1:
        hot = np.column_stack([_indicators(table, column) for column in columns])
        return encode_labels(hot, table.names_of(columns), table.place)
    [(codes, values)], names = distinct, _names_of_numbers(table, columns[0], options)
    cells = _cells(values)
    if names:
        cells = [_named(cell, names) for cell in cells]
        if not any(cells):
            raise Unlabelled(f"{table.place(0)} has the label -1, as all do. Label the rows.")
        is_ordered = options.class_names is not None
        options = options if is_ordered else replace(options, class_names=names)
        separator = ""
    labels, names = _read_cells(
        cells, separator, options, lambda code: table.place(np.argmax(codes == code))
    )
    return labels[codes], names


def _cells(column: Any) -> list[Cell]:
    values = values_of(column)
    return [list(map(as_text, x)) if isinstance(x, list) else as_text(x).strip() for x in values]


def _names_of_numbers(table: Table, column: int, options: ReadOptions) -> list[str] | None:
    """Hugging Face's `ClassLabel` stores numbers, and has their names in the table's metadata."""
    kind = table.cells.column(column).type
    try:
        features = json.loads(table.cells.schema.metadata[b"huggingface"])["info"]["features"]
        feature = features[table.cells.column_names[column]]
        feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        names = check_class_names(feature["names"])
    except (TypeError, LookupError, ValueError, AttributeError):
        return None
    are_numbers = pa.types.is_integer(kind.value_type if is_list(kind) else kind)
    are_wanted = options.class_names is None or set(names) & set(options.class_names)
    return names if are_numbers and are_wanted and not options.trained.numbered_labels else None


def _named(cell: Cell, names: list[str]) -> Cell:
    """-1 stands for no label."""
    if isinstance(cell, list):
        return [str(_named(item, names)) for item in cell]
    return "" if cell in ("", "-1") else names[int(cell)] if 0 <= int(cell) < len(names) else cell


def refuse_tags_of_words(table: Table, texts: list[str], column: int) -> None:
    """A list with one tag for each word is no set of labels. It shows by repeating a tag."""
    cells = _cells(table.cells.column(column))
    tags = [x if isinstance(x, list) else _printed_items(x) or x.split() for x in cells]
    fits = sum(len(x) == len(text.split()) > 1 for x, text in zip(tags, texts, strict=True))
    repeats = [row for row, x in enumerate(tags) if len(set(x)) < len(x)]
    are_indicators = len(set(map(len, tags))) == 1 and {*INDICATORS}.issuperset(chain(*tags))
    if 2 * fits > len(tags) and repeats and not are_indicators:
        raise InputError(
            f"{table.place(repeats[0])} has a tag for each of its words, but a classifier "
            f"labels whole texts. {OTHER_TASK} {OR_CLASSES}"
        )


def refuse_totals(table: Table, column: int) -> None:
    """A last row whose label is the sum or the count of those above it, in any language."""
    if not table.text(column, len(table) - 1).replace(".", "", 1).isdecimal():
        return
    *labels, total = table.texts(column)
    if total in labels:
        return
    is_short = all(len(table.text(index, len(labels)).split()) <= 2 for index in table.named)
    numbers = [float(label) for label in labels if is_number(label) and "," not in label]
    # Otherwise it may be the next class of a small table.
    stands_apart = float(total) > max(numbers, default=0) + 1
    if is_short and stands_apart and float(total) in (sum(numbers), len(labels)):
        raise InputError(
            f"{table.place(len(labels))} has the label {total!r}, which is the total of the rows "
            "above. Remove the row or, if it is an example, move it up."
        )


def _indicators(table: Table, column: int) -> np.ndarray:
    codes, values = table.distinct(column)
    found = np.array([INDICATORS.get(cell.lower(), -1) for cell in texts_of(values)], "int8")[codes]
    if found[row := found.argmin()] < 0:
        raise InputError(
            f"{table.place(row)} has {table.text(column, row)!r:.40} under "
            f"{table.names[column]!r}. With several label columns, each cell must be 0 or 1."
        )
    return found


def _read_cells(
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
    if options.trained.labels_as_written:  # Training told `250` from `250.0`.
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
