"""What a table's file holds: numbered rows of cells, each the text that was written."""

import csv
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from keras_capsules._errors import InputError

MAX_FIELD_CHARACTERS = 10_000_000
MAX_NESTING = 100
MAX_UNPACKED_BYTES = 4 * 2**30
# Rows times columns may be this many times the cells that are written, or this many in all.
_MOST_SPARSITY, _ALWAYS_ALLOWED_CELLS = 100, 1_000_000
Cell = str | list[str]


class Nested(str):
    """An object as it prints. It may name a class, but is no text to classify."""


class Row(NamedTuple):
    """`text` is a delimited row as it is written, and `values` are the cells of a typed format."""

    number: int
    cells: Sequence[Cell]
    text: str = ""
    values: Sequence[Any] = ()

    @property
    def has_line_break(self) -> bool:
        return any("\n" in cell or "\r" in cell for cell in self.cells)

    def written(self, delimiter: str | None) -> Sequence[Any]:
        """The cells with their types, or with the spaces before them, which reading leaves out."""
        if delimiter and (self.text[:1] == " " or f"{delimiter} " in self.text):
            with suppress(csv.Error):
                [spaced] = csv.reader([self.text], delimiter=delimiter)
                if [*map(str.lstrip, spaced)] == [str(cell).lstrip() for cell in self.cells]:
                    return spaced
        return self.values or self.cells


class Grid(NamedTuple):
    """A file's rows, which may be read from it only as they are asked for, once.

    Attributes:
        columns: Their names, where the format has them. Otherwise a header may be among the rows.
        delimiter: What parts the cells, in a format where a text can hold it by mistake.
        size: About how many rows there are.
        schema: The columns' Arrow types, where the format has them.
        unpacked_bytes: What all the rows would take, where the file is compressed.
        rows_to_copy: The rows again, where their `values` cost too much to read for training.
    """

    rows: Iterable[Row]
    columns: list[str] | None = None
    delimiter: str | None = None
    size: int | None = None
    schema: Any = None
    unpacked_bytes: int = 0
    rows_to_copy: Iterable[Row] | None = None


def record_row(file: Path, number: int, record: dict[str, Any], columns: list[str]) -> Row:
    if _is_too_deep(record):
        raise too_deep(file, number)
    values = [record.get(name) for name in columns]
    return Row(number, list(map(to_cell, values)), values=values)


def to_cell(value: Any) -> Cell:
    if isinstance(value, list):
        return list(map(_to_text, value))
    return Nested(value) if isinstance(value, dict) else _to_text(value)


def _to_text(value: Any) -> str:
    if value is None or value != value:
        return ""
    if isinstance(value, float) and value.is_integer():  # Spreadsheets store 7 as 7.0.
        return str(int(value))
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _is_too_deep(record: dict[str, Any]) -> bool:
    level: list[Any] = [record]
    for _ in range(MAX_NESTING + 1):
        inner = (x for part in level for x in (part.values() if isinstance(part, dict) else part))
        if not (level := [x for x in inner if isinstance(x, list | dict)]):
            return False
    return True


def too_deep(file: Path, number: int) -> InputError:
    return InputError(
        f"Row {number} of {file} is nested deeper than the limit of {MAX_NESTING} levels. "
        "Flatten or remove that field."
    )


def check_density(file: Path, rows: int, columns: int, written: int) -> None:
    """Every row is given every column, so a small file could otherwise fill the memory."""
    if rows * columns > max(_MOST_SPARSITY * written, _ALWAYS_ALLOWED_CELLS):
        raise InputError(
            f"{file} has {rows:,} rows and {columns:,} columns, but only {written:,} cells. "
            "Give every row the same columns."
        )


def check_unpacked_size(file: Path, size: int) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise InputError(
            f"{file} unpacks to {size / 2**30:,.1f} GiB, and the limit is "
            f"{MAX_UNPACKED_BYTES >> 30} GiB. Save only the columns that are needed, or as CSV."
        )
