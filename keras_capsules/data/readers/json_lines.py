"""JSON Lines files, and JSON files of one array of objects."""

import json
import re
from pathlib import Path
from typing import Any

from keras_capsules._errors import InputError
from keras_capsules.data.options import ReadOptions
from keras_capsules.data.readers.grids import Grid, from_records, too_deep
from keras_capsules.data.texts import decode


def read_json_lines(file: Path, options: ReadOptions) -> Grid:
    text = decode(file.read_bytes(), file, options.encoding)
    is_array = text.lstrip().startswith("[")
    records: list[tuple[int, Any]] = []
    for number, line in enumerate([text] if is_array else re.split(r"\r\n|\r|\n", text), start=1):
        if line.strip():
            try:
                value = json.loads(line.removeprefix("\ufeff"), strict=False)
            except RecursionError:
                raise too_deep(file, number) from None
            except ValueError as error:
                raise InputError(
                    f"Row {number} of {file} is not JSON ({error}). The file must hold one object "
                    "a line, or one array of objects."
                ) from None
            records += enumerate(value, start=1) if is_array else [(number, value)]
    for number, record in records:
        if not isinstance(record, dict):
            raise InputError(
                f'Row {number} of {file} must be an object, like {{"text": ..., "label": ...}}.'
            )
    return from_records(file, records)
