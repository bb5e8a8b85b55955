"""Putting the rows of a long table in the order of their times."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keras_capsules._errors import InputError
from keras_capsules.data.cells import strings_of
from keras_capsules.data.schema import Series
from keras_capsules.data.tables import forms
from keras_capsules.data.tables.number_cells import numbers_of
from keras_capsules.data.tables.table import Table

_OR_KEEP = "or pass --time-column '' (`time_column=\"\"`) to keep the order of the rows"


def in_time_order(table: Table, lines: np.ndarray, layout: Series) -> tuple[np.ndarray, np.ndarray]:
    """Returns (the rows, sorted by `lines` and then by time; a number for each row's time)."""
    as_written = np.argsort(lines, kind="stable")
    if not layout.times:
        return as_written, np.zeros(len(table))
    # A date goes before the time of its day.
    columns = [table.index(x) for x in sorted(layout.times, key=lambda x: "date" not in x.lower())]
    keys = [_times(table, column) for column in columns]
    moments = keys[0] if len(keys) == 1 else np.unique(keys, axis=1, return_inverse=True)[1]
    order = np.lexsort((moments, lines))
    is_moved = np.isin(lines[order], lines[order[order != as_written]])
    repeats = order[1:][(np.diff(lines[order]) == 0) & (np.diff(moments[order]) == 0)]
    # A coarse clock may repeat, unless it also goes back, or another column tells its rows apart.
    if not layout.unused:
        repeats = repeats[np.isin(repeats, order[is_moved])]
    name = layout.times[0]
    if len(repeats):
        raise InputError(
            f"{table.place(repeats[0])} repeats the {name!r} {table.text(columns[0], repeats[0])} "
            "of an earlier row of its signal. Give each signal an id of its own, name a column of "
            f"channels 'channel', {_OR_KEEP}."
        )
    if is_moved.any() and len(columns) == 1 and ":" in table.text(columns[0], 0)[:3]:
        raise InputError(
            f"The {name!r} goes back in {table.origin}, perhaps at midnight. Add the date, "
            f"{_OR_KEEP}."
        )
    return order, moments


def _times(table: Table, column: int) -> np.ndarray:
    """From numbers, from ISO dates and times, or from times of day."""
    cells = table.cells.column(column)
    if forms.is_number(table.text(column, 0)):
        [times] = numbers_of([cells])
        if np.isfinite(times).all():
            return times.astype("float64")
        row = np.isfinite(times).argmin()
    else:
        cells = pc.replace_substring_regex(strings_of(cells), r"^(\d\d:)", r"1970-01-01T\1")
        for zone in (None, "UTC"):
            with suppress(pa.ArrowInvalid):
                return cells.cast(pa.timestamp("ns", zone)).cast(pa.int64()).to_numpy()
        row = np.argmin(pc.match_substring_regex(cells, r"^\d{4}-\d\d-\d\d").to_numpy())
    raise InputError(
        f"{table.place(row)} has {table.text(column, row)!r:.40} in {table.names[column]!r}, which "
        "orders the rows. Write all its times as numbers, or all in one ISO form such as "
        f"2024-03-01T08:00:00Z, {_OR_KEEP}."
    )
