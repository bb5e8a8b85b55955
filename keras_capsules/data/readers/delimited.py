"""CSV and TSV files."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from keras_capsules._errors import InputError
from keras_capsules.data.options import ReadOptions
from keras_capsules.data.readers.grids import MAX_FIELD_CHARACTERS, Grid, Row
from keras_capsules.data.texts import decode

_DELIMITERS = "\t,;|"
_ROWS_TO_JUDGE = 200


def read_delimited(file: Path, options: ReadOptions) -> Grid:
    text = decode(file.read_bytes(), file, options.encoding).removesuffix("\x1a")
    with _field_limit():
        if declared := re.match(r'"?sep=(.)"?[,;\t]*(?=[\r\n])', text, re.I):
            delimiter, text = declared[1], text[declared.end() :]
        else:
            delimiter = max(_DELIMITERS, key=lambda candidate: _regularity(text, candidate))
        return Grid(_parse(text, delimiter, file), delimiter=delimiter)


@contextmanager
def _field_limit() -> Iterator[None]:
    previous = csv.field_size_limit(MAX_FIELD_CHARACTERS)
    try:
        yield
    finally:
        csv.field_size_limit(previous)


def _regularity(text: str, delimiter: str) -> float:
    """The share of the first rows that `delimiter` cuts into one and the same number of cells."""
    rows = filter(any, _reader(text[:MAX_FIELD_CHARACTERS], delimiter, strict=False))
    widths = [len(row) for row in itertools.islice(rows, _ROWS_TO_JUDGE)]
    counts = Counter(width for width in widths if width > 1)
    return max(counts.values(), default=0) / max(1, len(widths))


def _is_plain_tsv(text: str, delimiter: str) -> bool:
    """Many TSV files do not quote, so a text in them may open a quote that it never closes."""
    if delimiter != "\t":
        return False
    lines = [line for line in re.split(r"[\r\n]+", text) if line.strip()]
    if len({line.count("\t") for line in itertools.dropwhile(lambda x: "\t" not in x, lines)}) != 1:
        return False
    cells = (cell.strip() for line in lines if '"' in line for cell in line.split("\t"))
    return any(c.startswith('"') and not re.fullmatch(r'"(?:[^"]|"")*+"', c) for c in cells)


def _reader(text: str, delimiter: str, strict: bool) -> Any:
    return csv.reader(
        io.StringIO(text, newline=""),
        delimiter=delimiter,
        quoting=csv.QUOTE_NONE if _is_plain_tsv(text, delimiter) else csv.QUOTE_MINIMAL,
        skipinitialspace=True,
        strict=strict,
    )


def _parse(text: str, delimiter: str, file: Path) -> list[Row]:
    reader = _reader(text, delimiter, strict=True)
    rows, line = [], 1
    try:
        for cells in reader:
            rows.append(Row(line, list(cells)))
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"Row {line} of {file} cannot be read ({error}). Look for a quote that is not closed, "
            'or for text after a closing one; a quote inside a quoted cell is written "".'
        ) from None
    return rows
