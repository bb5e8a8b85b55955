"""Finding the header and the inputs of a table that is to be answered, and needs no labels."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from keras_capsules._console import say
from keras_capsules._errors import InputError
from keras_capsules.data.examples import abridged
from keras_capsules.data.options import ReadOptions
from keras_capsules.data.readers import forms
from keras_capsules.data.readers.grids import Grid, Row
from keras_capsules.data.readers.tables import header, row_checks
from keras_capsules.data.readers.tables.columns import Columns, choose_inputs
from keras_capsules.data.readers.tables.table import INPUT_NAMES, Table, as_list, key

_ROWS_TO_JUDGE = 1000
_MOST_ROWS, _MOST_CELLS = 4096, 2**18


class OpenTable(NamedTuple):
    """`names` are the columns' as they are written, and `blocks` the rows, a few at a time."""

    names: list[str]
    inputs: list[int]
    blocks: Iterator[Table]
    # The first rows, to judge by.
    sample: Table


def open_table(file: Path, grid: Grid, options: ReadOptions) -> OpenTable:
    rows = iter(grid.rows_to_copy or grid.rows)
    first = list(islice(rows, _ROWS_TO_JUDGE))
    table, title = _first_table(file, grid._replace(rows=first), options)
    columns = Columns(choose_inputs(table, options), [], None)
    if options.text_column is None and not table.has_header:
        row_checks.refuse_cut_texts(table, columns, grid)
    width = len(table.names)
    if grid.delimiter and columns.inputs == [(named := row_checks.named_width(table)) - 1]:
        width = named  # What lies beyond is the rest of a text.
    written = grid.columns or (_written(title, grid) if title else table.names)
    start = title.number + 1 if title else table.rows[0].number * (width > 1 and not grid.columns)
    body = _kept((row for row in chain(first, rows) if row.number >= start), width)

    def blocks() -> Iterator[Table]:
        size = max(1, min(_MOST_ROWS, _MOST_CELLS // width))
        while block := list(islice(body, size)):
            if title and width > 1:  # In a lone column, its name may be an input too.
                block = header.without_repeats(file, title, block)
            found = row_checks.mend_spills(replace(table, rows=block), columns, grid)
            if wide := next((r for r in found.rows if header.has_content(r.cells[width:])), None):
                raise InputError(
                    f"Row {wide.number} of {file} has more than {width} cells. Give the further "
                    "column a name."
                )
            if found.rows:
                yield found

    return OpenTable([*written, *[""] * width][:width], columns.inputs, blocks(), table)


def _written(title: Row, grid: Grid) -> list[str]:
    return ["" if cell is None else str(cell) for cell in title.written(grid.delimiter)]


def _first_table(file: Path, grid: Grid, options: ReadOptions) -> tuple[Table, Row | None]:
    """The first rows as a table, and the row of its header."""
    rows = [row for row in grid.rows if header.has_content(row.cells)]
    if grid.columns:
        return Table(file, [name.strip() for name in grid.columns], rows, True), None
    if not rows:
        raise InputError(f"{file} is empty, so there is nothing to answer. Check the path.")
    wanted: list[Any] = as_list(options.text_column) or options.inherited("input_columns") or []
    names = {key(name) for name in wanted if not forms.is_number(str(name))}
    for index, row in enumerate(rows[: header.ROWS_BEFORE_A_HEADER]):
        if names and options.header is not False and names <= set(map(key, row.cells)):
            return _below(file, rows, index), row
    if not _has_one_column(rows):
        table = header.find_header(file, grid, options)
        above = [row for row in rows if row.number < table.rows[0].number]
        return table, above[-1] if table.has_header else None
    if _starts_with_a_name(file, rows[0], options):
        return _below(file, rows, 0), rows[0]
    return Table(file, ["0", *[""] * (max(len(row.cells) for row in rows) - 1)], rows, False), None


def _below(file: Path, rows: list[Row], index: int) -> Table:
    if index:
        say(f"{file}: left out the title in row {abridged([row.number for row in rows[:index]])}.")
    names = header.names_in(rows[index])
    spare = max(len(row.cells) for row in rows[index:]) - len(names)
    return Table(file, names + [""] * spare, rows[index + 1 :], True)


def _has_one_column(rows: list[Row]) -> bool:
    """Texts that are not quoted may hold the delimiter. In a wider table, lone cells are rare."""
    is_wide = [len(row.cells) > 1 for row in rows]
    if 2 * sum(is_wide) < len(rows) or (not is_wide[0] and key(rows[0].cells[0]) in INPUT_NAMES):
        return True
    return 10 * is_wide[is_wide.index(True) :].count(False) > len(rows)


def _starts_with_a_name(file: Path, first: Row, options: ReadOptions) -> bool:
    cell = str(first.cells[0]).strip()
    if options.header is not None:
        return options.header
    if key(cell) in INPUT_NAMES:
        return True
    if len(cell.split()) > 3 or forms.form_of(cell) or options.inherited("header") is False:
        return False
    raise InputError(
        f"Row {first.number} of {file} ({cell[:40]!r}) may be a header or an input. Pass --header "
        "or --no-header (`header=`)."
    )


def _kept(rows: Iterator[Row], width: int) -> Iterator[Row]:
    """Without the blank rows at the end, and the blank lines that are no row of a wider table."""
    waiting: list[Row] = []
    for row in rows:
        if header.has_content(row.cells) or any(row.values):
            yield from waiting
            yield row
            waiting = []
        elif width == 1 or len(row.cells) > 1:
            waiting.append(row)
