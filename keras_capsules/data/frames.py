"""Data frames of any library, as Arrow tables."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa

from keras_capsules._errors import InputError

BLOCK_ROWS = 4096


def is_frame(source: Any) -> bool:
    """A single column has the same interface as a table, but has a type of its own."""
    is_column = hasattr(type(source), "dtype") or isinstance(source, pa.ChunkedArray)
    streams = hasattr(source, "__arrow_c_stream__") and not is_column
    return streams or isinstance(source, Mapping) or hasattr(type(source), "with_format")


def arrow_parts(frame: Any, file: Path | None) -> Iterator[pa.Table]:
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
