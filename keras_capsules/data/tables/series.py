"""Long tables, in which several rows make one signal."""

from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from keras_capsules._console import say
from keras_capsules._errors import InputError
from keras_capsules.data.cells import texts_of
from keras_capsules.data.examples import abridged
from keras_capsules.data.labels import Unlabelled, natural_order
from keras_capsules.data.options import ReadOptions
from keras_capsules.data.schema import Series
from keras_capsules.data.tables import columns, finding, forms, names
from keras_capsules.data.tables.columns import without
from keras_capsules.data.tables.doubts import refuse_doubts
from keras_capsules.data.tables.number_cells import numbers_in
from keras_capsules.data.tables.signal_cells import signal_stream
from keras_capsules.data.tables.table import Table, TableStream
from keras_capsules.data.tables.times import in_time_order, rate_of


def with_series_joined(stream: TableStream, options: ReadOptions) -> TableStream:
    """With a series column, a row for each signal, and the columns that are alike in its rows."""
    trained = options.trained.series
    name = trained.column if options.series_column is None and trained else options.series_column
    if name is None:
        return stream
    table = stream.whole().with_overflow([])
    if table.input_column is not None or not len(table):
        return stream._replace(blocks=iter([table]))
    series, _ = _filled(table, column := table.index(name))
    alike = [index for index in table.named if not _differs(table, index, series).any()]
    labels = _labels(table, series, without(alike, [column]), options)
    taken = [column, *labels, columns.stated_group(table, options)]
    layout = replace(_layout(table, taken, alike, options), column=table.names[column])
    signals, layout, grids = _joined(table, series, layout, options, is_settled=bool(trained))
    firsts, inputs = [grid.min() for grid in grids], list(map(table.index, layout.inputs))
    others, rows = table.cells.select(without(alike, inputs)).take(firsts), table.rows[firsts]
    return signal_stream(signals, others, rows, table.file, encoding=table.encoding, series=layout)


def one_series(
    stream: TableStream, options: ReadOptions, is_settled: bool
) -> tuple[np.ndarray, tuple[str, ...], float | None]:
    """Returns (the signal, the names of its channels, its rate) of a table that is one signal."""
    table = stream.whole(with_blank_rows=True).with_overflow([])
    table = table.where(np.logical_or.accumulate(~table.are_blank()[::-1])[::-1])
    if not len(table):
        raise InputError(f"{table.origin} has no steps. Remove it.")
    if len(table) == 1 and not table.has_header:
        return numbers_in(table, table.named).T, (), None
    layout, series = _layout(table, [], [], options), np.zeros(len(table), int)
    [signal], layout, [rows] = _joined(table, series, layout, options, is_settled)
    if layout.unused and options.input_columns is None:
        say(f"{table.origin}: the column {abridged(layout.unused)} is not used.")
    named = layout.channels if layout.channels and not layout.inputs[1:] else layout.inputs
    has_names = table.has_header and table.named[1:] and len(named) == signal.shape[1]
    return signal, named * bool(has_names), rate_of(table, rows[0], layout)


def _joined(
    table: Table, series: np.ndarray, layout: Series, options: ReadOptions, is_settled: bool
) -> tuple[list[np.ndarray], Series, list[np.ndarray]]:
    """Returns (the signals, the layout with its channels, each signal's rows)."""
    layout, channels = _numbered_channels(table, layout)
    grids = _row_grids(table, layout, series, channels)
    inputs = list(map(table.index, layout.inputs))
    if layout.rows_are_channels:
        grids = [grid.reshape(1, -1) for grid in grids]
    values = numbers_in(table, inputs, may_be_padded=layout.rows_are_channels)
    signals = [np.hstack(values[grid]) for grid in grids]
    signals = [signal.T for signal in signals] if layout.rows_are_channels else signals
    is_order_known = is_settled or options.channels_first is not None
    if not is_order_known and max(map(len, signals)) < signals[0].shape[1]:
        raise InputError(
            f"The signals of {table.origin} would have more channels than steps. If each row is a "
            "channel, pass --channels-first (`channels_first=True`), and if it is a step, pass "
            "--no-channels-first."
        )
    if options.input_columns is None and not is_settled:
        refuse_doubts(table, inputs, [*chain.from_iterable(grids)])
        _refuse_unnamed_channels(table, layout, series)
    return signals, layout, grids


def refuse_unjoined_series(table: Table, options: ReadOptions) -> None:
    """Among numbers, an id that repeats with one label may join its rows into one signal."""
    is_settled = options.schema or options.group_column is not None or table.series
    if is_settled or options.kind not in (None, "signal") or options.text_column is not None:
        return
    labels = _named_labels(table, options)
    free = without(table.named, [*labels, *table.called(names.PERSON, table.named)])
    ids = [index for index in free if names.ID.fullmatch(table.names[index])]
    for column in sorted({*ids, *table.called(names.SERIES, free)}):
        series, values = table.distinct(column)
        if not 2 <= len(values) <= len(table) / 2:
            continue
        others = without(free, [column])
        numbers = [index for index in others if forms.are_numbers(table.sample.texts(index))]
        placing = [*table.called(names.TIME, others), *table.called(names.ANY_CHANNEL, others)]
        rest = [*labels, *without(others, [*numbers, *placing])]
        if numbers and not any(_differs(table, index, series).any() for index in rest):
            name = table.names[column]
            raise InputError(
                f"In {table.origin}, the column {name!r} repeats, so several rows may be one "
                f"signal. If they are its steps, pass --series-column {name} (`series_column=`), "
                "and if they are its channels, add --channels-first. If each row is a signal, pass "
                f"--group-column {name}."
            )


def _refuse_unnamed_channels(table: Table, layout: Series, series: np.ndarray) -> None:
    """Beside one column of values, a column that divides every signal equally may name channels."""
    if layout.channels or len(layout.inputs) > 2:
        return
    times = [table.distinct(table.index(name))[0] for name in layout.times]
    if np.unique([series, *times], axis=1).shape[1] == len(table):  # Each row has its own time.
        return
    for name in (*layout.unused, *layout.inputs):
        codes, values = table.distinct(table.index(name))
        if len({*layout.inputs} - {name}) == 1 and 1 < len(values) < np.bincount(series).min():
            counts = np.zeros((series.max() + 1, len(values)))
            np.add.at(counts, (series, codes), 1)
            if (counts == counts[:, :1]).all():
                raise InputError(
                    f"In {table.origin}, the column {name!r} may say which channel a row holds. If "
                    "it does, name it 'channel'. Otherwise choose the inputs with --input-columns "
                    "(`input_columns=`)."
                )


def _filled(table: Table, column: int) -> tuple[np.ndarray, list[str]]:
    """Returns (the number of each row's value, the values)."""
    codes, values = table.distinct(column)
    if "" in (written := texts_of(values)):
        place = table.place(np.argmax(codes == written.index("")))
        raise InputError(f"{place} has no {table.names[column]!r}. Fill it in, or remove the row.")
    return codes, written


def _differs(table: Table, column: int, series: np.ndarray) -> np.ndarray:
    """Whether each row's cell differs from that in the first row of its signal."""
    codes = table.distinct(column)[0]
    return codes != codes[np.unique(series, return_index=True)[1]][series]


def _layout(table: Table, taken: list[Any], alike: list[int], options: ReadOptions) -> Series:
    """The role of each column that is not `taken`. Those that are `alike` vary in no signal."""
    trained = options.trained.series
    by_channel = trained.rows_are_channels if trained else bool(options.channels_first)
    free = without(table.named, taken)
    clocks = table.called(names.TIME, free)
    channels = table.called(names.ANY_CHANNEL if by_channel else names.CHANNEL, free)
    stated = [table.index(options.time_column)] if options.time_column not in (None, "") else []
    measured = without(free, [*clocks, *channels, *stated])
    inputs = columns.chosen_inputs(table, measured, options)
    # A run that was trained on a frame for each signal knows its channels by name too.
    known = trained.inputs if trained else () if channels else options.trained.channels
    if not inputs and known:
        inputs = list(map(table.index, known))
    elif not inputs:
        inputs = finding.measurements(table, measured)
        inputs = columns.in_order(table, inputs) if by_channel else inputs
    if not inputs:
        raise InputError(
            f"There is no column of measurements in {table.origin}. {table.listing} Choose with "
            "--input-columns (`input_columns=`)."
        )
    varying = without(free, [*alike, *inputs])
    if trained:
        varying = [index for index in varying if table.names[index] not in trained.unused]
        clocks = [i for name in trained.times for i in table.matches(name)] or clocks
        clocks = clocks or table.called(names.MAYBE_TIME, free)
        channels = channels if by_channel or trained.channels else []
    times = [i for i in clocks if i in varying] if options.time_column is None else stated
    channel = next((i for i in channels if i in varying), None)
    return Series(
        "",
        table.names_of(inputs),
        by_channel,
        times=table.names_of(times),
        channel_column=None if channel is None else table.names[channel],
        channels=(trained or options.trained).channels,
        unused=table.names_of(without(varying, [*times, channel])),
    )


def _named_labels(table: Table, options: ReadOptions) -> list[int]:
    """Beside `x`, or beside another name for labels, `y` is an axis."""
    named = table.called(names.LABEL, table.named)
    axes = table.matches("y") if table.has("x") or named[1:] else []
    return columns.stated_labels(table, options) or without(named, axes)


def _labels(table: Table, series: np.ndarray, alike: list[int], options: ReadOptions) -> list[int]:
    found = _named_labels(table, options)
    for label in found:
        if (differs := _differs(table, label, series)).any():
            raise InputError(
                f"{table.place(differs.argmax())} has another {table.names[label]!r} than the "
                "earlier rows of its signal. A signal has one label, so give each part its own id."
            )
    if not found and not options.schema:
        is_first = np.isin(np.arange(len(table)), np.unique(series, return_index=True)[1])
        free = without(alike, [columns.stated_group(table, options)])
        with suppress(Unlabelled):
            return finding.find_labels(table.where(is_first), free)
    return found


def _numbered_channels(table: Table, layout: Series) -> tuple[Series, np.ndarray]:
    """Returns (the layout with the channels' names, the number of each row's channel)."""
    if layout.channel_column is None:
        return replace(layout, channels=()), np.zeros(len(table), int)
    codes, written = _filled(table, table.index(layout.channel_column))
    known = layout.channels or tuple(sorted(set(written), key=natural_order))
    if new := [name for name in written if name not in known]:
        raise InputError(
            f"{table.origin} has the {layout.channel_column!r} {abridged(new)}, which the training "
            f"table lacks. Give it the same channels: {abridged(known)}."
        )
    return replace(layout, channels=known), np.array(list(map(known.index, written)))[codes]


def _row_grids(
    table: Table, layout: Series, series: np.ndarray, channels: np.ndarray
) -> list[np.ndarray]:
    """For each signal, its rows as `(channels, steps)`."""
    count = len(layout.channels) or 1
    lines = series * count + channels
    sizes = np.bincount(lines, minlength=(series.max() + 1) * count).reshape(-1, count)
    wanted = 1 if layout.rows_are_channels and layout.channels else sizes.max(1, keepdims=True)
    for signal, channel in np.argwhere(sizes != wanted):
        fault = "lacks" if not sizes[signal, channel] else "has too few or too many rows of"
        raise InputError(
            f"The signal that starts at row {table.rows[np.argmax(series == signal)]} of "
            f"{table.origin} {fault} the {layout.channel_column!r} {layout.channels[channel]!r}. "
            "Give each signal an id of its own, and every channel at every step."
        )
    order, moments = in_time_order(table, lines, layout)
    grids = [x.reshape(count, -1) for x in np.split(order, np.cumsum(sizes.sum(axis=1))[:-1])]
    for grid in grids if count > 1 and not layout.rows_are_channels else ():
        if (differs := moments[grid] != moments[grid[0]]).any():
            raise InputError(
                f"{table.place(grid[differs][0])} has a time that the other channels of its signal "
                "lack. Resample the channels to the same times."
            )
    return grids
