"""CSV and TSV files."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from keras_capsules._console import say
from keras_capsules._errors import InputError
from keras_capsules.data.options import ReadOptions
from keras_capsules.data.readers.forms import is_number
from keras_capsules.data.readers.grids import MAX_FIELD_CHARACTERS, Grid, Row
from keras_capsules.data.readers.line_lists import read_line_list
from keras_capsules.data.texts import decode

_DELIMITERS = "\t,;|"
_ROWS_TO_JUDGE = 200


def read_delimited(file: Path, options: ReadOptions) -> Grid:
    lines = _lines(file, options.encoding)
    with _field_limit():
        if lines and (declared := re.fullmatch(r'"?sep=(.)"?[,;\t]*[\r\n]+', lines[0], re.I)):
            delimiter, lines[0] = declared[1], "\n"
        elif listed := read_line_list(lines):
            return listed
        else:
            delimiter = _find_delimiter(lines, file)
        if delimiter == "\t" and _is_plain_tsv(lines, file):
            rows = [Row(n, line.rstrip("\r\n").split("\t")) for n, line in enumerate(lines, 1)]
        else:
            rows = _parse(lines, delimiter, file)
    return Grid(rows, delimiter=delimiter, lines=lines)


def _lines(file: Path, encoding: str | None) -> list[str]:
    text = decode(file.read_bytes(), file, encoding).removesuffix("\x1a")
    if 4 * text.count("\0") > len(text):
        raise InputError(
            f"{file} is full of zero bytes. If it is UTF-16 without a byte-order mark, pass "
            "--encoding utf-16-le (`encoding=`)."
        )
    # Files that were joined end to end each bring their own byte-order mark.
    return re.findall(r"[^\r\n]+(?:\r\n?|\n)?|\r\n?|\n", re.sub(r"(?<=[\r\n])\ufeff", "", text))


@contextmanager
def _field_limit() -> Iterator[None]:
    previous = csv.field_size_limit(MAX_FIELD_CHARACTERS)
    try:
        yield
    finally:
        csv.field_size_limit(previous)


def _find_delimiter(lines: Sequence[str], file: Path) -> str:
    fits = {delimiter: _fit(lines, delimiter) for delimiter in _DELIMITERS}
    best = [delimiter for delimiter, fit in fits.items() if fit == max(fits.values())]
    if len(best) > 1 and best[0] != "\t":  # Texts seldom hold tabs.
        raise InputError(
            f"The rows of {file} could be parted by {best[0]!r} or by {best[1]!r}. Add a header, "
            f"or a first line such as sep={best[1]}"
        )
    return best[0]


def _fit(lines: Sequence[str], delimiter: str) -> tuple[float, ...]:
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


def _reader(lines: Sequence[str], delimiter: str, strict: bool) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _is_plain_tsv(lines: Sequence[str], file: Path) -> bool:
    """Many TSV files do not quote, so a text in them may open a quote that it never closes."""
    filled = (line for line in lines if line.strip())
    body = list(itertools.dropwhile(lambda line: "\t" not in line, filled))
    if len({line.count("\t") for line in body}) != 1 or not any(map(_has_loose_quote, body)):
        return False
    try:
        rows = [row for row in _parse(lines, "\t", file) if any(row.cells)]
    except InputError:
        return True
    joined = next((row for row in rows if row.has_line_break), None)
    if joined is None:
        return False
    # Both readings are well formed. A file that quotes would double the quotes in its texts, and
    # lines that are rows have labels, which repeat.
    if len(body) > len(rows) + 1 and not any('""' in line for line in body):
        cells = [[cell.strip() for cell in line.split("\t")] for line in body]
        loose = [row for row, line in zip(cells, body, strict=True) if line.count('"') % 2]
        for column in range(len(cells[0])):
            counts = Counter(row[column] for row in cells)
            if all(counts[row[column]] > 1 and '"' not in row[column] for row in loose):
                say(f"{file}: each line is read as a row, and quotes as part of the texts.")
                return True
    raise InputError(
        f"Row {joined.number} of {file} opens a quote that a later line closes, so these may be "
        "several rows or one. Save the table as CSV, where that is clear."
    )


def _has_loose_quote(line: str) -> bool:
    cells = map(str.strip, line.split("\t")) if '"' in line else ()
    return any(c.startswith('"') and not re.fullmatch(r'"(?:[^"]|"")*+"', c) for c in cells)


def _parse(lines: Sequence[str], delimiter: str, file: Path) -> list[Row]:
    reader = _reader(lines, delimiter, strict=True)
    rows, line = [], 1
    try:
        for cells in reader:
            rows.append(Row(line, tuple(cells)))
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"Row {line} of {file} cannot be read ({error}). Look for a quote that is not closed, "
            'or for text after a closing one; a quote inside a quoted cell is written "".'
        ) from None
    return rows
