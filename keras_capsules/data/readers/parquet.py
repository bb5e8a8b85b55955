"""Parquet files."""

import re
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from keras_capsules._errors import InputError
from keras_capsules.data.frames import BLOCK_ROWS
from keras_capsules.data.options import ReadOptions
from keras_capsules.data.tables.table import TableStream, stream_of

SHARD = re.compile(r"-\d{5}-of-(\d{5})(-[0-9a-f]+)?$")
_BUFFER_BYTES = 2**20


def read_parquet(file: Path, options: ReadOptions) -> TableStream:
    return read_shards([file])


def read_shards(files: list[Path]) -> TableStream:
    """Files with the same columns, end to end."""
    count = unpacked = 0
    schemas = []
    for file in files:
        try:
            metadata = pq.read_metadata(file)
            schemas.append(pq.read_schema(file))
        except (ValueError, OSError) as error:
            raise InputError(
                f"{file} cannot be read as Parquet ({error}). Save it again."
            ) from None
        if not schemas[-1].equals(schemas[0]):
            raise InputError(f"{file} has other columns than {files[0].name}. Save them alike.")
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        # A value that repeats is stored once, but each row needs a pointer to it.
        unpacked += 8 * metadata.num_rows * metadata.num_columns
        unpacked += sum(group.total_byte_size for group in groups)
        count += metadata.num_rows

    def batches() -> Iterator[pa.RecordBatch]:
        for file in files:
            with pq.ParquetFile(file, buffer_size=_BUFFER_BYTES, pre_buffer=False) as opened:
                for batch in opened.iter_batches(BLOCK_ROWS, use_threads=False):
                    yield batch.replace_schema_metadata(schemas[0].metadata)

    name = files[0].with_stem(SHARD.sub("-*", files[0].stem)) if files[1:] else files[0]
    stream = stream_of(pa.RecordBatchReader.from_batches(schemas[0], batches()), name)
    return stream._replace(size=count, unpacked_bytes=unpacked)
