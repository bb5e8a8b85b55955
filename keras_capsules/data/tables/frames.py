"""Tables that Arrow can stream: data frames, and what most formats' readers return."""

from collections.abc import Iterator, Mapping, Sized
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from keras_capsules._errors import InputError
from keras_capsules.data.cells import retyped, without_views
from keras_capsules.data.tables.table import BLOCK_ROWS, Table, TableStream, name_in

_BLOCK_CELLS = 2**22


def is_frame(source: Any) -> bool:
    """A single column has the same interface as a table, but has a type of its own."""
    is_column = hasattr(type(source), "dtype") or isinstance(source, pa.ChunkedArray)
    streams = hasattr(source, "__arrow_c_stream__") and not is_column
    return streams or isinstance(source, Mapping) or hasattr(type(source), "with_format")


def stream_of(frame: Any, file: Path | None = None, **known: Any) -> TableStream:
    """`known` are further fields of each `Table`."""
    size = len(frame) if isinstance(frame, Sized) and not isinstance(frame, Mapping) else None
    return TableStream(_blocks(frame, file, known), size)


def _blocks(frame: Any, file: Path | None, known: dict[str, Any]) -> Iterator[Table]:
    done = 0
    for part in _parts(frame, file):
        names = [name for name in part.column_names if name_in(name)]
        has_header = names != list(map(str, range(len(names))))
        columns = [retyped(column, without_views) for column in part.columns]
        part = pa.table(columns, part.column_names, metadata=part.schema.metadata)
        size = min(BLOCK_ROWS, _BLOCK_CELLS // max(1, len(columns)) + 1)
        for start in range(0, max(1, len(part)), size):
            cells = part.slice(start, size)
            yield Table(cells, done + 1 + np.arange(len(cells)), file, has_header, **known)
            done += len(cells)


def _parts(frame: Any, file: Path | None) -> Iterator[pa.Table]:
    """At least one, so that a table without rows still has its columns."""
    try:
        if isinstance(frame, Mapping):
            frame = pa.table(dict(frame))
        if hasattr(frame, "__arrow_c_stream__"):
            is_reader = isinstance(frame, pa.RecordBatchReader)
            reader = frame if is_reader else pa.RecordBatchReader.from_stream(frame)
            schema, parts = reader.schema, (pa.table(batch) for batch in reader if len(batch))
        else:  # Hugging Face's data sets hold Arrow, but do not offer its interface.
            schema = frame.features.arrow_schema if frame.features else pa.schema([])
            parts = frame.with_format("arrow").iter(BLOCK_ROWS)
        first = next(parts, None)
        yield schema.empty_table() if first is None else first
        yield from parts
    except InputError:
        raise
    except (pa.ArrowException, ValueError, TypeError, OverflowError, OSError) as error:
        cause = "; ".join(map(str, error.args))
        remedy = "Save it again" if file else "Give each column its own name, and one type of value"
        raise InputError(f"{file or 'The table'} cannot be read ({cause}). {remedy}.") from None
