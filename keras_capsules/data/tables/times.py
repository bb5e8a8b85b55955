"""Putting the rows of a long table in the order of their times, and measuring their rate."""

import re
from collections.abc import Callable
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keras_capsules._errors import InputError
from keras_capsules.data.cells import strings_of, texts_of
from keras_capsules.data.schema import Series
from keras_capsules.data.tables import forms
from keras_capsules.data.tables.number_cells import numbers_of
from keras_capsules.data.tables.table import Table

# As in `2024/03/01 08:00`, `8:00:05` or `0 days 00:00:05`, whose order no convention changes.
_LARGEST_UNIT_FIRST = re.compile(
    r"(\d{4}[-/][\d/-]*\d|\d+ days|(?=\d+:))([ T]?\d+:[\d:.]*\d)?(Z| UTC)?"
)
# In usual ticks. Jitter and rounding make some longer than others.
_LONGEST_TICK = 2.5
_OR_KEEP = (
    "To keep the order of the rows, remove that column, or pass --time-column '' "
    '(`time_column=""`).'
)


def in_time_order(table: Table, lines: np.ndarray, layout: Series) -> tuple[np.ndarray, np.ndarray]:
    """Returns (the rows, sorted by `lines` and then by time; a number for each row's time)."""
    as_written = np.argsort(lines, kind="stable")
    if not layout.times:
        return as_written, np.zeros(len(table))
    # A date goes before the time of its day.
    columns = [table.index(x) for x in sorted(layout.times, key=_is_no_date)]
    keys = [_times(table, column) for column in columns]
    moments = keys[0] if len(keys) == 1 else np.unique(keys, axis=1, return_inverse=True)[1]
    order = np.lexsort((moments, lines))
    # A coarse clock may repeat, unless it also goes back.
    is_moved = np.isin(lines[order], lines[order[order != as_written]])
    is_repeat = (np.diff(lines[order]) == 0) & (np.diff(moments[order]) == 0)
    repeats = order[1:][is_moved[1:] & is_repeat]
    name = layout.times[0]
    if len(repeats):
        raise InputError(
            f"{table.place(repeats[0])} repeats the {name!r} {table.text(columns[0], repeats[0])} "
            "of an earlier row of its signal. Give each signal an id of its own, and name a column "
            f"of channels 'channel'. {_OR_KEEP}"
        )
    if is_moved.any() and len(columns) == 1 and ":" in table.text(columns[0], 0)[:3]:
        raise InputError(
            f"The {name!r} goes back in {table.origin}, perhaps at midnight. Add the date. "
            f"{_OR_KEEP}"
        )
    return order, moments


def rate_of(table: Table, rows: np.ndarray, layout: Series) -> float | None:
    """`measured_rate` of one signal, whose `rows` are in order."""
    if not layout.times:
        return None
    cells = table.cells.column(table.index(name := max(layout.times, key=_is_no_date)))
    times = numbers_of([cells])[0].astype("float64")[rows]
    if not np.isfinite(times).all():
        clock = pc.extract_regex(strings_of(cells), r"(?P<h>\d+):(?P<m>\d+):?(?P<s>[\d.]*)")
        if clock.null_count:
            return None
        hours, minutes, seconds = np.nan_to_num(numbers_of(clock.flatten()))[:, rows].astype("d")
        times = np.cumsum(np.diff(3600 * hours + 60 * minutes + seconds, prepend=0) % 86_400)
    return measured_rate(times, name, lambda step: table.place(rows[step]))


def measured_rate(times: np.ndarray, name: str, place: Callable[[int], str]) -> float | None:
    """The steps for each unit of time. Refuses a gap."""
    if not ((ticks := np.diff(times.astype("float64"))) > 0).any():
        return None
    if (is_gap := ticks > _LONGEST_TICK * np.median(ticks[ticks > 0])).any():
        raise InputError(
            f"{place(1 + int(is_gap.argmax()))} follows a gap in {name!r}. Resample the recording, "
            f"or cut it into two files there. {_OR_KEEP}"
        )
    return float(1 / ticks.mean()) if ticks.all() else None  # A coarse clock says too little.


def _is_no_date(name: str) -> bool:
    return "date" not in name.lower()


def _times(table: Table, column: int) -> np.ndarray:
    """The rank of each row's time."""
    codes, values = table.distinct(column)
    are_durations = pa.types.is_duration(values.type) and not values.null_count
    cells = values if are_durations else strings_of(values)
    for kind in (pa.int64(), pa.timestamp("ns"), pa.timestamp("ns", "UTC")):
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return np.unique(cells.cast(kind).cast(pa.int64()), return_inverse=True)[1][codes]
    written = texts_of(values)
    if forms.is_number(written[0]):
        times = numbers_of([values])[0].tolist()
        are_read = np.isfinite(times)
    else:
        times = [tuple(map(float, re.findall(r"\d+(?:\.\d+)?", cell))) for cell in written]
        are_read = np.array([bool(_LARGEST_UNIT_FIRST.fullmatch(cell)) for cell in written])
    if not are_read.all():
        raise InputError(
            f"{table.place(np.argmin(are_read[codes]))} has {written[are_read.argmin()]!r:.40} in "
            f"{table.names[column]!r}, which orders the rows. Write all its times as numbers, or "
            f"all in one ISO form such as 2024-03-01T08:00:00Z. {_OR_KEEP}"
        )
    ranks = {time: rank for rank, time in enumerate(sorted(set(times)))}
    return np.array([ranks[time] for time in times])[codes]
