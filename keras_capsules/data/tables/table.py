"""An Arrow table that knows where it is from."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keras_capsules._errors import InputError
from keras_capsules.data.cells import retyped, texts_of, trimmed, without_views
from keras_capsules.data.examples import abridged
from keras_capsules.data.frames import BLOCK_ROWS, arrow_parts
from keras_capsules.data.schema import Series
from keras_capsules.data.tables.names import key, name_in

MAX_CELL_CHARACTERS = 10_000_000
MAX_UNPACKED_BYTES = 4 * 2**30
# Rows times columns may be this many times the cells that are written, or this many in all.
_MOST_SPARSITY, _ALWAYS_ALLOWED_CELLS = 100, 1_000_000
_MOST_SAMPLED_ROWS, _FEWEST_SAMPLED_ROWS, _SAMPLED_CELLS = 1000, 30, 25_000
_BLOCK_CELLS = 2**22


@dataclass(frozen=True)
class Table:
    """Some or all of a source's rows. Without a header, the columns' names are their numbers.

    Attributes:
        rows: Each row's number in the source.
        delimiter: What parts the cells, in a format where a text can hold it by mistake.
        overflow: For a row with too many cells, by its number, all from the last column on.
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
    overflow: Mapping[int, str] = field(default_factory=dict)
    encoding: str | None = None
    input_column: int | None = None
    tokens: str | None = None
    series: Series | None = None

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def origin(self) -> str:
        return str(self.file or "the table")

    def place(self, row: Any) -> str:
        return f"Row {self.rows[row]} of {self.origin}"

    @cached_property
    def names(self) -> list[str]:
        return list(map(name_in, self.cells.column_names))

    @cached_property
    def named(self) -> list[int]:
        return [index for index, name in enumerate(self.names) if name]

    def names_of(self, columns: Iterable[int]) -> tuple[str, ...]:
        return tuple(self.names[index] or str(index) for index in columns)

    def texts(self, index: int) -> list[str]:
        return texts_of(self.cells.column(index))

    def text(self, index: int, row: Any) -> str:
        return texts_of(self.cells.column(index).slice(row, 1))[0]

    def distinct(self, index: int) -> tuple[np.ndarray, Any]:
        """Returns (the number of each row's value, the values in the order that they appear)."""
        column = trimmed(self.cells.column(index))
        with suppress(pa.ArrowNotImplementedError):
            return pc.index_in(column, values := pc.unique(column)).to_numpy(), values
        _, firsts, codes = np.unique(np.array(self.texts(index), object), True, True)
        return np.argsort(np.argsort(firsts))[codes], column.take(np.sort(firsts))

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
        blank = ~np.isin(self.rows, list(self.overflow))
        for column in self.cells.columns:
            if not blank.any():
                break
            blank[blank] = [not text for text in texts_of(column.filter(pa.array(blank)))]
        return blank

    @cached_property
    def _keys(self) -> list[str]:
        return list(map(key, self.names))

    @cached_property
    def _by_key(self) -> dict[str, list[int]]:
        columns: dict[str, list[int]] = defaultdict(list)
        for index in self.named:
            columns[self._keys[index]].append(index)
        return columns

    def matches(self, name: str | int) -> list[int]:
        """The columns of this name, or else the one of this number, from 0."""
        found = self._by_key.get(key(name), [])
        if not found and str(name).isdecimal() and int(name) < len(self.names):
            return [int(name)]
        return [index for index in found if self.names[index] == str(name)] or found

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

    def called(self, names: re.Pattern[str], among: Iterable[int]) -> list[int]:
        return [index for index in among if names.fullmatch(self._keys[index])]

    @property
    def listing(self) -> str:
        if self.has_header or not len(self):
            return f"Its columns are {abridged(self.names_of(self.named), 40)}."
        first = abridged([self.text(index, 0)[:20] for index in self.named])
        return f"It has no header, and its columns 0 to {len(self.named) - 1} start with {first}."

    def with_overflow(self, inputs: list[int]) -> "Table":
        """Cells beyond the last column are the rest of its text, if that column is the input."""
        if not self.overflow:
            return self
        last = len(self.names) - 1
        if self.delimiter is None or inputs != [last]:
            raise InputError(
                f"Row {min(self.overflow)} of {self.origin} has more than {last + 1} cells. Put "
                f"quotes round a text that holds {self.delimiter or ','!r}, or give the further "
                "column a name."
            )
        pairs = zip(self.rows.tolist(), self.cells.column(last).to_pylist(), strict=True)
        texts = pa.array([self.overflow.get(row, text) for row, text in pairs], pa.string())
        cells = self.cells.set_column(last, self.cells.field(last), texts)
        return replace(self, cells=cells, overflow={})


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
            overflow={row: text for block in blocks for row, text in block.overflow.items()},
        )
        return table if with_blank_rows else table.where(~table.are_blank())


def stream_of(frame: Any, file: Path | None = None) -> TableStream:
    """From a data frame, or anything else that Arrow can stream."""

    def blocks() -> Iterator[Table]:
        done = 0
        for part in arrow_parts(frame, file):
            if not part.num_columns:
                raise InputError(f"{file or 'The table'} has no columns and no rows. Check it.")
            names = [name for name in part.column_names if name_in(name)]
            has_header = names != list(map(str, range(len(names))))
            columns = [retyped(column, without_views) for column in part.columns]
            part = pa.table(columns, part.column_names, metadata=part.schema.metadata)
            size = min(BLOCK_ROWS, _BLOCK_CELLS // max(1, len(columns)) + 1)
            for start in range(0, max(1, len(part)), size):
                cells = part.slice(start, size)
                yield Table(cells, done + 1 + np.arange(len(cells)), file, has_header)
                done += len(cells)

    is_sized = isinstance(frame, Sized) and not isinstance(frame, Mapping)
    return TableStream(blocks(), len(frame) if is_sized else None)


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
