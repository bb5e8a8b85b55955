"""An Arrow table that knows where it is from, and the names that say what a column holds."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from keras_capsules._errors import InputError
from keras_capsules.data.cells import texts_of
from keras_capsules.data.examples import abridged
from keras_capsules.data.schema import Series

INPUT_NAMES = {
    "text", "sentence", "review", "message", "content", "body", "comment", "commenttext", "tweet",
    "question", "query", "utterance", "sms", "document", "path", "file", "filename", "filepath",
    "image", "imagepath",
}  # fmt: skip
LABEL_NAMES = {
    "label", "labels", "class", "classes", "category", "categories", "target", "intent",
    "sentiment", "tag", "tags", "topic", "emotion", "diagnosis", "y",
}  # fmt: skip
BLOCK_ROWS = 4096
MAX_CELL_CHARACTERS = 10_000_000
MAX_UNPACKED_BYTES = 4 * 2**30
# Rows times columns may be this many times the cells that are written, or this many in all.
_MOST_SPARSITY, _ALWAYS_ALLOWED_CELLS = 100, 1_000_000
_MOST_SAMPLED_ROWS, _FEWEST_SAMPLED_ROWS, _SAMPLED_CELLS = 1000, 30, 25_000
_NAMELESS = re.compile(r"Unnamed: \d+|__index_level_\d+__")


def key(name: object) -> str:
    """A column's name, whatever its case and spacing."""
    return re.sub(r"[\s_\u200b\ufeff-]+", "", str(name)).casefold()


def name_in(cell: str) -> str:
    """Without what pandas calls a column that has no name."""
    return "" if _NAMELESS.fullmatch(cell.strip()) else cell.strip()


@dataclass(frozen=True)
class Table:
    """Some or all of a source's rows. Without a header, the columns' names are their numbers.

    Attributes:
        rows: Each row's number in the source.
        delimiter: What parts the cells, in a format where a text can hold it by mistake.
        spills: For a row with too many cells, by its number, all from the last column on.
        encoding: The file's, if it is not Unicode.
        input_column: Where the format itself says which column the inputs are in.
        tokens: Where the format says how its texts are split.
        series: How its rows were joined from those of the source, if they were.
    """

    cells: pa.Table
    rows: np.ndarray
    file: Path | None = None
    has_header: bool = True
    delimiter: str | None = None
    spills: Mapping[int, str] = field(default_factory=dict)
    encoding: str | None = None
    input_column: int | None = None
    tokens: str | None = None
    series: Series | None = None

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def origin(self) -> str:
        return str(self.file or "the table")

    def place(self, row: int) -> str:
        return f"Row {self.rows[row]} of {self.origin}"

    @cached_property
    def names(self) -> list[str]:
        return list(map(name_in, self.cells.column_names))

    @cached_property
    def named(self) -> list[int]:
        return [index for index, name in enumerate(self.names) if name]

    def texts(self, index: int) -> list[str]:
        if index not in self._texts:
            self._texts[index] = texts_of(self.cells.column(index))
        return self._texts[index]

    @cached_property
    def _texts(self) -> dict[int, list[str]]:
        return {}

    @cached_property
    def sample(self) -> "Table":
        """Enough rows to judge a column by. Their step is odd, since rows often alternate."""
        most = _SAMPLED_CELLS // max(1, len(self.names))
        step = len(self) // min(max(most, _FEWEST_SAMPLED_ROWS), _MOST_SAMPLED_ROWS) | 1
        return self.where(np.arange(len(self)) % step == 0)

    def where(self, kept: np.ndarray) -> "Table":
        if kept.all():
            return self
        return replace(self, cells=self.cells.filter(pa.array(kept)), rows=self.rows[kept])

    def are_blank(self) -> np.ndarray:
        """Whether each row is empty. Few are still in question after the first column."""
        blank = ~np.isin(self.rows, list(self.spills))
        for column in self.cells.columns:
            if not blank.any():
                break
            blank[blank] = [not text for text in texts_of(column.filter(pa.array(blank)))]
        return blank

    @cached_property
    def _by_key(self) -> dict[str, list[int]]:
        columns: dict[str, list[int]] = defaultdict(list)
        for index in self.named:
            columns[key(self.names[index])].append(index)
        return columns

    def matches(self, name: str | int) -> list[int]:
        """The columns of this name, or else the one of this number, from 0."""
        found = self._by_key.get(key(name), [])
        if not found and str(name).isdecimal() and int(name) < len(self.names):
            return [int(name)]
        return [index for index in found if self.names[index] == name] or found

    def has(self, name: str) -> bool:
        return key(name) in self._by_key

    def index(self, name: str | int, error: type[InputError] = InputError) -> int:
        """`error` is raised if there is no such column."""
        found = self.matches(name)
        if len(found) != 1:
            raise (InputError if found else error)(
                f"There are {len(found) or 'no'} columns named {name!r} in {self.origin}. "
                f"{self.listing} Give one by name, or by number from 0."
            )
        return found[0]

    def called(self, names: set[str], among: list[int]) -> list[int]:
        return [index for index in among if key(self.names[index]) in names]

    @property
    def listing(self) -> str:
        if self.has_header or not len(self):
            return f"Its columns are {abridged([self.names[i] for i in self.named], 40)}."
        first = abridged([self.sample.texts(index)[0][:20] for index in self.named])
        return f"It has no header, and its columns 0 to {len(self.named) - 1} start with {first}."


class TableStream(NamedTuple):
    """A source's rows in one block or more, which may be read only as they are asked for, once.

    Attributes:
        size: About how many rows there are.
        unpacked_bytes: What all the rows would take, where the file is compressed.
        to_copy: A block's cells as they are written out again, where reading that costs more.
    """

    blocks: Iterator[Table]
    size: int | None = None
    unpacked_bytes: int = 0
    to_copy: Callable[[Table], Any] = lambda table: table.cells

    def whole(self, with_blank_rows: bool = False) -> Table:
        blocks = [next(self.blocks)]
        check_unpacked_size(blocks[0].origin, self.unpacked_bytes)
        blocks += self.blocks
        table = replace(
            blocks[0],
            cells=pa.concat_tables([block.cells for block in blocks]),
            rows=np.concatenate([block.rows for block in blocks]),
            spills={row: text for block in blocks for row, text in block.spills.items()},
        )
        return table if with_blank_rows else table.where(~table.are_blank())


def with_spills(table: Table, inputs: list[int]) -> Table:
    """Cells beyond the last column are the rest of its text, if that column holds the inputs."""
    if not table.spills:
        return table
    last, first = len(table.names) - 1, min(table.spills)
    if table.delimiter is None or inputs != [last]:
        raise InputError(
            f"Row {first} of {table.origin} has more than {last + 1} cells. Put quotes round a "
            f"text that holds {table.delimiter or ','!r}, or give the further column a name."
        )
    pairs = zip(table.rows.tolist(), table.cells.column(last).to_pylist(), strict=True)
    texts = pa.array([table.spills.get(row, text) for row, text in pairs], pa.string())
    cells = table.cells.set_column(last, table.cells.field(last), texts)
    return replace(table, cells=cells, spills={})


def check_density(file: Path, rows: int, columns: int, written: int) -> None:
    """Every row is given every column, so a small file could otherwise fill the memory."""
    if rows * columns > max(_MOST_SPARSITY * written, _ALWAYS_ALLOWED_CELLS):
        raise InputError(
            f"{file} has {rows:,} rows and {columns:,} columns, but only {written:,} cells. "
            "Give every row the same columns."
        )


def check_unpacked_size(file: object, size: int) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise InputError(
            f"{file} unpacks to {size / 2**30:,.1f} GiB, and the limit is "
            f"{MAX_UNPACKED_BYTES >> 30} GiB. Save only the columns that are needed, or as CSV."
        )
