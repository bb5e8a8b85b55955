"""What a table's file holds: numbered rows of cells, each the text that was written."""

from typing import Any, NamedTuple

MAX_FIELD_CHARACTERS = 10_000_000
Cell = str | list[str]


class Row(NamedTuple):
    number: int
    cells: list[Cell]


class Grid(NamedTuple):
    """`columns` is set where the format names them; otherwise a header may be among the rows."""

    rows: list[Row]
    columns: list[str] | None = None
    delimiter: str | None = None


def from_records(records: list[tuple[int, dict[str, Any]]]) -> Grid:
    columns = list(dict.fromkeys(key for _, record in records for key in record))
    rows = [Row(n, [to_cell(record.get(key)) for key in columns]) for n, record in records]
    return Grid(rows, columns)


def to_cell(value: Any) -> Cell:
    if isinstance(value, list):
        return [str(to_cell(item)) for item in value]
    if value is None or value != value:
        return ""
    if isinstance(value, float) and value.is_integer():  # Spreadsheets store 7 as 7.0.
        return str(int(value))
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
