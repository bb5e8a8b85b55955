"""Parquet files."""

from pathlib import Path

from keras_capsules._errors import InputError, import_extra
from keras_capsules.data.options import ReadOptions
from keras_capsules.data.readers.grids import Grid, from_records


def read_parquet(file: Path, options: ReadOptions) -> Grid:
    parquet = import_extra("pyarrow.parquet", "tables", "Reading Parquet")
    try:
        return from_records(list(enumerate(parquet.read_table(file).to_pylist(), start=1)))
    except (ValueError, OSError) as error:
        raise InputError(f"{file} cannot be read as Parquet ({error}). Save it again.") from None
