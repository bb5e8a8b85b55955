"""Table files to numbered rows of cells. Every cell stays the text that was written."""

import csv
import io
import itertools
import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from keras_capsules._errors import InputError, import_extra
from keras_capsules.data.texts import decode

MAX_FIELD_CHARACTERS = 10_000_000
_DELIMITERS = "\t,;|"
_ROWS_TO_JUDGE = 200
Cell = str | list[str]


class Row(NamedTuple):
    number: int
    cells: list[Cell]


class Grid(NamedTuple):
    """`columns` is set where the format names them; otherwise a header may be among the rows."""

    rows: list[Row]
    columns: list[str] | None = None
    delimiter: str | None = None


def read_delimited(file: Path, encoding: str | None) -> Grid:
    text = decode(file.read_bytes(), file, encoding).removesuffix("\x1a")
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


def read_json_lines(file: Path, encoding: str | None) -> Grid:
    text = decode(file.read_bytes(), file, encoding)
    is_array = text.lstrip().startswith("[")
    records: list[tuple[int, Any]] = []
    for number, line in enumerate([text] if is_array else re.split(r"\r\n|\r|\n", text), start=1):
        if line.strip():
            try:
                value = json.loads(line, strict=False)
            except (ValueError, RecursionError) as error:
                raise InputError(
                    f"Row {number} of {file} is not JSON ({error}). Mend it."
                ) from None
            records += enumerate(value, start=1) if is_array else [(number, value)]
    for number, record in records:
        if not isinstance(record, dict):
            raise InputError(
                f'Row {number} of {file} must be an object, like {{"text": ..., "label": ...}}.'
            )
    return _from_records(records)


def read_parquet(file: Path, encoding: str | None) -> Grid:
    parquet = import_extra("pyarrow.parquet", "tables", "Reading Parquet")
    try:
        return _from_records(list(enumerate(parquet.read_table(file).to_pylist(), start=1)))
    except (ValueError, OSError) as error:
        raise InputError(f"{file} cannot be read as Parquet ({error}). Save it again.") from None


def read_spreadsheet(file: Path, encoding: str | None) -> Grid:
    calamine = import_extra("python_calamine", "tables", "Reading spreadsheets")
    try:
        book = calamine.CalamineWorkbook.from_path(str(file))
        sheets = {
            sheet.name: book.get_sheet_by_name(sheet.name).to_python(skip_empty_area=False)
            for sheet in book.sheets_metadata
            if sheet.visible == calamine.SheetVisibleEnum.Visible
        }
    except calamine.CalamineError as error:
        raise InputError(
            f"{file} cannot be read as a spreadsheet ({error}). Save it again."
        ) from None
    tables = {
        name: rows
        for name, rows in sheets.items()
        if sum(sum(cell != "" for cell in row) > 1 for row in rows) > 1
    }
    if len(tables) > 1:
        raise InputError(
            f"{file} has tables on the sheets {', '.join(map(repr, tables))}. "
            "Save the one to read as a file of its own."
        )
    rows: list[Any] = next(iter(tables.values()), [])
    return Grid([Row(number, list(map(_cell, row))) for number, row in enumerate(rows, start=1)])


def _from_records(records: list[tuple[int, dict[str, Any]]]) -> Grid:
    columns = list(dict.fromkeys(key for _, record in records for key in record))
    rows = [Row(n, [_cell(record.get(key)) for key in columns]) for n, record in records]
    return Grid(rows, columns)


def _cell(value: Any) -> Cell:
    if isinstance(value, list):
        return [str(_cell(item)) for item in value]
    if value is None or value != value:
        return ""
    if isinstance(value, float) and value.is_integer():  # Spreadsheets store 7 as 7.0.
        return str(int(value))
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


READERS = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt"), read_delimited),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), read_json_lines),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), read_spreadsheet),
    ".parquet": read_parquet,
}
