"""A column with a whole signal in each cell, as a list of steps that each list their channels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keras_capsules._errors import InputError
from keras_capsules._rounding import as_float32
from keras_capsules.data.cells import is_list
from keras_capsules.data.signals import check_gaps, padded
from keras_capsules.data.tables.table import Table, TableStream

_COLUMN = "signal"


def signal_table(signals: Sequence[np.ndarray], others: Any, rows: Any, **known: Any) -> Table:
    """`others` is an Arrow table with a row for each signal, and `known` has further fields."""
    values = np.concatenate(signals, dtype="float64")
    steps = pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
    column = pa.LargeListArray.from_arrays(np.cumsum([0, *map(len, signals)]), steps)
    name = _COLUMN + "s" * (_COLUMN in others.column_names)
    cells = pa.table([*others.columns, column], [*others.column_names, name])
    return Table(cells, np.array(rows, int), input_column=others.num_columns, **known)


def signal_stream(table: Table) -> TableStream:
    """Its answers are written beside its other columns, or beside the rows' numbers."""

    def to_copy(block: Table) -> Any:
        others = block.cells.remove_column(block.input_column)
        return others if others.num_columns else pa.table({"row": block.rows})

    return TableStream(iter([table]), len(table), to_copy=to_copy)


def holds_signals(table: Table, column: int) -> bool:
    return column == table.input_column and is_list(table.cells.field(column).type)


def signals_in(table: Table, column: int) -> np.ndarray:
    cells = table.cells.column(column)
    if not len(cells):
        raise InputError(f"There are no signals in {table.origin}. Check the source.")
    ends = np.cumsum(pc.list_value_length(cells).to_numpy())
    values = pc.list_flatten(pc.list_flatten(cells)).to_numpy().reshape(ends[-1], -1)
    return check_gaps(as_float32(padded(np.split(values, ends[:-1]), "float64")), table.place)
