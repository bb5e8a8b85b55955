"""CSV and TSV files."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from keras_capsules._console import say
from keras_capsules._errors import InputError
from keras_capsules.data.options import ReadOptions
from keras_capsules.data.readers.forms import is_number
from keras_capsules.data.readers.grids import MAX_FIELD_CHARACTERS, Grid, Row
from keras_capsules.data.readers.line_lists import read_line_list
from keras_capsules.data.texts import Lines

_DELIMITERS = "\t,;|"
_ROWS_TO_JUDGE = 200


def read_delimited(file: Path, options: ReadOptions) -> Grid:
    lines = Lines(file, options.encoding)
    start = list(itertools.islice(lines, _ROWS_TO_JUDGE))
    if 4 * sum(line.count("\0") for line in start) > sum(map(len, start)):
        raise InputError(
            f"{file} is full of zero bytes. If it is UTF-16 without a byte-order mark, pass "
            "--encoding utf-16-le (`encoding=`)."
        )
    declared = start and re.fullmatch(r'"?sep=(.)"?[,;\t]*[\r\n]+', start[0], re.I)
    if not declared and (listed := read_line_list(lines)):
        return listed._replace(size=lines.count)

    def body() -> Iterator[str]:
        return (
            itertools.chain(["\n"], itertools.islice(lines, 1, None)) if declared else iter(lines)
        )

    with _field_limit():
        delimiter = declared[1] if declared else _find_delimiter(lines, file)
    if delimiter == "\t" and _is_plain_tsv(body, file):
        rows = (Row(n, line.rstrip("\r\n").split("\t"), line) for n, line in enumerate(body(), 1))
        return Grid(rows, None, delimiter, lines.count)
    return Grid(_parse(body(), delimiter, file), None, delimiter, lines.count)


@contextmanager
def _field_limit() -> Iterator[None]:
    previous = csv.field_size_limit(MAX_FIELD_CHARACTERS)
    try:
        yield
    finally:
        csv.field_size_limit(previous)


def _find_delimiter(lines: Iterable[str], file: Path) -> str:
    fits = {delimiter: _fit(lines, delimiter) for delimiter in _DELIMITERS}
    best = [delimiter for delimiter, fit in fits.items() if fit == max(fits.values())]
    if len(best) > 1 and best[0] != "\t":  # Texts seldom hold tabs.
        raise InputError(
            f"The rows of {file} could be parted by {best[0]!r} or by {best[1]!r}. Add a header, "
            f"or a first line such as sep={best[1]}"
        )
    return best[0]


def _fit(lines: Iterable[str], delimiter: str) -> tuple[float, ...]:
    """How well `delimiter` cuts the first rows: evenly, outside quotes, and round numbers."""
    rows: list[list[str]] = []
    # A quote that swallows the rest of the file is reported by the real reading.
    with suppress(csv.Error):
        rows += itertools.islice(filter(any, _reader(lines, delimiter, False)), _ROWS_TO_JUDGE)
    widths = Counter(len(row) for row in rows if len(row) > 1)
    if not widths:
        return (0,)
    cells = [cell for row in rows for cell in row]
    quotes = sum(cell.count('"') for cell in cells)
    return max(widths.values()) / len(rows), -quotes, all(map(is_number, cells))


def _reader(lines: Iterable[str], delimiter: str, strict: bool) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _is_plain_tsv(lines: Callable[[], Iterator[str]], file: Path) -> bool:
    """Many TSV files do not quote, so a text in them may open a quote that it never closes."""

    def body() -> Iterator[str]:
        return itertools.dropwhile(lambda line: "\t" not in line, filter(str.strip, lines()))

    widths = Counter(line.count("\t") for line in body())
    if len(widths) != 1 or not any(map(_has_loose_quote, body())):
        return False
    joined, count = None, 0
    try:
        for row in _parse(lines(), "\t", file):
            count += any(row.cells)
            joined = joined or (row if row.has_line_break else None)
    except InputError:
        return True
    if joined is None:
        return False
    # Both readings are well formed. A file that quotes would double the quotes in its texts, and
    # lines that are rows have labels, which repeat.
    if widths.total() > count + 1 and not any('""' in line for line in body()):
        for column in range(min(widths) + 1):
            loose = {line.split("\t")[column].strip() for line in body() if line.count('"') % 2}
            cells = (line.split("\t")[column].strip() for line in body())
            counts = Counter(filter(loose.__contains__, cells))
            if all(counts[cell] > 1 and '"' not in cell for cell in loose):
                say(f"{file}: each line is read as a row, and quotes as part of the texts.")
                return True
    raise InputError(
        f"Row {joined.number} of {file} opens a quote that a later line closes, so these may be "
        "several rows or one. Save the table as CSV, where that is clear."
    )


def _has_loose_quote(line: str) -> bool:
    cells = map(str.strip, line.split("\t")) if '"' in line else ()
    return any(c.startswith('"') and not re.fullmatch(r'"(?:[^"]|"")*+"', c) for c in cells)


def _parse(lines: Iterable[str], delimiter: str, file: Path) -> Iterator[Row]:
    read, copies = itertools.tee(lines)
    reader, line = _reader(read, delimiter, strict=True), 1
    try:
        while True:
            rows = []
            with _field_limit():  # It is the process's, so it is put back before each pause.
                for cells in itertools.islice(reader, _ROWS_TO_JUDGE):
                    text = "".join(itertools.islice(copies, reader.line_num + 1 - line))
                    rows.append(Row(line, tuple(cells), text))
                    line = reader.line_num + 1
            if not rows:
                return
            yield from rows
    except csv.Error as error:
        raise InputError(
            f"Row {line} of {file} cannot be read ({error}). Look for a quote that is not closed, "
            'or for text after a closing one; a quote inside a quoted cell is written "".'
        ) from None
