"""Writing Arrow tables, a block at a time, as one CSV, JSON Lines or Parquet file."""

import csv
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, count
from pathlib import Path
from typing import Any, TextIO

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic_core import to_jsonable_python

from keras_capsules._errors import InputError
from keras_capsules._files import writing_whole
from keras_capsules.data.cells import MIXED, values_of

_NUMBER = re.compile(r"\s*[-+] ?[$€£]?(?=[.,]?\d)[\d.,' \xa0]+([eE][-+]?\d+)?[%$€£]?\s*")
_SEPARATOR = b"separator"


def labels_field(name: str, separator: str) -> Any:
    """A column of several labels a row, which a CSV file holds in one cell."""
    return pa.field(name, pa.list_(pa.string()), metadata={_SEPARATOR: separator})


def check_format(file: Path) -> None:
    if file.suffix.lower() not in _WRITERS:
        raise InputError(
            f"The answers' file must end in one of {', '.join(_WRITERS)}. A spreadsheet opens the "
            f"first. Received: {file}"
        )


def write_table(out: Path | TextIO, blocks: Iterable[pa.Table], overwrite: bool = False) -> None:
    """Writes a file wholly or not at all. A stream gets CSV. There must be one block or more."""
    if not isinstance(out, Path):
        return _stream_csv(out, iter(blocks))
    with writing_whole(out, overwrite) as partial:
        _WRITERS[out.suffix.lower()](partial, iter(blocks))


def write_records(file: Path, records: Sequence[Mapping[str, Any]]) -> None:
    """A CSV file for programs and spreadsheets alike, with a column for each key."""
    names = list(dict.fromkeys(name for record in records for name in record))
    write_rows(file, [names, *([record.get(name) for name in names] for record in records)])


def write_rows(file: Path, rows: Iterable[Sequence[Any]]) -> None:
    with file.open("w", encoding="utf-8", errors="backslashreplace", newline="") as opened:
        csv.writer(opened).writerows(
            [_inert(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
        )


def distinct(names: Iterable[str], taken: Iterable[str] = ()) -> list[str]:
    """A name that is in use gets `_2`, and an empty one its column's number."""
    used, found = set(taken), []
    for position, written in enumerate(names):
        name = stem = written or str(position)
        numbers = count(2)
        while name in used:
            name = f"{stem}_{next(numbers)}"
        used.add(name)
        found.append(name)
    return found


def _write_csv(file: Path, blocks: Iterator[pa.Table]) -> None:
    # Without a byte-order mark, Excel would read the file in the system's own encoding.
    with file.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as opened:
        _stream_csv(opened, blocks)


def _stream_csv(stream: TextIO, blocks: Iterator[pa.Table]) -> None:
    writer, first = csv.writer(stream), next(blocks)
    writer.writerow(map(_inert, first.column_names))
    for block in chain([first], blocks):
        columns = map(_as_texts, block.schema, block.columns)
        writer.writerows([_inert(cell or "") for cell in row] for row in zip(*columns, strict=True))


def _inert(text: str) -> str:
    """A leading apostrophe stops a spreadsheet from running the cell as a formula."""
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(text)
    return f"'{text}" if is_formula else text


def _as_texts(field: Any, column: Any) -> list[str | None]:
    if separator := (field.metadata or {}).get(_SEPARATOR):
        return [separator.decode().join(labels) for labels in values_of(column)]
    return list(map(_as_text, values_of(column)))


def _as_text(cell: Any) -> str | None:
    if isinstance(cell, list | dict):
        return _as_json(cell)
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    return None if cell is None or cell != cell else str(cell)


def _as_json(value: Any) -> str:
    def plain(other: Any) -> Any:
        return _as_text(other) if isinstance(other, bytes) else to_jsonable_python(other)

    try:
        return json.dumps(value, ensure_ascii=False, allow_nan=False, default=plain)
    except ValueError:  # JSON has no NaN.
        return _as_json(json.loads(json.dumps(value, default=plain), parse_constant=lambda _: None))


def _write_json(file: Path, blocks: Iterator[pa.Table]) -> None:
    with file.open("w", encoding="utf-8", errors="backslashreplace", newline="") as opened:
        for block in blocks:
            keys = distinct(block.column_names)
            rows = zip(*map(values_of, block.columns), strict=True)
            opened.writelines(_as_json(dict(zip(keys, row, strict=True))) + "\n" for row in rows)


def _write_parquet(file: Path, blocks: Iterator[pa.Table]) -> None:
    def stored(field: Any, column: Any) -> Any:
        if column.type != MIXED:
            return column
        texts = _as_texts(field, column)
        return pa.array([x and x.encode(errors="backslashreplace") for x in texts], pa.string())

    tables = (
        pa.table([*map(stored, block.schema, block.columns)], distinct(block.column_names))
        for block in blocks
    )
    with pq.ParquetWriter(file, (first := next(tables)).schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


_WRITERS: dict[str, Callable[[Path, Iterator[pa.Table]], None]] = {
    ".csv": _write_csv,
    ".jsonl": _write_json,
    ".ndjson": _write_json,
    ".parquet": _write_parquet,
}
