"""Finding where a table starts, and whether its first row names the columns."""

import re
from collections.abc import Sequence
from pathlib import Path
from statistics import median

from keras_capsules._console import say
from keras_capsules._errors import InputError
from keras_capsules.data.examples import abridged
from keras_capsules.data.image_files import IMAGE_SUFFIXES
from keras_capsules.data.labels import Unlabelled
from keras_capsules.data.options import ReadOptions
from keras_capsules.data.readers.forms import form_of, is_code, is_number, sample
from keras_capsules.data.readers.grids import Grid, Row, check_density
from keras_capsules.data.readers.tables.table import INPUT_NAMES, LABEL_NAMES, Table, as_list, key

ROWS_BEFORE_A_HEADER = 20
_CELLS_TO_COMPARE = 2_000_000


def find_header(file: Path, grid: Grid, options: ReadOptions) -> Table:
    rows = [row for row in grid.rows if has_content(row.cells)]
    if grid.columns is not None and rows:
        return Table(file, [name.strip() for name in grid.columns], rows, True)
    wide = [i for i, row in enumerate(rows[:ROWS_BEFORE_A_HEADER]) if len(_texts(row)) > 1]
    if not wide:
        raise Unlabelled(
            f"{file} holds no table. It needs a column of inputs and a column of labels, parted "
            "by commas, semicolons or tabs."
        )
    widths = [len(row.cells) for row in rows]
    check_density(file, len(rows), max(widths), sum(widths))
    start, has_header = (0, False) if options.header is False else _start(file, rows, wide, options)
    if start:
        say(f"{file}: left out the title in row {abridged([row.number for row in rows[:start]])}.")
    if has_header:
        names, body = names_in(rows[start]), without_repeats(file, rows[start], rows[start + 1 :])
        if not body:
            raise InputError(
                f"{file} has a header but no rows. If it has no header, pass --no-header."
            )
    else:
        body = rows[start:]
        names = list(map(str, range(_usual_width(body, grid))))
    return Table(file, names + [""] * (max(widths[start:]) - len(names)), body, has_header)


def _start(file: Path, rows: list[Row], wide: list[int], options: ReadOptions) -> tuple[int, bool]:
    """Returns (the index of the table's first row, whether that is a header)."""
    trained = [
        *(options.inherited("input_columns") or ()),
        *(options.inherited("label_columns") or ()),
    ]
    wanted = [*as_list(options.text_column), *as_list(options.label_column), *trained]
    known = INPUT_NAMES | LABEL_NAMES | {key(name) for name in wanted if not is_number(str(name))}
    asked = [*as_list(options.label_column), *(options.inherited("label_columns") or ())]
    labels = known & {*LABEL_NAMES, *map(key, asked)}
    for index in wide[:4]:  # A title may have several cells too, but not for long.
        is_named = known & set(map(key, _texts(rows[index])))
        if is_named and (not _is_example(rows, index) or _heads_labels(rows, index, labels)):
            return index, True
    first, below = rows[wide[0]], sample(rows[wide[0] + 1 :])
    if options.header or _is_example(rows, wide[0]):
        return wide[0], bool(options.header)
    if _counts_columns(first) or _names_columns(first, below):
        say(
            f"{file}: row {first.number} is read as a header ({abridged(_texts(first), 4)}). "
            "If it is an example, pass --no-header (`header=False`)."
        )
        return wide[0], True
    if options.inherited("header") is False or all(map(is_number, _texts(first))):
        return wide[0], False
    raise InputError(
        f"Row {first.number} of {file} ({abridged([t[:40] for t in _texts(first)], 4)}) may be a "
        "header or an example. Pass --header or --no-header (`header=`)."
    )


def _is_example(rows: list[Row], index: int) -> bool:
    """A row is no header if it names an image, or if a value recurs in its column, as labels do."""
    first = [str(cell).strip() for cell in rows[index].cells]
    if len((INPUT_NAMES | LABEL_NAMES) & set(map(key, first))) > 1 or _counts_columns(rows[index]):
        return False
    if any(cell.lower().endswith(IMAGE_SUFFIXES) for cell in first):
        return True
    for row in sample(rows, _CELLS_TO_COMPARE // len(first) + 1):
        cells = [str(cell).strip() for cell in row.cells]
        if cells != first and any(a and a == b for a, b in zip(first, cells, strict=False)):
            return True
    return False


def _heads_labels(rows: list[Row], index: int, names: set[str]) -> bool:
    """Whether one of these names stands above labels, and is not among them."""
    first = rows[index].cells
    for column in {key(cell): i for i, cell in enumerate(first) if key(cell) in names}.values():
        others = (row.cells for row in rows if row.cells != first)
        cells = [str(own[column]).strip() for own in others if column < len(own)]
        distinct = set(cells)
        # Above other words, `class` may be a word to classify.
        are_labels = 2 * len(distinct) <= len(cells) or all(map(is_number, distinct))
        if cells and are_labels and key(first[column]) not in map(key, distinct):
            return True
    return False


def _counts_columns(row: Row) -> bool:
    """As in `0,1` or `label,1,2,3,4`, which is how pandas names the columns of an array."""
    texts = _texts(row)
    numbers = [text for text in texts if text.isdecimal()]
    starts = (0, 1) if len(numbers) > 3 else (0,) if numbers == texts else ()
    return any(numbers == [str(start + i) for i in range(len(numbers))] for start in starts)


def _names_columns(first: Row, below: Sequence[Row]) -> bool:
    """Whether a cell is unlike its column, as a word above numbers is, and none is like it."""
    verdicts = set()
    are_titles = all(text[0].isupper() and text[-1] not in ".!?" for text in _texts(first))
    for column, cell in enumerate(first.cells):
        cells = [str(row.cells[column]).strip() for row in below if column < len(row.cells)]
        if _is_filled(cell) and any(cells):
            verdicts.add(_is_name_of(str(cell).strip(), list(filter(None, cells)), are_titles))
    return not below or (True in verdicts and False not in verdicts)


def _is_name_of(name: str, cells: list[str], is_title: bool) -> bool | None:
    """`None` if there is no telling, as for a word above labels."""
    forms = set(map(form_of, cells))
    if None not in forms:
        return True if form_of(name) not in forms else None
    if 2 * len(set(cells)) <= len(cells):
        return None
    words, lengths = len(name.split()), list(map(len, cells))
    counts = sorted(len(cell.split()) for cell in cells)
    # A few words, where nearly every text has more, and most have twice as many.
    is_brief = words <= 4 and words < counts[len(counts) // 20] and 2 * words <= median(counts)
    if is_title and is_brief:
        return True
    if words > 2:
        return 2 * len(name) < min(lengths)
    is_word_above_phrases = words == 1 < median(counts)
    return is_word_above_phrases or 2 * len(name) < median(lengths) or None


def names_in(header: Row) -> list[str]:
    return [re.sub(r"^Unnamed: \d+$", "", str(cell).strip()) for cell in header.cells]


def without_repeats(file: Path, header: Row, rows: list[Row]) -> list[Row]:
    """Files that were joined end to end each bring their own header."""
    names = list(map(key, _texts(header)))
    starts = {"", *(text.casefold() for text in _texts(header))}
    repeats = set()
    for row in rows:
        if row.cells and str(row.cells[0]).strip().casefold() in starts:
            own = list(map(key, _texts(row)))
            if own == names:
                repeats.add(row.number)
            elif sorted(own) == sorted(names):
                raise InputError(
                    f"Row {row.number} of {file} is the header again, in another order. Give all "
                    "rows the same order of columns."
                )
    if repeats:
        say(f"{file}: left out the repeated header in row {abridged(sorted(repeats))}.")
    return [row for row in rows if row.number not in repeats]


def _usual_width(rows: list[Row], grid: Grid) -> int:
    """Without spilt text: the cells that only a few rows fill, or that continue a sentence."""
    shortest = min((len(row.cells) for row in rows if len(row.cells) > 1), default=1)
    ends = sorted(
        next(end for end in range(len(row.cells), 0, -1) if _is_filled(row.cells[end - 1]))
        for row in rows
    )
    usual = ends[int(0.9 * (len(rows) - 1))]
    return shortest if shortest < usual and _run_on(rows, shortest, grid) else usual


def _run_on(rows: list[Row], width: int, grid: Grid) -> bool:
    """Whether the longer rows hold a cut text, and not a column that the others leave out."""
    if grid.delimiter is None:
        return True
    last_cells = {str(row.cells[-1]).strip() for row in rows if len(row.cells) == width} - {""}

    def is_cut(row: Row) -> bool:
        cell = str(row.cells[width])
        follows_space = f"{grid.delimiter} {cell}" in row.text
        # A cut before the label pushes that into a further cell.
        return (follows_space and not is_code(cell)) or str(row.cells[-1]).strip() in last_cells

    longer = sample([row for row in rows if has_content(row.cells[width:])])
    return 2 * sum(map(is_cut, longer)) >= len(longer)


def has_content(cells: Sequence[object]) -> bool:
    return any(map(_is_filled, cells))


def _is_filled(cell: object) -> bool:
    return bool(cell.strip() if isinstance(cell, str) else cell)


def _texts(row: Row) -> list[str]:
    return [str(cell).strip() for cell in row.cells if _is_filled(cell)]
