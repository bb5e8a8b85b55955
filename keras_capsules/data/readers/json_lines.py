"""JSON Lines files, and JSON files of one array of objects."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from keras_capsules._errors import InputError
from keras_capsules.data.options import ReadOptions
from keras_capsules.data.readers.grids import Grid, check_density, record_row, too_deep
from keras_capsules.data.texts import Lines


def read_json_lines(file: Path, options: ReadOptions) -> Grid:
    """Reads the file twice, since any row may bring a further column."""
    lines, count, cells = Lines(file, options.encoding), 0, 0
    names: dict[str, None] = {}
    for _, record in _records(file, lines):
        names |= dict.fromkeys(record)
        count, cells = count + 1, cells + len(record)
    check_density(file, count, len(names), cells)
    columns = list(names)
    rows = (record_row(file, number, record, columns) for number, record in _records(file, lines))
    return Grid(rows, columns, size=count)


def _records(file: Path, lines: Lines) -> Iterator[tuple[int, dict[str, Any]]]:
    is_array = next(filter(str.strip, lines), "").lstrip().startswith("[")
    for number, line in enumerate(["".join(lines)] if is_array else lines, start=1):
        if line.strip():
            try:
                value = json.loads(line, strict=False)
            except RecursionError:
                raise too_deep(file, number) from None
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
