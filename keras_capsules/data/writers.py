"""Writing a table as CSV, JSON Lines or Parquet, a block of rows at a time."""

import csv
import json
import pickle
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import Any, TextIO

from pydantic_core import to_jsonable_python

from keras_capsules._errors import InputError, import_extra
from keras_capsules._files import writing_whole

Rows = Sequence[Sequence[Any]]
# The Arrow types of those columns that have one, by position.
Types = dict[int, Any]
_NUMBER = re.compile(r"\s*[-+] ?[$€£]?(?=[.,]?\d)[\d.,' \xa0]+([eE][-+]?\d+)?[%$€£]?\s*")


class Labels(list[str]):
    """Several labels, which a CSV file holds in one cell."""

    def __init__(self, names: Iterable[str], separator: str) -> None:
        super().__init__(names)
        self.separator = separator


def check_format(file: Path) -> None:
    if file.suffix.lower() not in _WRITERS:
        raise InputError(
            f"The answers' file must end in one of {', '.join(_WRITERS)}. A spreadsheet opens the "
            f"first. Received: {file}"
        )


def write_table(
    out: Path | TextIO,
    names: list[str],
    types: Types,
    blocks: Iterable[Rows],
    overwrite: bool = False,
) -> None:
    """Writes a file wholly or not at all. A stream gets CSV."""
    if not isinstance(out, Path):
        return _stream_csv(out, names, blocks)
    with writing_whole(out, overwrite) as partial:
        _WRITERS[out.suffix.lower()](partial, names, types, blocks)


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


def _write_csv(file: Path, names: list[str], _: Types, blocks: Iterable[Rows]) -> None:
    # Without a byte-order mark, Excel would read the file in the system's own encoding.
    with file.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as opened:
        _stream_csv(opened, names, blocks)


def _stream_csv(stream: TextIO, names: list[str], blocks: Iterable[Rows]) -> None:
    writer = csv.writer(stream)
    writer.writerow(map(_inert, names))
    for rows in blocks:
        writer.writerows([_inert(_as_text(cell) or "") for cell in row] for row in rows)


def _inert(text: str) -> str:
    """A leading apostrophe stops a spreadsheet from running the cell as a formula."""
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(text)
    return f"'{text}" if is_formula else text


def _as_text(cell: Any) -> str | None:
    if isinstance(cell, Labels):
        return cell.separator.join(cell)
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


def _write_json(file: Path, names: list[str], _: Types, blocks: Iterable[Rows]) -> None:
    keys = distinct(names)
    with file.open("w", encoding="utf-8", errors="backslashreplace", newline="") as opened:
        for rows in blocks:
            opened.writelines(_as_json(dict(zip(keys, row, strict=True))) + "\n" for row in rows)


def _write_parquet(file: Path, names: list[str], types: Types, blocks: Iterable[Rows]) -> None:
    """A column's type is known only once all its cells are, so the blocks wait on the disk."""
    parquet = import_extra("pyarrow.parquet", "tables", "Writing Parquet")
    import pyarrow as arrow

    found: list[Any] = [types.get(index, arrow.null()) for index in range(len(names))]
    with tempfile.TemporaryFile(dir=file.parent) as waiting:
        for rows in blocks:
            pickle.dump(columns := list(zip(*rows, strict=True)), waiting)
            for index in set(range(len(names))) - types.keys():
                found[index] = found[index] and _widened(found[index], columns[index])
        schema = arrow.schema(
            zip(distinct(names), (t or arrow.string() for t in found), strict=True)
        )
        with parquet.ParquetWriter(file, schema) as writer:
            for columns in _unpickled(waiting):
                arrays = [
                    arrow.array(cells, kind)
                    if kind
                    else arrow.array(map(_as_utf8, cells), "string")
                    for cells, kind in zip(columns, found, strict=True)
                ]
                writer.write_table(arrow.table(arrays, schema=schema))


def _widened(kind: Any, cells: Sequence[Any]) -> Any:
    """The type that holds these cells too, or `None` if only their texts can be stored."""
    import pyarrow as arrow

    # Given several types, Arrow would force the cells into the first, as a time of day into a date.
    samples = ([cell] for cell in {type(cell): cell for cell in cells}.values())
    try:
        kinds = [kind, *(arrow.array(some).type for some in (cells, *samples))]
        schemas = [arrow.schema([("", each)]) for each in kinds]
        wider = arrow.unify_schemas(schemas, promote_options="permissive").types[0]
    except (arrow.ArrowException, OverflowError, UnicodeError):
        return None
    return None if "struct<>" in str(wider) else wider  # Parquet has no empty objects.


def _as_utf8(cell: Any) -> bytes | None:
    text = _as_text(cell)
    return None if text is None else text.encode(errors="backslashreplace")


def _unpickled(file: Any) -> Iterator[Any]:
    end = file.tell()
    file.seek(0)
    while file.tell() < end:
        yield pickle.load(file)


_WRITERS: dict[str, Callable[[Path, list[str], Types, Iterable[Rows]], None]] = {
    ".csv": _write_csv,
    ".jsonl": _write_json,
    ".ndjson": _write_json,
    ".parquet": _write_parquet,
}
