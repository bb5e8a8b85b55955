"""Files of records with named fields: JSON Lines, a JSON array, and FASTA."""

import json
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from keras_capsules._errors import InputError
from keras_capsules.data.cells import column_of, sort_of, type_for
from keras_capsules.data.frames import BLOCK_ROWS
from keras_capsules.data.options import ReadOptions
from keras_capsules.data.tables.table import Table, TableStream, check_density
from keras_capsules.data.texts import SURROGATE, TextFile

MAX_NESTING = 100
# Each record with its number in the file.
Records = Iterator[tuple[int, dict[str, Any]]]


def in_blocks(items: Iterable[Any], size: int) -> Iterator[list[Any]]:
    """The first may be empty."""
    rest = iter(items)
    yield list(islice(rest, size))
    while block := list(islice(rest, size)):
        yield block


def stream_records(
    file: Path, records: Records, types: Mapping[str, Any], **known: Any
) -> Iterator[Table]:
    """`known` are further fields of each `Table`."""
    names = [SURROGATE.sub("\ufffd", name) for name in types]
    for block in in_blocks(records, BLOCK_ROWS):
        columns = [column_of([x.get(name) for _, x in block], types[name]) for name in types]
        yield Table(pa.table(columns, names), np.array([n for n, _ in block], int), file, **known)


def read_json(file: Path, options: ReadOptions) -> TableStream:
    """Reads the file twice, since any row may bring a further column, or another type."""
    text, count, cells = TextFile(file, options), 0, 0
    sorts: dict[str, set[Hashable]] = defaultdict(set)
    for number, record in _json_records(file, text):
        for name, value in record.items():
            sorts[name].add(sort_of(value))
        if _is_too_deep(record):
            raise _too_deep(file, number)
        count, cells = count + 1, cells + len(record)
    if not sorts:
        raise InputError(f"{file} is empty, so it holds no table. Check the path.")
    check_density(file, count, len(sorts), cells)
    types = {name: type_for(found) for name, found in sorts.items()}
    records = _json_records(file, text)
    return TableStream(stream_records(file, records, types, encoding=text.code_page), count)


def _json_records(file: Path, text: TextFile) -> Records:
    is_array = next(filter(str.strip, text), "").lstrip().startswith("[")
    for number, line in enumerate(["".join(text)] if is_array else text, start=1):
        if line.strip():
            try:
                value = json.loads(line, strict=False)
            except RecursionError:
                raise _too_deep(file, number) from None
            except ValueError as error:
                raise InputError(
                    f"Row {number} of {file} is not JSON ({error}). The file must hold one object "
                    "a line, or one array of objects."
                ) from None
            for row, record in enumerate(value, start=1) if is_array else [(number, value)]:
                if not isinstance(record, dict):
                    raise InputError(
                        f"Row {row} of {file} must be an object, like "
                        '{"text": ..., "label": ...}.'
                    )
                yield row, record


def _is_too_deep(record: dict[str, Any]) -> bool:
    level: list[Any] = [record]
    for _ in range(MAX_NESTING + 1):
        inner = (x for part in level for x in (part.values() if isinstance(part, dict) else part))
        if not (level := [x for x in inner if isinstance(x, list | dict)]):
            return False
    return True


def _too_deep(file: Path, number: int) -> InputError:
    return InputError(
        f"Row {number} of {file} is nested deeper than the limit of {MAX_NESTING} levels. "
        "Flatten or remove that field."
    )


def read_fasta(file: Path, options: ReadOptions) -> TableStream:
    def records() -> Records:
        start, name = 0, ""
        parts: list[str] = []
        lines = map(str.strip, TextFile(file, options, quietly=True))
        for number, line in enumerate(chain(lines, [">"]), 1):  # The mark ends the last sequence.
            if line.startswith(">"):
                if start:
                    yield start, {"id": name, "sequence": "".join(parts)}
                start, name, parts = number, line[1:].strip(), []
            elif line and not line.startswith(";"):
                if not start:
                    raise InputError(
                        f"Row {number} of {file} must start with > and the name of a sequence, as "
                        "in a FASTA file. Add that line."
                    )
                parts += line.split()

    types = dict.fromkeys(("id", "sequence"), pa.string())
    return TableStream(stream_records(file, records(), types, input_column=1, tokens="3-mers"))
