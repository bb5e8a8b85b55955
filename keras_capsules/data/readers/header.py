"""Where the table starts among a file's first rows, and whether a row names its columns."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np

from keras_capsules._console import say
from keras_capsules._errors import InputError
from keras_capsules.data.cells import texts_of
from keras_capsules.data.examples import abridged
from keras_capsules.data.images.files import IMAGE_SUFFIXES
from keras_capsules.data.labels import Unlabelled
from keras_capsules.data.options import ReadOptions, as_list
from keras_capsules.data.signals import RECORDING_SUFFIXES
from keras_capsules.data.tables import forms
from keras_capsules.data.tables.names import FEWEST_STEPS, INDEX, INPUT, LABEL, TIME, key, name_in
from keras_capsules.data.tables.table import Table, check_density

_MOST_TITLE_ROWS, _MOST_WORDS_IN_A_NAME, _CELLS_TO_JUDGE = 20, 4, 200
_MISSING = {"na", "n/a", "nan", "null", "none", "?", "-", "#n/a", "unknown"}
# What a spreadsheet writes for a formula that failed, such as #DIV/0!. It is no comment.
_FAILED = re.compile(r"#N/A|#[A-Z/0]+[!?]")


class Row(NamedTuple):
    number: int
    cells: Sequence[str]

    @property
    def filled(self) -> list[str]:
        return [cell for cell in map(str.strip, self.cells) if cell]


def find_layout(
    file: Path, first_rows: Sequence[Row], options: ReadOptions, delimiter: str | None = None
) -> tuple[list[str], bool, int]:
    """Returns (the names or else numbers, whether there is a header, the first row's number)."""
    rows = [row for row in first_rows if any(map(str.strip, row.cells))]
    if not rows:
        raise InputError(f"{file} is empty, so it holds no table. Check the path.")
    widths = [len(row.cells) for row in rows]
    check_density(file, len(rows), max(widths), sum(widths))
    if options.is_recording:
        return _layout_of_steps(file, rows, options.header, delimiter)
    first, has_header, is_column = _find_start(file, rows, options)
    if first:
        say(f"{file}: left out the title in row {abridged([row.number for row in rows[:first]])}.")
    if has_header:
        names = list(rows[first].cells)
        while len(names) > 1 and not (name_in(names[-1]) or INDEX.fullmatch(names[-1])):
            names.pop()
        return names, True, rows[first].number + 1
    width = 1 if is_column else _usual_width(rows[first:], delimiter)
    return list(map(str, range(width))), False, 1 if is_column else rows[first].number


def _layout_of_steps(
    file: Path, rows: list[Row], header: bool | None, delimiter: str | None
) -> tuple[list[str], bool, int]:
    """The steps start where the numbers do. The header is the nearest row above that fits them."""

    def numbers_in(row: Row) -> set[int]:
        return {index for index, cell in enumerate(row.cells) if forms.is_quantity(cell.strip())}

    usual = max(rows[len(rows) // 2 :][:_MOST_TITLE_ROWS], key=lambda row: len(numbers_in(row)))
    if not (numbers := numbers_in(usual)):
        raise InputError(f"{file} has no steps, as its rows hold no numbers. Check or remove it.")

    def is_step(row: Row) -> bool:
        """Most of its cells suffice, so that a slip in one is refused and not skipped."""
        blank = {index for index, cell in enumerate(row.cells) if cell.strip() in forms.BLANKS[1:]}
        failed = {index for index, cell in enumerate(row.cells) if _FAILED.fullmatch(cell.strip())}
        is_named = (row.cells[0].startswith("#") and 0 not in failed) or _has_time(row)
        return not is_named and 2 * len(numbers & (numbers_in(row) | blank | failed)) > len(numbers)

    def spans_steps(row: Row) -> bool:
        """Names may also stand over empty columns, whose last delimiters may be left out."""
        if len(row.filled) <= (width := len(usual.filled)):
            return len(row.cells) >= width and len(row.filled) >= width - 1
        has_room = len(row.filled) <= len(usual.cells) or (bool(delimiter) and width > 1)
        return has_room and not numbers_in(row)

    def fit(row: Row) -> tuple[bool, ...]:
        """Settings above the header have numbers, and units below it often repeat."""
        are_words = forms.NUMBERS not in map(forms.form_of, row.filled)
        return are_words and _has_time(row), are_words, len(set(row.filled)) == len(row.filled)

    first = next((index for index, row in enumerate(rows) if is_step(row)), 0)
    if header or (header is None and len(numbers) > 1 and _counts_columns(rows[0].filled)):
        first = max(first, 1)
    elif header is None and not first and _stands_out(rows):
        raise InputError(
            f"Row {rows[0].number} of {file} ({abridged(rows[0].filled, 4)}) may be a header or a "
            "step. Pass --header or --no-header (`header=`)."
        )
    above = list(filter(spans_steps, rows[:first]))
    names = max(above[::-1] * (header is not False), key=fit, default=None)
    if titles := [row.number for row in rows[:first] if row is not names]:
        say(f"{file}: left out the title in row {abridged(titles)}.")
    start = rows[first - 1].number + 1 if first else rows[0].number
    cells = names.cells if names else map(str, range(len(usual.cells)))
    return [cell.removeprefix("#") for cell in cells], bool(names), start


def _has_time(row: Row) -> bool:
    return any(TIME.fullmatch(key(cell.removeprefix("#"))) for cell in row.cells)


def _stands_out(rows: list[Row]) -> bool:
    """Whether the first row is written as whole numbers, and none of the others is."""
    are_whole = [all(cell.isdecimal() for cell in row.filled) for row in rows]
    return are_whole[0] and len(rows) > _MOST_TITLE_ROWS and not any(are_whole[1:])


def _find_start(file: Path, rows: list[Row], options: ReadOptions) -> tuple[int, bool, bool]:
    """Returns (the index of the table's first row, whether it is a header, and a lone column)."""
    trained = options.trained
    seen = set(map(key, {cell for row in rows[: _MOST_TITLE_ROWS + 3] for cell in row.filled}))
    inputs = _keys(*as_list(options.text_column), *options.input_patterns, *trained.input_columns)
    labels = _keys(*as_list(options.label_column), *trained.label_columns)
    inputs |= set(filter(INPUT.fullmatch, seen))
    labels |= set(filter(LABEL.fullmatch, seen))
    for index, row in enumerate(rows[:_MOST_TITLE_ROWS] if options.header is not False else ()):
        names = set(map(key, row.filled))
        is_set_apart = index and row.number > rows[index - 1].number + 1
        has_title = is_set_apart or all(len(above.filled) == 1 for above in rows[:index])
        if len(names & inputs) and len(names & labels) and len(names & (inputs | labels)) > 1:
            return index, True, False
        is_named = names & inputs or (len(names) > 1 and names & labels)
        is_title = len(names) == 1 and _has_names_below(rows[index + 1 :], inputs | labels)
        if has_title and is_named and not is_title and _is_header(rows[index:], inputs, labels):
            return index, True, False
    is_column = _is_one_column(rows)
    index = 0 if is_column else next(i for i, row in enumerate(rows) if len(row.filled) > 1)
    found = options.header
    if found is None and is_column:
        cell = rows[0].filled[0]
        is_input = len(cell.split()) > _MOST_WORDS_IN_A_NAME or forms.form_of(cell)
        found = False if is_input or not options.schema else None
    elif found is None:
        found = _is_header(rows[index:], inputs, labels)
    shown = abridged([cell[:40] for cell in rows[index].filled], 4)
    if found is None and (not options.schema or trained.header):
        raise (Unlabelled if is_column else InputError)(
            f"Row {rows[index].number} of {file} ({shown}) may be a header or an example. Pass "
            "--header or --no-header (`header=`)."
        )
    if found and options.header is None:
        say(
            f"{file}: row {rows[index].number} is read as a header ({shown}). If it is an example, "
            "pass --no-header (`header=False`)."
        )
    return index, bool(found), is_column


def _keys(*names: str | int) -> set[str]:
    return {key(name) for name in names if not forms.is_number(str(name))}


def _has_names_below(rows: list[Row], names: set[str]) -> bool:
    """A title may be a word such as `Review`."""
    return any(len(r.filled) > 1 and names & set(map(key, r.filled)) for r in rows[:3])


def _is_one_column(rows: list[Row]) -> bool:
    """Texts that are not quoted may hold the delimiter. In a wider table, lone cells are rare."""
    is_wide = [len(row.cells) > 1 for row in rows]
    if 2 * sum(is_wide) < len(rows) or not any(len(row.filled) > 1 for row in rows):
        return True
    return 10 * is_wide[is_wide.index(True) :].count(False) > len(rows)


def _is_header(rows: list[Row], inputs: set[str], labels: set[str]) -> bool | None:
    """Whether the first row is one. `None` if it looks like both a header and an example."""
    first, plain = rows[0], list(map(key, rows[0].filled))
    if len(first.filled) == 1 and plain[0] in inputs:
        return True
    below = [row.cells for row in rows[1:] if row.cells != first.cells]
    if _counts_columns([*filter(name_in, first.filled)]):
        return True
    if _rises_evenly(first.filled) and not (below and _rises_evenly(below[0])):
        pairs = (pair for row in below for pair in zip(first.cells, row, strict=False))
        has_label = any(x == y and x.strip() and not forms.is_number(x) for x, y in pairs)
        return None if has_label else True
    if not below:
        return not all(map(forms.is_number, first.filled))
    is_name = is_example = is_brief = is_long = False
    columns = zip(first.cells, zip_longest(*below, fillvalue=""), strict=False)
    for written, column in sorted(columns, key=lambda pair: forms.is_number(pair[0])):
        cell = name_in(written)
        if is_example and forms.is_number(cell):
            break  # Further numbers can tell no more.
        cells = list(filter(None, map(str.strip, column)))
        if not cell or not cells:
            continue
        repeats = 2 * len(set(cells)) <= len(cells)
        shapes = {forms.form_of(x) for x in cells[:_CELLS_TO_JUDGE] if x.lower() not in _MISSING}
        are_codes = None not in shapes
        if cell in cells or cell.lower().endswith(IMAGE_SUFFIXES + RECORDING_SUFFIXES):
            is_example = True
        elif key(cell) in labels and (repeats or are_codes or len(cells) < 4):
            return True
        elif key(cell) in inputs and (not repeats or forms.are_wordy(cells[:50])):
            is_name = True
        elif are_codes:
            is_name |= forms.form_of(cell) not in shapes and cell.lower() not in _MISSING
        elif repeats:
            is_capital = cell[0].isupper() and not any(x[0].isupper() for x in cells)
            is_name |= is_capital and not {cell.lower()} & {*cells, *_MISSING}
        else:
            words, size = len(cell.split()), median(map(len, cells))
            is_brief |= words < _MOST_WORDS_IN_A_NAME and 2 * len(cell) < size
            is_long |= words > _MOST_WORDS_IN_A_NAME or (words == 1 and 20 < size < 2 * len(cell))
    if is_name:
        return None if is_example or is_long else True
    is_example |= all(map(forms.is_number, first.filled))
    return False if is_example and not is_brief else None


def _counts_columns(cells: list[str]) -> bool:
    """As `0,1` and `v1,v2` do."""
    stem = cells[0].rstrip("0123456789") if cells else ""
    counts = ({f"{stem}{first + at}" for at in range(len(cells))} for first in (0, 1))
    is_numbered = stem.isidentifier() and len(cells) > 1 and set(cells) in counts
    return is_numbered or cells == list(map(str, range(len(cells))))


def _rises_evenly(cells: Sequence[str]) -> bool:
    """As the times or the wavelengths in a header do."""
    steps = np.diff([float(cell.replace(",", ".")) for cell in cells if forms.is_number(cell)])
    return len(steps) >= max(3, len(cells) // 2) and bool(np.ptp(steps) < 0.05 * steps.min())


def _usual_width(rows: list[Row], delimiter: str | None) -> int:
    """Without spilt text: the cells that only a few rows fill, or that continue a sentence."""
    shortest = min((len(row.cells) for row in rows if len(row.cells) > 1), default=1)
    ends = sorted(
        next(end for end in range(len(row.cells), 0, -1) if row.cells[end - 1].strip())
        for row in rows
    )
    usual = ends[int(0.9 * (len(rows) - 1))]
    # The longest signals fill the cells that pad the others.
    if shortest >= ends[-1] > usual >= FEWEST_STEPS:
        beyond = [cell for row in rows for cell in row.cells[usual:]]
        return ends[-1] if forms.are_numbers(beyond) else usual
    if delimiter is None or shortest >= usual:
        return usual
    last_cells = {row.cells[-1].strip() for row in rows if len(row.cells) == shortest} - {""}

    def is_cut(row: Row) -> bool:
        cell = row.cells[shortest].strip()
        follows_space = row.cells[shortest].startswith(" ") and not forms.is_code(cell)
        # A cut before the label pushes that into a further cell.
        return follows_space or row.cells[-1].strip() in last_cells

    longer = [row for row in rows if any(map(str.strip, row.cells[shortest:]))]
    return shortest if 2 * sum(map(is_cut, longer)) >= len(longer) else usual


def without_repeated_header(table: Table) -> Table:
    """Files that were joined end to end each bring their own header."""
    if not table.has_header or len(table.named) < 2:  # In a lone column, its name may be an input.
        return table
    names = [key(table.names[index]) for index in table.named]
    starts = {table.names[index].casefold() for index in table.named}
    codes, firsts = table.distinct(table.named[0])
    are_repeats = np.array([cell.casefold() in starts for cell in texts_of(firsts)], bool)[codes]
    for row in np.flatnonzero(are_repeats):
        own = [key(table.text(column, row)) for column in table.named]
        are_repeats[row] = own == names
        if own != names and sorted(own) == sorted(names):
            raise InputError(
                f"{table.place(row)} is the header again, in another order. Give all rows the same "
                "order of columns."
            )
    if not are_repeats.any():
        return table
    repeats = table.rows[are_repeats].tolist()
    say(f"{table.origin}: left out the repeated header in row {abridged(repeats)}.")
    overflow = {row: text for row, text in table.overflow.items() if row not in repeats}
    return replace(table.where(~are_repeats), overflow=overflow)
