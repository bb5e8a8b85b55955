"""Tables in which several rows make one signal."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise

import numpy as np
import pyarrow as pa

from keras_capsules._errors import InputError
from keras_capsules.data.examples import abridged
from keras_capsules.data.labels import natural_order
from keras_capsules.data.options import ReadOptions, as_list
from keras_capsules.data.schema import Series
from keras_capsules.data.tables import forms
from keras_capsules.data.tables.columns import PERSON_NAME, in_order
from keras_capsules.data.tables.inference import ID_NAME
from keras_capsules.data.tables.number_cells import numbers_in
from keras_capsules.data.tables.signal_cells import signal_stream, signal_table
from keras_capsules.data.tables.table import LABEL_NAMES, Table, TableStream, key, with_spills

_SERIES_NAMES = {"series", "sample", "recording", "instance", "case", "sequence", "signal"}
_COUNTER_NAME = re.compile(
    r"(t|time|timestamp|timestep|datetime|date|step|frame|seconds|channel|feature|dim|dimension)"
    r"(m?s|\(m?s\))?"
)
# Of a counter's usual rise, by which rounding may make one rise differ.
_UNEVENNESS = 0.05


def with_series_joined(stream: TableStream, options: ReadOptions) -> TableStream:
    """With a series column, a row for each signal, and the columns that are alike in its rows."""
    trained = options.trained.series
    name = trained.column if options.series_column is None and trained else options.series_column
    if name is None:
        return stream
    table = with_spills(stream.whole(), [])
    if table.input_column is not None or not len(table):
        return stream._replace(blocks=iter([table]))
    by_channel = trained.rows_are_channels if trained else bool(options.channels_first)
    if "" in (ids := table.texts(column := table.index(name))):
        raise InputError(
            f"{table.place(ids.index(''))} has no {table.names[column]!r}. Fill it in."
        )
    series = _numbered(ids)
    labels = _label_columns(table, options)
    alike = [i for i in table.named if _is_alike(table.texts(i), series)]
    for label in set(labels) - set(alike):
        row = _first_unlike(table.texts(label), series)
        raise InputError(
            f"{table.place(row)} has another {table.names[label]!r} than the earlier rows of "
            f"{ids[row]!r}. A signal has one label, so give each part an id of its own."
        )
    members = np.split(np.argsort(series, kind="stable"), np.cumsum(np.bincount(series))[:-1])
    varying = [i for i in table.named if i not in alike]
    counters = [i for i in varying if _COUNTER_NAME.fullmatch(key(table.names[i]))]
    if trained:
        inputs = list(map(table.index, trained.inputs))
    else:
        inputs = _measured(table, [i for i in varying if i not in counters], members)
        inputs = in_order(table, inputs) if by_channel else inputs
    if counters:
        members = list(_sorted_by(table, counters[0], members, by_channel))
    values = numbers_in(table, inputs, may_be_padded=by_channel)
    if by_channel and (odd := [rows for rows in members if len(rows) != len(members[0])]):
        raise InputError(
            f"{table.place(odd[0][0])} starts a signal of {len(odd[0])} channels, but the first "
            f"has {len(members[0])}. Give each the same channels."
        )
    if options.channels_first is None and not trained and max(map(len, members)) < len(inputs):
        raise InputError(
            f"The signals of {table.origin} would have more channels than steps. If each row is a "
            "channel, pass --channels-first (`channels_first=True`), and if it is a step, pass "
            "--no-channels-first."
        )
    firsts = [rows.min() for rows in members]
    joined = signal_table(
        [values[rows].T if by_channel else values[rows] for rows in members],
        table.cells.select([i for i in alike if i not in inputs]).take(firsts),
        table.rows[firsts],
        file=table.file,
        encoding=table.encoding,
        series=Series(table.names[column], tuple(table.names[i] for i in inputs), by_channel),
    )
    return signal_stream(joined)


def refuse_unjoined_series(table: Table, options: ReadOptions) -> None:
    """Among numbers, an id that repeats with one label may join its rows into one signal."""
    is_settled = options.schema or options.group_column is not None or table.series
    if is_settled or options.kind not in (None, "signal") or options.text_column is not None:
        return
    labels = _label_columns(table, options)
    for column in table.named:
        name = table.names[column]
        is_id = ID_NAME.fullmatch(name) or key(name) in _SERIES_NAMES
        if not is_id or column in labels or PERSON_NAME.fullmatch(key(name)):
            continue
        series = _numbered(table.texts(column))
        if not 2 <= series.max() + 1 <= len(table) / 2:
            continue
        others = [i for i in table.named if i != column and i not in labels]
        words = [i for i in others if not forms.are_numbers(table.sample.texts(i))]
        words = [i for i in words if not _COUNTER_NAME.fullmatch(key(table.names[i]))]
        if others != words and all(_is_alike(table.texts(i), series) for i in labels + words):
            raise InputError(
                f"In {table.origin}, the column {name!r} repeats, so several rows may be one "
                f"signal. If they are its steps, pass --series-column {name} (`series_column=`), "
                "and if they are its channels, add --channels-first. If each row is a signal, pass "
                f"--group-column {name}."
            )


def _label_columns(table: Table, options: ReadOptions) -> list[int]:
    stated = as_list(options.label_column) or list(options.trained.label_columns)
    found = [index for name in stated for index in table.matches(name)]
    # Beside `x`, `y` is an axis.
    return found or table.called(LABEL_NAMES - ({"y"} if table.has("x") else set()), table.named)


def _numbered(ids: list[str]) -> np.ndarray:
    """Each row's signal, counted in the order that they first appear."""
    numbers = {name: number for number, name in enumerate(dict.fromkeys(ids))}
    return np.array([numbers[name] for name in ids], int)


def _first_unlike(cells: list[str], series: np.ndarray) -> int:
    """The first row that differs from the first of its signal, or else 0."""
    firsts: dict[int, str] = {}
    pairs = enumerate(zip(series.tolist(), cells, strict=True))
    return next((row for row, (at, cell) in pairs if firsts.setdefault(at, cell) != cell), 0)


def _is_alike(cells: list[str], series: np.ndarray) -> bool:
    return not _first_unlike(cells, series)


def _measured(table: Table, columns: list[int], members: list[np.ndarray]) -> list[int]:
    """Those of numbers, but for ids and for any that rises evenly within every signal."""

    def counts(column: int) -> bool:
        if not all(map(forms.is_number, table.texts(column))):
            return False
        values = np.array([float(cell.replace(",", ".")) for cell in table.texts(column)])
        rises = np.concatenate([np.diff(values[rows]) for rows in members])
        return bool(np.ptp(rises) < _UNEVENNESS * rises.min())

    found = [i for i in columns if forms.are_numbers(table.texts(i))]
    found = [i for i in found if not ID_NAME.fullmatch(table.names[i]) and not counts(i)]
    if not found:
        raise InputError(
            f"No column of measurements in {table.origin} varies among the rows of a signal. "
            f"{table.listing} Check --series-column (`series_column=`)."
        )
    return found


def _sorted_by(
    table: Table, counter: int, members: list[np.ndarray], by_channel: bool
) -> Iterator[np.ndarray]:
    """Channels go by their names, and steps by their times, if those are numbers or ISO dates."""
    cells, name = table.texts(counter), table.names[counter]
    places = np.arange(len(cells))
    if by_channel:
        ranks = {cell: at for at, cell in enumerate(sorted(set(cells), key=natural_order))}
        places = np.array([ranks[cell] for cell in cells])
    elif all(map(forms.is_number, cells)):
        places = np.array([float(cell.replace(",", ".")) for cell in cells])
    else:
        with suppress(pa.ArrowInvalid):
            places = pa.array(cells).cast(pa.timestamp("ns")).cast(pa.int64()).to_numpy()
    for rows in members:
        ordered = rows[np.argsort(places[rows], kind="stable")]
        repeats = [b for a, b in pairwise(ordered.tolist()) if places[a] == places[b]]
        # A coarse clock may repeat, as long as it never goes back.
        if repeats and (by_channel or (ordered != rows).any()):
            raise InputError(
                f"{table.place(repeats[0])} repeats the {name!r} {cells[repeats[0]]} of an earlier "
                "row of its signal. Give each signal an id of its own, and each of its rows once."
            )
        if by_channel and (lacking := sorted(set(cells) - {cells[row] for row in rows})):
            raise InputError(
                f"The signal that starts at row {table.rows[rows[0]]} of {table.origin} lacks the "
                f"{name!r} {abridged(lacking)}. Give each the same channels."
            )
        yield ordered
