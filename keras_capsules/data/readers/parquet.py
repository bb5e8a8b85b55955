"""Parquet files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from keras_capsules._errors import InputError, import_extra
from keras_capsules.data.options import ReadOptions
from keras_capsules.data.readers.grids import Grid, Row, record_row

_ROWS_AT_ONCE, _BUFFER_BYTES = 1024, 2**20


def read_parquet(file: Path, options: ReadOptions) -> Grid:
    parquet = import_extra("pyarrow.parquet", "tables", "Reading Parquet")
    with _as_input_error(file), parquet.ParquetFile(file) as opened:
        metadata, schema = opened.metadata, opened.schema_arrow
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    # A value that repeats is stored once, but each row needs a pointer to it.
    pointers = 8 * metadata.num_rows * metadata.num_columns
    unpacked = pointers + sum(group.total_byte_size for group in groups)
    if len(set(schema.names)) < len(schema.names):
        raise InputError(f"{file} has two columns of one name. Rename one of them.")
    rows = _rows(parquet, file, schema.names)
    return Grid(rows, schema.names, None, metadata.num_rows, schema, unpacked)


def _rows(parquet: Any, file: Path, columns: list[str]) -> Iterator[Row]:
    options = {"buffer_size": _BUFFER_BYTES, "pre_buffer": False}
    with _as_input_error(file), parquet.ParquetFile(file, **options) as opened:
        batches = opened.iter_batches(_ROWS_AT_ONCE, use_threads=False)
        records = (record for batch in batches for record in batch.to_pylist())
        for number, record in enumerate(records, start=1):
            yield record_row(file, number, record, columns)


@contextmanager
def _as_input_error(file: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (ValueError, OSError) as error:
        raise InputError(f"{file} cannot be read as Parquet ({error}). Save it again.") from None
