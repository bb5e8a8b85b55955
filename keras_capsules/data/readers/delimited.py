"""CSV and TSV files, and other lines of cells."""

import csv
import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from keras_capsules._errors import InputError
from keras_capsules.data.options import ReadOptions
from keras_capsules.data.readers import line_lists, quotes
from keras_capsules.data.readers.header import Layout, Row, find_layout, without_repeated_header
from keras_capsules.data.tables.forms import is_number
from keras_capsules.data.tables.table import BLOCK_ROWS, Table, TableStream, check_density
from keras_capsules.data.texts import TextFile

_DELIMITERS = "\t,;|"
_BLOCK_CHARACTERS, _THREADS = 2**23, 2
# The first rows decide the delimiter and the header.
_LINES_TO_JUDGE, _CHARACTERS_TO_JUDGE = 200, 2**18


def read_delimited(file: Path, options: ReadOptions) -> TableStream:
    text = TextFile(file, options)
    start = _take(iter(text), _LINES_TO_JUDGE, _CHARACTERS_TO_JUDGE)
    if 4 * sum(line.count("\0") for line in start) > sum(map(len, start)):
        raise InputError(
            f"{file} is full of zero bytes. If it is UTF-16 without a byte-order mark, pass "
            "--encoding utf-16-le (`encoding=`)."
        )
    if any(line.strip().lower() == "@data" for line in start) and start[0][:1] in "@#%":
        raise InputError(f"{file} is no plain table. Rename it to end in .ts or .arff.")
    first = next(filter(str.strip, start), "").strip()
    declared = start and re.fullmatch(r'"?sep=(.)"?[,;\t]*[\r\n]+', start[0], re.I)
    delimiter = "\t" if options.delimiter == "tab" else options.delimiter
    delimiter = delimiter or (declared[1] if declared else None)
    if not delimiter and line_lists.is_fasttext(first):
        return line_lists.read_fasttext(file, text)
    lines = _Lines(text, skips_first=bool(declared))
    if not delimiter and (split := line_lists.splitter_for(first)):
        parser = _Parser(file, None, split)
    else:
        delimiter = delimiter or _find_delimiter(start, file)
        is_quoted = options.quotes
        if is_quoted is None:
            is_quoted = delimiter != "\t" or quotes.tabs_are_quoted(file, lines)
        split = None if is_quoted else partial(_unquoted, delimiter)
        parser = _Parser(file, delimiter, split, is_wary=is_quoted and options.quotes is None)
    blocks = map(without_repeated_header, parser.blocks(lines, options, text.code_page))
    return TableStream(blocks, text.count_lines())


@dataclass(frozen=True)
class _Lines:
    text: TextFile
    skips_first: bool

    def __iter__(self) -> Iterator[str]:
        return chain(["\n"], islice(self.text, 1, None)) if self.skips_first else iter(self.text)


@dataclass(frozen=True)
class _Parser:
    """`split` parts a line where quotes mean nothing. `is_wary` looks for stray quotes."""

    file: Path
    delimiter: str | None
    split: Callable[[str], list[str]] | None
    is_wary: bool = False

    def blocks(
        self, lines: Iterable[str], options: ReadOptions, encoding: str | None
    ) -> Iterator[Table]:
        rest = iter(lines)
        head, number = self._rows(_take(rest, BLOCK_ROWS, _CHARACTERS_TO_JUDGE), rest, 1, [])
        layout = find_layout(self.file, head, options, self.delimiter)
        head = [row for row in head if row.number >= layout.start]
        width = len(layout.names)
        # A spreadsheet that has cut some texts gives all the other rows empty cells.
        ends = [row.cells[width:] for row in head if len(row.cells) > 1]
        is_padded = len(set(map(len, ends))) == 1 and any(end and not any(end) for end in ends)

        def table(cells: Any, numbers: Any, spills: dict[int, str]) -> Table:
            cells, rows = cells.rename_columns(layout.names), np.array(numbers, int)
            return Table(
                cells, rows, self.file, layout.has_header, self.delimiter, spills, encoding
            )

        def unquoted(block: list[str], text: str, number: int) -> Table:
            if (cells := self._plain(text, width)) is not None and len(cells) == len(block):
                return table(cells, number + np.arange(len(block)), {})
            return table(
                *self._columns(self._rows(block, iter(()), number, [])[0], layout, is_padded)
            )

        yield table(*self._columns(head, layout, is_padded))
        waiting: deque[Future[Table]] = deque()
        with ThreadPoolExecutor(_THREADS) as pool:  # Arrow parses while further lines are read.
            while block := _take(rest, BLOCK_ROWS, _BLOCK_CHARACTERS):
                if '"' in (text := "".join(block)):
                    rows, number = self._rows(block, rest, number, head)
                    waiting.append(pool.submit(table, *self._columns(rows, layout, is_padded)))
                else:
                    waiting.append(pool.submit(unquoted, block, text, number))
                    number += len(block)
                if len(waiting) > _THREADS:
                    yield waiting.popleft().result()
            yield from (each.result() for each in waiting)

    def _plain(self, text: str, width: int) -> Any:
        """Arrow is far quicker, but it forgives stray quotes, so it gets only lines without any."""
        names, content = list(map(str, range(width))), text.encode()
        with suppress(pa.ArrowInvalid):  # A row has more cells or fewer.
            return self.delimiter and pyarrow.csv.read_csv(
                pa.py_buffer(content),
                pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=2**22),
                pyarrow.csv.ParseOptions(delimiter=self.delimiter),
                pyarrow.csv.ConvertOptions(
                    check_utf8=False, column_types=dict.fromkeys(names, pa.string())
                ),
            )
        return None

    def _rows(
        self, block: list[str], rest: Iterator[str], number: int, head: list[Row]
    ) -> tuple[list[Row], int]:
        """The rows that start in `block`, and the number of the line after them."""
        end = number + len(block)
        if self.split or not any('"' in line for line in block):
            split = self.split or partial(_unquoted, self.delimiter)
            return [Row(n, split(line), line) for n, line in enumerate(block, number)], end
        assert self.delimiter
        rows, unread = [], iter(block)
        with quotes.cell_limit():
            for row in quotes.quoted_rows(self.file, chain(unread, rest), number, self.delimiter):
                rows.append(row)
                if not unread.__length_hint__():  # type: ignore[attr-defined]
                    end = row.number + len(re.findall(r"\r\n?|\n|[^\r\n]\Z", row.text))
                    break
        if self.is_wary:
            quotes.refuse_swallowed_rows(self.file, rows, head, self.delimiter)
        return rows, end

    def _columns(
        self, rows: list[Row], layout: Layout, is_padded: bool
    ) -> tuple[Any, list[int], dict[int, str]]:
        width = len(layout.names)
        rows = [row for row in rows if width == 1 or len(row.cells) > 1 or row.filled]
        check_density(self.file, len(rows), width, sum(len(row.cells) for row in rows))
        spills = {
            row.number: self._spill(row, width, is_padded)
            for row in rows
            if len(row.cells) > width and any(map(str.strip, row.cells[width:]))
        }
        padded = ([*row.cells[:width], *[""] * (width - len(row.cells))] for row in rows)
        columns = [pa.array(x, pa.string()) for x in [*zip(*padded, strict=True)] or [()] * width]
        return pa.table(columns, layout.names), [row.number for row in rows], spills

    def _spill(self, row: Row, width: int, is_padded: bool) -> str:
        delimiter = self.delimiter or " "
        rest = [cell.lstrip(" ") for cell in row.cells[width - 1 :]]
        written = row.text.rstrip("\r\n").split(delimiter)
        if len(written) == len(row.cells) and not is_padded and written[width - 1][:1] != '"':
            rest = written[width - 1 :]
        elif self.split:
            rest = list(row.cells[width - 1 :])
        elif '"' in row.text:  # The spaces inside a quote are kept.
            with quotes.cell_limit():
                rest = next(csv.reader([row.text], delimiter=delimiter, skipinitialspace=True))
            rest = rest[width - 1 :]
        while not rest[-1].strip():
            rest.pop()
        return delimiter.join(rest)


def _unquoted(delimiter: str | None, line: str) -> list[str]:
    return line.rstrip("\r\n").split(delimiter)


def _take(lines: Iterator[str], most: int, most_characters: int) -> list[str]:
    """A few lines at least, however long they are."""
    block: list[str] = []
    for line in lines:
        block.append(line)
        most_characters -= len(line)
        if len(block) == most or (most_characters < 0 and len(block) > 30):
            break
    return block


def _find_delimiter(lines: list[str], file: Path) -> str:
    with quotes.cell_limit():
        fits = {delimiter: _fit(lines, delimiter) for delimiter in _DELIMITERS}
    best = [delimiter for delimiter, fit in fits.items() if fit == max(fits.values())]
    if len(best) > 1 and best[0] != "\t":  # Texts seldom hold tabs.
        raise InputError(
            f"Row 1 of {file}, like the rows below it, could be parted by {best[0]!r} or by "
            f"{best[1]!r}. Choose with --delimiter (`delimiter=`)."
        )
    return best[0]


def _fit(lines: list[str], delimiter: str) -> tuple[float, ...]:
    """How well `delimiter` cuts the first rows: evenly, outside quotes, and round numbers."""
    rows: list[list[str]] = []
    with suppress(csv.Error):  # The real reading reports it.
        rows += filter(any, csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
    widths = Counter(len(row) for row in rows if len(row) > 1)
    if not widths:
        return (0,)
    loose_quotes = sum("".join(row).count('"') for row in rows)
    are_numbers = all(map(is_number, islice(chain.from_iterable(rows), 2000)))
    return max(widths.values()) / len(rows), -loose_quotes, are_numbers
