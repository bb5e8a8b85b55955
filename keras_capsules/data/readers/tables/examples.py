"""From the cells of any table to its examples."""

import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from keras_capsules._errors import InputError
from keras_capsules.data.examples import Examples, Splits
from keras_capsules.data.labels import identity
from keras_capsules.data.options import ReadOptions
from keras_capsules.data.readers.forms import FEWEST_STEPS, holds_series
from keras_capsules.data.readers.grids import (
    MAX_FIELD_CHARACTERS,
    Grid,
    Nested,
    check_unpacked_size,
)
from keras_capsules.data.readers.splits import read_splits, role_of
from keras_capsules.data.readers.strings import read_strings
from keras_capsules.data.readers.tables import row_checks
from keras_capsules.data.readers.tables.columns import Columns, choose_columns
from keras_capsules.data.readers.tables.header import find_header
from keras_capsules.data.readers.tables.label_cells import read_labels
from keras_capsules.data.readers.tables.number_cells import read_numbers
from keras_capsules.data.readers.tables.table import Table


def read_table(file: Path, grid: Grid, options: ReadOptions) -> Splits:
    check_unpacked_size(file, grid.unpacked_bytes)
    table = find_header(file, grid, options)
    columns = choose_columns(table, options)
    row_checks.refuse_swallowed_rows(table, columns, grid)
    table = row_checks.mend_spills(table, columns, grid)
    if options.text_column is None and columns.group is None and options.like is None:
        row_checks.refuse_cut_texts(table, columns, grid)
    table = row_checks.without_totals(table, columns)
    if options.by_row and not holds_numbers(table, columns.inputs, options):
        columns = columns._replace(split=None)
    if columns.split is None:
        return Splits(_examples(table, columns, options))
    parts: dict[str, Table] = {}
    for index, name in enumerate(table.texts(columns.split)):
        if not (role := role_of(name)):
            raise InputError(
                f"{table.place(index)} has {name!r} in the column {table.names[columns.split]!r}, "
                "which divides the rows. Write train, validation or test there, or remove the "
                "column to split the rows at random."
            )
        parts.setdefault(role, replace(table, rows=[])).rows.append(table.rows[index])
    readers = {role: partial(_examples, part, columns) for role, part in parts.items()}
    return read_splits(readers, options, f"The test rows of {file}")


def holds_numbers(table: Table, inputs: list[int], options: ReadOptions) -> bool:
    if len(inputs) > 1:
        return True
    fewest = 2 if options.kind == "signal" else FEWEST_STEPS
    return options.kind != "text" and holds_series(table.column(inputs[0]), fewest)


def _examples(table: Table, columns: Columns, options: ReadOptions) -> Examples:
    separator = options.label_separator
    if separator is None:
        separator = options.inherited("label_separator")
    labels, names = read_labels(table, columns.labels, separator, options)
    groups = _read_groups(table, columns.group, options)
    reading = {
        "input_columns": [table.names[index] for index in columns.inputs],
        "label_columns": [table.names[index] for index in columns.labels],
        "unused_columns": _unused(table, columns),
        "group_column": None if columns.group is None else table.names[columns.group],
        "label_separator": separator,
        "header": table.has_header,
    }
    if len(set(map(identity, names))) < len(names):
        reading["labels_as_written"] = True
    if holds_numbers(table, columns.inputs, options):
        kind, inputs = read_numbers(table, columns.inputs, options)
        reading |= {"pixel_shape": list(inputs.shape[1:3])} if kind == "image" else {}
    else:
        kind, inputs = _read_strings(table, columns.inputs[0], options)
    numbers = np.array([row.number for row in table.rows])
    return Examples(kind, inputs, labels, names, groups, str(table.file), numbers, reading)


def _unused(table: Table, columns: Columns) -> list[str]:
    used = {*columns.inputs, *columns.labels, columns.split, columns.group}
    return [
        name or str(index)
        for index, name in enumerate(table.names)
        if index not in used and ((name and table.has_header) or any(table.texts(index)))
    ]


def cell_texts(table: Table, column: int) -> list[str]:
    texts = []
    for row, cell in enumerate(table.column(column)):
        if isinstance(cell, list | Nested) or len(cell) > MAX_FIELD_CHARACTERS:
            raise InputError(
                f"{table.place(row)} must have one text of at most {MAX_FIELD_CHARACTERS:,} "
                "characters as its input. Check the column."
            )
        texts.append(cell.strip().replace("\r\n", "\n"))
    return texts


def _read_strings(table: Table, column: int, options: ReadOptions) -> tuple[str, Any]:
    texts = cell_texts(table, column)
    what = f"The column {table.names[column]!r} of {table.file}"
    kind, inputs = read_strings(texts, options, table.file, what, table.place)
    if empty := texts.count(""):
        warnings.warn(
            f"{empty:,} texts are empty, and are kept. The first: {table.place(texts.index(''))}.",
            stacklevel=2,
        )
    return kind, inputs


def _read_groups(table: Table, column: int | None, options: ReadOptions) -> np.ndarray | None:
    if column is None:
        return None
    groups = table.texts(column)
    if "" in groups and options.group_column is not None:
        raise InputError(
            f"{table.place(groups.index(''))} has no {options.group_column!r}. Fill it in."
        )
    return np.array(groups, object)
