"""The one table from a file's suffix to its reader."""

from collections.abc import Callable
from pathlib import Path

from keras_capsules._errors import InputError
from keras_capsules.data.examples import Splits
from keras_capsules.data.options import ReadOptions
from keras_capsules.data.readers.delimited import read_delimited
from keras_capsules.data.readers.grids import Grid
from keras_capsules.data.readers.json_lines import read_json_lines
from keras_capsules.data.readers.npz import read_npz
from keras_capsules.data.readers.parquet import read_parquet
from keras_capsules.data.readers.spreadsheets import read_spreadsheet
from keras_capsules.data.readers.tables.examples import read_table

# A reader of tables returns the cells alone. Headers, columns and labels are the same for all.
TABLE_READERS: dict[str, Callable[[Path, ReadOptions], Grid]] = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt"), read_delimited),
    **dict.fromkeys((".train", ".valid", ".test"), read_delimited),  # As fastText names them.
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), read_json_lines),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), read_spreadsheet),
    ".parquet": read_parquet,
}
READERS: dict[str, Callable[[Path, ReadOptions], Grid | Splits]] = {
    **TABLE_READERS,
    ".npz": read_npz,
}


def read_file(file: Path, options: ReadOptions) -> Splits:
    if file.suffix.lower() not in READERS:
        raise InputError(
            f"{file} is of no known type. Unpack it if it is an archive. A source is a folder, or "
            f"a file that ends in {', '.join(READERS)}."
        )
    found = READERS[file.suffix.lower()](file, options)
    return read_table(file, found, options) if isinstance(found, Grid) else found
