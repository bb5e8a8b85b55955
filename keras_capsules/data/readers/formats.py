"""The one table from a file's suffix to its reader."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from keras_capsules._errors import InputError
from keras_capsules.data.examples import Splits
from keras_capsules.data.options import ReadOptions
from keras_capsules.data.readers import array_files
from keras_capsules.data.readers.arff import read_arff
from keras_capsules.data.readers.array_files import Arrays, read_arrays
from keras_capsules.data.readers.delimited import read_delimited
from keras_capsules.data.readers.parquet import read_parquet
from keras_capsules.data.readers.records import read_fasta, read_json
from keras_capsules.data.readers.sound import read_wav
from keras_capsules.data.readers.spreadsheets import read_spreadsheet
from keras_capsules.data.readers.ts import read_ts
from keras_capsules.data.tables.examples import read_table
from keras_capsules.data.tables.table import TableStream, stream_of

FASTA_SUFFIXES = (".fa", ".fasta", ".fna", ".faa", ".fas")
# A reader returns `Arrays`, a `TableStream`, or anything with Arrow's stream interface.
FORMATS: dict[str, Callable[[Path, ReadOptions], Any]] = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt"), read_delimited),
    **dict.fromkeys((".train", ".valid", ".test"), read_delimited),  # As fastText names them.
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), read_json),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), read_spreadsheet),
    ".parquet": read_parquet,
    **dict.fromkeys(FASTA_SUFFIXES, read_fasta),
    **dict.fromkeys((".npz", ".npy"), array_files.read_numpy),
    **dict.fromkeys((".h5", ".hdf5"), array_files.read_hdf5),
    ".mat": array_files.read_matlab,
    ".ts": read_ts,
    ".arff": read_arff,
    ".wav": read_wav,
}
SUFFIXES = FORMATS.keys()
"""The suffixes of the files of tables, arrays and sound that `load` reads.

Examples:
    >>> ".csv" in kc.data.SUFFIXES, ".png" in kc.data.SUFFIXES
    (True, False)
"""


def open_file(file: Path, options: ReadOptions) -> TableStream | Arrays:
    if file.suffix.lower() not in FORMATS:
        raise InputError(
            f"{file} is of no known type. Unpack it if it is an archive. A source is a folder, or "
            f"a file that ends in {', '.join(FORMATS)}."
        )
    found = FORMATS[file.suffix.lower()](file, options)
    return found if isinstance(found, TableStream | Arrays) else stream_of(found, file)


def read_file(file: Path, options: ReadOptions) -> Splits:
    found = open_file(file, options)
    return read_arrays(found, options) if isinstance(found, Arrays) else read_table(found, options)
