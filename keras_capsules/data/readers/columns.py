"""Finding a table's header, and the columns that hold its inputs and labels."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from keras_capsules._errors import InputError
from keras_capsules.data.examples import abridged
from keras_capsules.data.image_files import IMAGE_SUFFIXES
from keras_capsules.data.options import ReadOptions
from keras_capsules.data.readers.grids import Cell, Grid, Row

_INPUT_NAMES = {
    "text", "sentence", "review", "message", "content", "body", "comment", "commenttext", "tweet",
    "question", "query", "utterance", "sms", "document", "path", "file", "filename", "filepath",
    "image", "imagepath",
}  # fmt: skip
_LABEL_NAMES = {
    "label", "labels", "class", "classes", "category", "categories", "target", "intent",
    "sentiment", "tag", "tags", "topic", "emotion", "diagnosis", "y",
}  # fmt: skip
_ROWS_BEFORE_A_HEADER = 20
INDICATORS = {"0": 0, "1": 1, "0.0": 0, "1.0": 1, "false": 0, "true": 1}


def key(name: object) -> str:
    """A column's name, whatever its case and spacing."""
    return re.sub(r"[\s_-]+", "", str(name)).casefold()


@dataclass(frozen=True)
class Table:
    file: Path
    names: list[str]
    rows: list[Row]
    has_header: bool

    def column(self, index: int) -> list[Cell]:
        return [row.cells[index] if index < len(row.cells) else "" for row in self.rows]

    def matches(self, name: str | int) -> list[int]:
        """The columns of this name, or else the one of this number, from 0."""
        found = [i for i, own in enumerate(self.names) if own and key(own) == key(name)]
        if not found and str(name).isdecimal() and int(name) < len(self.names):
            return [int(name)]
        return found

    def index(self, name: str | int) -> int:
        found = self.matches(name)
        if len(found) != 1:
            raise InputError(
                f"{self.file} has {len(found) or 'no'} columns named {name!r}. {self.listing} "
                "Give one by name, or by number from 0."
            )
        return found[0]

    @property
    def listing(self) -> str:
        if self.has_header:
            return f"Its columns are {abridged([name for name in self.names if name], 40)}."
        first = abridged([str(cell)[:20] for cell in self.rows[0].cells])
        return f"It has no header, and its columns 0 to {len(self.names) - 1} start with {first}."


def find_header(file: Path, grid: Grid, options: ReadOptions) -> tuple[Table, int]:
    """Returns the table, and how many title rows and repeated headers it leaves out."""
    rows = [row for row in grid.rows if _filled(row)]
    if grid.columns is not None and rows:
        return Table(file, [name.strip() for name in grid.columns], rows, True), 0
    wanted = {key(name) for name in (options.text_column, *as_list(options.label_column))}
    known = (_INPUT_NAMES | _LABEL_NAMES | wanted) - {key(None)}
    known = {name for name in known if not name.isdecimal()}
    wide = [i for i, row in enumerate(rows[:_ROWS_BEFORE_A_HEADER]) if _filled(row) > 1]
    if not wide:
        raise InputError(
            f"{file} holds no table. It needs a column of texts or image paths and a column of "
            "labels, parted by commas, semicolons or tabs."
        )
    # A title may have several cells too, but not for long.
    named = [i for i in wide[:4] if known & set(map(key, rows[i].cells)) and not _is_data(rows, i)]
    start = named[0] if named and options.header is not False else wide[0]
    has_header = options.header
    if has_header is None:
        has_header = bool(named) or not _is_data(rows, start)
    width = max(len(row.cells) for row in rows[start:])
    if not has_header:
        start = 0 if options.header is False else start
        width = _usual_width(rows[start:])
        return Table(file, list(map(str, range(width))), rows[start:], False), start
    header = rows[start].cells
    body = [row for row in rows[start + 1 :] if row.cells != header]
    if not body:
        raise InputError(f"{file} has a header but no rows. If it has no header, pass --no-header.")
    names = [re.sub(r"^Unnamed: \d+$", "", str(cell).strip()) for cell in header]  # From pandas.
    names += [""] * (width - len(header))
    return Table(file, names, body, True), len(rows) - len(body) - 1


def _filled(row: Row) -> int:
    return sum(bool(cell.strip() if isinstance(cell, str) else cell) for cell in row.cells)


def _usual_width(rows: list[Row]) -> int:
    """Without the columns that only a few rows spill into."""
    ends = (max(i for i, cell in enumerate(row.cells) if str(cell).strip()) for row in rows)
    return sorted(ends)[int(0.9 * (len(rows) - 1))] + 1


def _is_data(rows: list[Row], index: int) -> bool:
    """A row is no header if it names an image, or if a value recurs in its column, as labels do."""
    first = [str(cell).strip() for cell in rows[index].cells]
    others = [row.cells for row in rows if row.cells != rows[index].cells]
    if len((_INPUT_NAMES | _LABEL_NAMES) & set(map(key, first))) > 1:
        return False
    return any(
        cell.lower().endswith(IMAGE_SUFFIXES)
        or (cell and any(i < len(cells) and str(cells[i]).strip() == cell for cells in others))
        for i, cell in enumerate(first)
    )


def as_list(columns: str | int | Sequence[str | int] | None) -> list[str | int]:
    if isinstance(columns, str | int):
        return [columns]
    return list(columns or ())


def choose_columns(table: Table, options: ReadOptions) -> tuple[int, list[int]]:
    """The input column and the label columns: as asked, as in training, by name, or by content."""

    def stated(given: list[str | int], role: str) -> list[int]:
        inherited = options.like.get(role, [])
        if not given and set(map(key, inherited)) <= set(map(key, table.names)):
            given = inherited
        return [table.index(name) for name in given]

    inputs = stated(as_list(options.text_column), "input_columns")
    labels = stated(as_list(options.label_column), "label_columns")
    taken = {*inputs, *labels}
    if options.group_column is not None:
        taken.update(table.matches(options.group_column))
    free = [i for i, name in enumerate(table.names) if name and i not in taken]
    values = {i: [str(cell).strip() for cell in table.column(i)] for i in free}

    if not inputs:
        inputs = [i for i in free if key(table.names[i]) in _INPUT_NAMES]
        others = [i for i in free if key(table.names[i]) not in _LABEL_NAMES]
        wordy = [i for i in others if _looks_like_input(values[i])]
        varied = [i for i in wordy if not _looks_like_labels(values[i])]
        inputs = inputs or varied or wordy or others
    if len(inputs) != 1:
        raise _undecided(table, "the texts or image paths", "--text-column", inputs)
    if not labels:
        free = [i for i in free if i != inputs[0]]
        labels = [i for i in free if key(table.names[i]) in _LABEL_NAMES]
        labels = labels or [i for i in free if _looks_like_labels(values[i])] or free
        are_indicators = all(v.lower() in INDICATORS for i in labels for v in set(values[i]))
        if not labels or (len(labels) > 1 and not are_indicators):
            raise _undecided(table, "the labels", "--label-column", labels)
    if inputs[0] in labels:
        raise InputError(f"The inputs and the labels of {table.file} must be different columns.")
    return inputs[0], labels


def names_images(values: Sequence[Cell]) -> bool:
    return 2 * sum(str(v).strip().lower().endswith(IMAGE_SUFFIXES) for v in values) > len(values)


def _looks_like_input(values: list[str]) -> bool:
    """Paths of images, or words or long strings of letters, which ids and dates are not."""
    wordy = sum(
        bool(re.search(r"[^\W\d]\S*\s+[^\W\d]|[^\W\da-zA-Z]{3}|[^\W\d]{20}", v)) for v in values
    )
    return names_images(values) or 2 * wordy > len(values)


def _looks_like_labels(values: list[str]) -> bool:
    return 1 < len(set(values)) <= len(values) / 2 and 2 * values.count("") < len(values)


def _undecided(table: Table, role: str, flag: str, candidates: list[int]) -> InputError:
    found = abridged([table.names[i] for i in candidates]) if candidates else "no column"
    argument = flag.removeprefix("--").replace("-", "_")
    return InputError(
        f"In {table.file}, {found} could be {role}. {table.listing} "
        f"Choose with {flag} (`{argument}=`)."
    )
