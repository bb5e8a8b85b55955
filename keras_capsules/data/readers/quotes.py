"""Parting lines into rows and cells, and refusing quotes that would swallow rows."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from keras_capsules._errors import InputError
from keras_capsules.data.readers.header import Row
from keras_capsules.data.tables import forms
from keras_capsules.data.tables.table import MAX_CELL_CHARACTERS

_FLAGS = (
    "If each line is a row, and quotes are part of the texts, pass --no-quotes (`quotes=False`)."
)


@contextmanager
def cell_limit() -> Iterator[None]:
    """The limit is the process's, so it must be put back before a generator pauses."""
    previous = csv.field_size_limit(MAX_CELL_CHARACTERS)
    try:
        yield
    finally:
        csv.field_size_limit(previous)


def quoted_rows(file: Path, lines: Iterator[str], number: int, delimiter: str) -> Iterator[Row]:
    """Takes no line before it is needed. `number` is that of the first."""
    taken: list[str] = []

    def taking() -> Iterator[str]:
        for line in lines:
            taken.append(line)
            yield line

    try:
        for cells in csv.reader(taking(), delimiter=delimiter, skipinitialspace=True, strict=True):
            text = "".join(taken)
            yield Row(number, _with_spaces(cells, text, delimiter), text)
            number += len(taken)
            taken.clear()
    except csv.Error as error:
        raise InputError(
            f"Row {number} of {file} cannot be read ({error}). Look for a quote that is not "
            f'closed, or for text after a closing one; a quote inside a quoted cell is written "". '
            f"{_FLAGS}"
        ) from None


def _with_spaces(cells: list[str], text: str, delimiter: str) -> list[str]:
    """Spaces before a cell are skipped to find its quote, but an answered table keeps them."""
    if text[:1] == " " or f"{delimiter} " in text:
        with suppress(csv.Error):
            [spaced] = csv.reader([text], delimiter=delimiter)
            if [*map(str.lstrip, spaced)] == [*map(str.lstrip, cells)]:
                return spaced
    return cells


def tabs_are_quoted(file: Path, lines: Iterable[str]) -> bool:
    """Many TSV files do not quote, so a text in them may open a quote that it never closes."""
    tabs: Counter[int] = Counter()
    has_loose_quote = False
    for line in lines:
        if line.strip() and (tabs or "\t" in line):
            tabs[line.count("\t")] += 1
            has_loose_quote = has_loose_quote or _has_loose_quote(line)
    if len(tabs) != 1 or not has_loose_quote:
        return True
    joined = None
    try:
        with cell_limit():
            for row in quoted_rows(file, iter(lines), 1, "\t"):
                joined = joined or (row if len(_lines_of(row)) > 1 else None)
    except InputError:
        return False
    if joined:
        raise _swallowing(file, joined)
    return True


def _has_loose_quote(line: str) -> bool:
    cells = map(str.strip, line.split("\t")) if '"' in line else ()
    return any(c.startswith('"') and not re.fullmatch(r'"(?:[^"]|"")*+"', c) for c in cells)


def refuse_swallowed_rows(
    file: Path, rows: Sequence[Row], others: Sequence[Row], delimiter: str
) -> None:
    """A stray quote runs to the next one, and makes one cell of the rows between them.

    A line in a quote looks like a row if it has a label or an id where the other rows do.
    """

    @cache
    def fits(column: int) -> Callable[[str], bool]:
        cells = [row.cells[column].strip() for row in (*others, *rows) if column < len(row.cells)]
        known, form = set(cells) - {""}, forms.usual_form(cells)
        if form and len(known) > len({row.number for row in (*others, *rows)}) / 2:
            return lambda cell: forms.form_of(cell) == form
        return known.__contains__

    for row in rows:
        if '"' not in row.text or len(lines := _lines_of(row)) < 2:
            continue
        width, cut = len(row.cells), [line.split(delimiter) for line in lines]
        quoted = next(i for i, cell in enumerate(row.cells) if "\n" in cell or "\r" in cell)
        for column in {*range(width)} - {quoted}:
            # The row's own cell is on its first line or on its last, so only the others tell.
            at, tried = (column, cut[1:]) if column < quoted else (column - width, cut[:-1])
            found = sum(len(cells) >= width and fits(column)(cells[at].strip()) for cells in tried)
            if 2 * found >= len(tried):
                raise _swallowing(file, row)


def _lines_of(row: Row) -> list[str]:
    return list(filter(None, re.split(r"[\r\n]+", row.text)))


def _swallowing(file: Path, row: Row) -> InputError:
    return InputError(
        f"Row {row.number} of {file} opens a quote that runs over {len(_lines_of(row))} lines, "
        f"which look like rows of their own. {_FLAGS} If it is one text, pass --quotes."
    )
