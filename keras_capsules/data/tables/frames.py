"""Tables that Arrow can stream: data frames, and what most formats' readers return."""

from collections.abc import Iterator, Mapping, Sized
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from keras_capsules.data.cells import retyped, without_views
from keras_capsules.data.frames import arrow_parts
from keras_capsules.data.tables.table import BLOCK_ROWS, Table, TableStream, name_in

_BLOCK_CELLS = 2**22


def stream_of(frame: Any, file: Path | None = None, **known: Any) -> TableStream:
    """`known` are further fields of each `Table`."""
    size = len(frame) if isinstance(frame, Sized) and not isinstance(frame, Mapping) else None
    return TableStream(_blocks(frame, file, known), size)


def _blocks(frame: Any, file: Path | None, known: dict[str, Any]) -> Iterator[Table]:
    done = 0
    for part in arrow_parts(frame, file):
        names = [name for name in part.column_names if name_in(name)]
        has_header = names != list(map(str, range(len(names))))
        columns = [retyped(column, without_views) for column in part.columns]
        part = pa.table(columns, part.column_names, metadata=part.schema.metadata)
        size = min(BLOCK_ROWS, _BLOCK_CELLS // max(1, len(columns)) + 1)
        for start in range(0, max(1, len(part)), size):
            cells = part.slice(start, size)
            yield Table(cells, done + 1 + np.arange(len(cells)), file, has_header, **known)
            done += len(cells)
