"""Columns of numbers that may be no inputs. Nothing is left out for that: the table is refused."""

from collections.abc import Iterator
from itertools import groupby

import numpy as np

from keras_capsules._errors import InputError
from keras_capsules.data.examples import abridged
from keras_capsules.data.tables import finding, forms, names
from keras_capsules.data.tables.number_cells import numbers_of
from keras_capsules.data.tables.table import Table

# In fewer rows, a measurement may well rise by chance.
_FEWEST_ROWS = 8
# Of a clock's tick, by which rounding may make one tick differ.
_UNEVENNESS = 0.05
_MOST_RANGES_SHOWN = 6


def refuse_doubts(table: Table, inputs: list[int], series: list[np.ndarray] | None = None) -> None:
    """`series` has the rows of each signal, if a signal takes several."""
    # A column of numbers without a name is a doubt too, unless it is pandas's index.
    nameless = [i for i, name in enumerate(table.names) if i > table.named[0] and not name]
    nameless = [i for i in nameless if not names.INDEX.fullmatch(table.cells.column_names[i])]
    inputs = sorted([*inputs, *(i for i in nameless if finding.has_number(table, i))])
    if not (doubts := dict(_doubts(table, inputs, series))):
        return
    columns: dict[str, list[int]] = {}
    for column, reason in doubts.items():
        columns.setdefault(reason, []).append(column)
    reasons = "; ".join(
        f"the column {abridged(table.names_of(found), 5)} {why}" for why, found in columns.items()
    )
    first, others = table.names_of(doubts)[0], [i for i in inputs if i not in doubts]
    role = "times of the rows, pass --time-column" if series else "groups, pass --group-column"
    raise InputError(
        f"In {table.origin}, {reasons}. Choose the inputs with --input-columns (`input_columns=`): "
        f"'*' takes every column of numbers{_without(table, others)}. If it holds the {role} "
        f"{first}."
    )


def _doubts(
    table: Table, inputs: list[int], series: list[np.ndarray] | None
) -> Iterator[tuple[int, str]]:
    """Each doubtful column, and why."""
    are_numbered = names.in_families(table.names_of(inputs))
    for column, is_numbered in zip(inputs, are_numbered, strict=True):
        if not table.names[column]:
            yield column, "has no name"
        elif table.has_header and any(are_numbered) and not is_numbered:
            yield column, "is named unlike the numbered columns"
    axes = table.matches("y") if table.has("x") or series else []
    for column in {*table.called(names.LABEL, inputs)} - {*axes}:
        yield column, "is named like labels"
    if series is None:
        counters = [column for column in inputs if _counts_rows(table, column)]
        if 2 * len(counters) < len(inputs):  # Otherwise the examples themselves are in order.
            yield from ((column, "counts the rows") for column in counters)
        return
    sizes = np.array(list(map(len, series)))
    rows, owners = np.concatenate(series), np.repeat(np.arange(len(series)), sizes)
    firsts = np.repeat(np.cumsum(sizes - 1) - (sizes - 1), sizes - 1)
    for column in inputs:
        values = numbers_of([table.cells.column(column)])[0][rows].astype("float64")
        rises = np.diff(values[np.lexsort((values, owners))])[np.diff(owners) == 0]
        if not rises.any():
            yield column, "is constant within every signal"
        elif sizes.max() > 2 and (np.abs(rises - rises[firsts]) < _UNEVENNESS * rises).all():
            yield column, "rises evenly within every signal"
    for column in table.called(names.MAYBE_TIME, inputs):
        yield column, "may be a time or a measurement"


def _counts_rows(table: Table, column: int) -> bool:
    """Whether its whole numbers keep rising, or are those of a count in any order."""
    sample = table.sample.texts(column)
    if len(set(sample)) < max(4, len(sample)) or not all(map(forms.is_whole, sample)):
        return False
    values = numbers_of([table.cells.column(column)])[0].astype("float64")
    rises, gaps = np.diff(values), np.diff(np.sort(values))
    if len(values) < _FEWEST_ROWS:
        return bool((rises == 1).all())
    return bool((rises > 0).all() or (gaps == gaps[0]).all())


def _without(table: Table, others: list[int]) -> str:
    """The argument that takes these columns alone."""
    runs = [[i for _, i in run] for _, run in groupby(enumerate(others), lambda x: x[1] - x[0])]
    ranges = ["..".join(dict.fromkeys(table.names_of((run[0], run[-1])))) for run in runs]
    if not 0 < len(ranges) <= _MOST_RANGES_SHOWN:
        return ""
    return f", and {' with '.join(map(repr, ranges))} takes only the others"
