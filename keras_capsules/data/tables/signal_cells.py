"""A column with a whole signal in each cell, as a list of steps that each list their channels."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keras_capsules._errors import InputError
from keras_capsules._rounding import as_float32
from keras_capsules.data.cells import is_list
from keras_capsules.data.signals import check_gaps, padded
from keras_capsules.data.tables.table import Table, TableStream


def signal_stream(
    signals: Sequence[Any], others: Any, rows: Any, file: Path | None, **known: Any
) -> TableStream:
    """`others` is an Arrow table with a row for each signal, and `known` has fields of `Table`."""
    counts = [signal.shape[1] if np.ndim(signal) == 2 else 0 for signal in signals]
    for row, count in zip(rows, counts, strict=True):
        if not count or count != counts[0]:
            raise InputError(
                f"Row {row} of {file or 'the table'} has a signal of {count} channels, and the "
                f"first has {counts[0]}. Give each as many channels, and check that no label is "
                "missing."
            )
    values = np.concatenate(signals, dtype="float64")
    steps = pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
    column = pa.LargeListArray.from_arrays(np.cumsum([0, *map(len, signals)]), steps)
    name = "signals" if "signal" in others.column_names else "signal"
    cells = pa.table([*others.columns, column], [*others.column_names, name])
    table = Table(cells, np.array(rows, int), file, input_column=others.num_columns, **known)

    def to_copy(block: Table) -> Any:
        """The answers are written beside the other columns, or beside the rows' numbers."""
        copied = block.cells.remove_column(block.input_column)
        return copied if copied.num_columns else pa.table({"row": block.rows})

    return TableStream(iter([table]), len(table), to_copy=to_copy)


def holds_signals(table: Table, column: int) -> bool:
    return column == table.input_column and is_list(table.cells.field(column).type)


def signals_in(table: Table, column: int) -> np.ndarray:
    cells = table.cells.column(column)
    ends = np.cumsum(pc.list_value_length(cells).to_numpy())
    values = pc.list_flatten(pc.list_flatten(cells)).to_numpy().reshape(ends[-1], -1)
    return check_gaps(as_float32(padded(np.split(values, ends[:-1]), "float64")), table.place)
