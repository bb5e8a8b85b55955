"""Rows that are not one example each: texts that ran on, rows inside a quote, and totals."""

import re
import warnings
from dataclasses import replace

from keras_capsules._console import say
from keras_capsules._errors import InputError
from keras_capsules.data.examples import abridged
from keras_capsules.data.readers.forms import is_code, is_number
from keras_capsules.data.readers.grids import Grid, Row
from keras_capsules.data.readers.tables.columns import Columns
from keras_capsules.data.readers.tables.header import has_content
from keras_capsules.data.readers.tables.table import Table


def mend_spills(table: Table, columns: Columns, grid: Grid) -> Table:
    """Cells beyond the named columns are the rest of a last text that was not quoted."""
    width, delimiter = named_width(table), grid.delimiter
    spilt = [r for r in table.rows if len(r.cells) > width and has_content(r.cells[width:])]
    if not spilt or (delimiter is None and table.has_header):
        return table
    if delimiter is None or columns.inputs != [width - 1]:
        raise InputError(
            f"Row {spilt[0].number} of {table.file} has more than {width} cells. Put quotes round "
            f"a text that holds {delimiter or ','!r}, or give the further column a name."
        )
    # Where all rows have these cells, a spreadsheet has cut the texts. Else the line is intact.
    are_cut = min(len(row.cells) for row in table.rows) == len(table.names)
    are_cut &= len(spilt) < len(table.rows)

    def mended(row: Row) -> Row:
        rest = list(map(str, row.cells[width - 1 :]))
        written = row.text.rstrip("\r\n").split(delimiter)
        if not are_cut and len(written) == len(row.cells) and '"' not in written[width - 1][:1]:
            rest = written[width - 1 :]
        while not rest[-1].strip():
            rest.pop()
        return Row(row.number, [*row.cells[: width - 1], delimiter.join(rest)])

    whole = {row.number: mended(row) for row in spilt}
    say(
        f"{table.file}: {len(whole):,} texts ran on into further cells, and are joined again, in "
        f"row {abridged(list(whole), 3)}."
    )
    return replace(table, rows=[whole.get(row.number, row) for row in table.rows])


def refuse_cut_texts(table: Table, columns: Columns, grid: Grid) -> None:
    """Without a header, an unused column beside the texts may be a part of them."""
    if table.has_header or grid.delimiter in (None, "\t") or len(columns.inputs) > 1:
        return
    # Other marks are too rare in texts to be in every one.
    if grid.delimiter != "," and len({len(row.cells) for row in table.rows}) == 1:
        return
    source = columns.inputs[0]
    for column in {source - 1, source + 1}.intersection(range(named_width(table))):
        cells = table.some_texts(column)
        if column not in columns.labels and not all(map(is_code, filter(None, cells))):
            row = next(row for row, cell in enumerate(table.texts(column)) if cell)
            raise InputError(
                f"{table.place(row)} has text in both column {source} and column {column}, so "
                f"{grid.delimiter!r} may have cut it. Put quotes round the texts or, if one column "
                f"holds them whole, pass --text-column {source} (`text_column=`)."
            )


def refuse_swallowed_rows(table: Table, columns: Columns, grid: Grid) -> None:
    """A stray quote runs to the next one, and makes one cell of the rows between them."""
    if grid.delimiter is None:
        return
    label = columns.labels[0]
    known, doubtful = set(table.texts(label)) - {""}, []
    for row in table.rows:
        if '"' not in row.text or not row.has_line_break or label >= len(row.cells):
            continue
        text = grid.delimiter.join(map(str, row.cells))
        lines = [line.split(grid.delimiter) for line in re.split(r"[\r\n]+", text)]
        # The row's own label is on its first line or on its last, so only the others tell.
        is_late = Row(row.number, row.cells[:label]).has_line_break
        at, others = (label - len(row.cells), lines[:-1]) if is_late else (label, lines[1:])
        whole = [cells for cells in others if len(cells) >= len(row.cells)]
        suspects = [cells[at] for cells in whole if cells[at].strip(' "') in known]
        if 2 * len(suspects) < len(others):
            continue
        # One such line may be chance, unless it is a row to the letter and an inch mark follows.
        has_inch_mark = any(re.search(r"[\r\n].*\d\Z", str(cell)[-1000:]) for cell in row.cells)
        if len(suspects) > 1 or (has_inch_mark and known.issuperset(suspects)):
            raise InputError(
                f"Row {row.number} of {table.file} opens a quote that runs over {len(lines)} "
                'lines, which look like rows of their own. Write a quote in a text as "", inside '
                "a quoted cell. If this is one text, save the table as JSON Lines or Excel."
            )
        doubtful.append(row.number)
    if doubtful:
        warnings.warn(
            f"Row {abridged(doubtful, 5)} of {table.file} is read as one quoted text, but has a "
            'line that looks like a row of its own. If the quote is a stray one, write it as "", '
            "inside a quoted cell.",
            stacklevel=2,
        )


def without_totals(table: Table, columns: Columns) -> Table:
    """A last row whose label is the sum or the count of those above it, in any language."""
    last, labels = table.rows[-1], table.texts(columns.labels[0])
    total = labels.pop()
    is_short = all(len(str(cell).split()) <= 2 for cell in last.cells)
    if not (is_short and total.replace(".", "", 1).isdecimal()) or total in labels:
        return table
    numbers = [float(label) for label in labels if is_number(label) and "," not in label]
    # Otherwise it may be the next class of a small table.
    stands_apart = float(total) > max(numbers, default=0) + 1
    if not stands_apart or float(total) not in (sum(numbers), len(labels)):
        return table
    warnings.warn(
        f"Row {last.number} of {table.file} is left out: its label {total!r} is the total of the "
        "rows above. If it is an example, move it up.",
        stacklevel=2,
    )
    return replace(table, rows=table.rows[:-1])


def named_width(table: Table) -> int:
    return max(index for index, name in enumerate(table.names) if name) + 1
