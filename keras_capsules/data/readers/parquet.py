"""Parquet files."""

from pathlib import Path

from keras_capsules._errors import InputError, import_extra
from keras_capsules.data.options import ReadOptions
from keras_capsules.data.readers.grids import Grid, check_unpacked_size, from_records


def read_parquet(file: Path, options: ReadOptions) -> Grid:
    parquet = import_extra("pyarrow.parquet", "tables", "Reading Parquet")
    try:
        metadata = parquet.read_metadata(file)
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        # A value that repeats is stored once, but each row needs a pointer to it.
        pointers = 8 * metadata.num_rows * metadata.num_columns
        check_unpacked_size(file, pointers + sum(group.total_byte_size for group in groups))
        records = parquet.read_table(file).to_pylist()
    except InputError:
        raise
    except (ValueError, OSError) as error:
        raise InputError(f"{file} cannot be read as Parquet ({error}). Save it again.") from None
    return from_records(file, list(enumerate(records, start=1)))
