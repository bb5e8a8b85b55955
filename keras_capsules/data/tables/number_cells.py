"""A table's numbers to images or signals: a column for each number, or all of a row's in a cell."""

import math
import re
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keras_capsules._console import say
from keras_capsules._errors import InputError
from keras_capsules._rounding import as_float32
from keras_capsules.data.cells import is_list, texts_of
from keras_capsules.data.examples import abridged
from keras_capsules.data.options import ReadOptions
from keras_capsules.data.pixels import check_pixels
from keras_capsules.data.signals import are_faults, lengths_of, padded, unpadded
from keras_capsules.data.tables.forms import BLANKS, FEWEST_STEPS, series_in
from keras_capsules.data.tables.signal_cells import holds_signals, signals_in
from keras_capsules.data.tables.table import Table

PIXEL_NAME = re.compile(r"pix|^px|^\d+x\d+$|^im(g|age)", re.I)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_FEWEST_IDS = 8
_LARGEST = np.finfo("float32").max


def read_numbers(table: Table, columns: list[int], options: ReadOptions) -> tuple[str, np.ndarray]:
    """Returns (the kind, the inputs)."""
    if holds_signals(table, columns[0]):
        return "signal", signals_in(table, columns[0])
    names = [table.names[index] for index in columns]
    where = f"column {abridged(names, 2)} of {table.origin}"
    kind = options.kind or ("image" if PIXEL_NAME.search(names[0]) else None)
    if columns[1:]:
        values = numbers_in(table, columns, may_be_padded=kind != "image")
    else:
        values = _from_cells(table, columns[0], kind)
    count, side = values.shape[1], math.isqrt(values.shape[1])
    are_whole = values.dtype == np.uint8 or (values == values.round()).all()
    are_bytes = are_whole and values.min() >= 0 and values.max() <= 255
    may_be_image = are_bytes and side**2 == count and side >= FEWEST_STEPS
    # A cell of whole numbers may also be a text of token ids.
    if kind is None and (may_be_image or (len(columns) == 1 and are_whole)):
        raise InputError(
            f"The {count:,} whole numbers a row in {where} may be an image or a signal. Pass "
            '--kind image or --kind signal (`kind="image"` or `kind="signal"`).'
        )
    if kind != "image":
        values = as_float32(values[..., None])[..., 0]
        if len(columns) > 1 and options.schema is None:
            _check_steps(table, names, values, options)
        signals = unpadded(values[..., None])
        if (
            columns[1:]
            and len(short := np.flatnonzero(np.isnan(signals[:, -1])))
            and not options.schema
        ):
            say(
                f"{len(short):,} signals end in empty cells, and are read as shorter. The first: "
                f"{table.place(short[0])}, with {lengths_of(signals)[short[0]]:,} steps."
            )
        return "signal", signals
    sizes = (options.trained.pixel_shape, options.size, (side, side))
    size = next((size for size in sizes if size and math.prod(size) == count), None)
    if size is None:
        raise InputError(
            f"The {count:,} numbers a row in {where} make no square grey image. Give its size, as "
            "`image_size=(height, width)`, or save colour images as an .npz file."
        )
    images = values.reshape(-1, *size, 1).astype("uint8" if are_bytes else "float32", copy=False)
    return "image", check_pixels(images, f"The pixels in {where}")


def _check_steps(table: Table, names: list[str], values: np.ndarray, options: ReadOptions) -> None:
    """An id, a subject or a label among the steps would give the answer away."""
    are_whole = (values == values.round()).all(axis=0)
    ids = [i for i in (0, len(names) - 1) if are_whole[i] and _stands_out_as_id(values, i)]
    if ids and options.kind is None:
        raise InputError(
            f"{table.place(0)} has {values[0, ids[0]]:.0f} in column {names[ids[0]]!r}, which "
            f"looks more like an id than a step. If it is one, pass --group-column {names[ids[0]]} "
            '(`group_column=`). If it is a step, pass --kind signal (`kind="signal"`).'
        )
    is_odd = are_whole & (values != values[0]).any(axis=0) & (2 * are_whole.sum() < len(names))
    if odd := [names[i] for i in sorted({*ids, *np.flatnonzero(is_odd)})]:
        warnings.warn(
            f"The column {abridged(odd)} of {table.origin} is read as a step of the signals, but "
            "unlike the others it holds only whole numbers, or never repeats. If it is no "
            "measurement, remove it, or pass it as --label-column or, for an id or a subject, as "
            "--group-column.",
            stacklevel=2,
        )


def _stands_out_as_id(values: np.ndarray, column: int) -> bool:
    """Its numbers never repeat, and they rise, leave no gap or exceed the rest, as ids do."""

    def is_id(own: np.ndarray, rest: np.ndarray) -> bool:
        is_apart = np.median(own) > rest.max() or np.ptp(own) == len(own) - 1
        return len(np.unique(own)) == len(own) and bool(is_apart or (np.diff(own) > 0).all())

    if len(values) < _FEWEST_IDS or values.shape[1] < 3:
        return False
    inner = values[:, 1:-1]
    return is_id(values[:, column], inner) and not is_id(inner[:, inner.shape[1] // 2], inner)


def numbers_in(table: Table, columns: list[int], may_be_padded: bool) -> np.ndarray:
    """`(rows, columns)`. With `may_be_padded`, a row's last cells may be blank, and are NaN."""
    cells = [table.cells.column(index) for index in columns]
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        found = list(pool.map(_plain_numbers, cells))
    others = {at: texts_of(cells[at]) for at, numbers in enumerate(found) if numbers is None}
    has_commas = _has_decimal_commas([cell for texts in others.values() for cell in texts[:50]])
    if has_commas:  # A point in any other column may then part thousands.
        pointed = (at for at, x in enumerate(found) if x is not None and x.dtype != np.uint8)
        others |= {at: texts_of(cells[at]) for at in pointed}
    for at, texts in others.items():
        found[at] = _written_numbers(texts, has_commas)
    by_column = np.array(found)
    values = np.empty(by_column.shape[::-1], by_column.dtype)
    for start in range(0, len(columns), 32):  # A few at a time stay in the processor's cache.
        values[:, start : start + 32] = by_column[start : start + 32].T
    if values.dtype != np.uint8 and not (is_finite := np.abs(values) <= _LARGEST).all():
        values[np.abs(values) > _LARGEST] = np.inf
        faults = are_faults(values[..., None])[..., 0] if may_be_padded else ~is_finite
        for at, texts in others.items():
            faults[:, at] |= ~is_finite[:, at] & [cell not in BLANKS for cell in texts]
        for row, at in np.argwhere(faults):
            raise _no_number(table, row, columns[at], table.texts(columns[at])[row])
    return values


def _from_cells(table: Table, column: int, kind: str | None) -> np.ndarray:
    cells = table.cells.column(column)
    if not is_list(cells.type) or cells.null_count:
        lists = map(series_in, table.texts(column))
        cells = pa.array(lists, pa.large_list(pa.large_string()), size=len(table))
    counts, cells = pc.list_value_length(cells).to_numpy(), pc.list_flatten(cells)
    if (values := _plain_numbers(cells)) is None:
        texts = texts_of(cells)
        values = _written_numbers(texts, _has_decimal_commas(texts[:10_000]))
    # Whole numbers may also be token ids or pixels.
    may_differ = kind == "signal" or (kind is None and (values % 1 > 0).any())
    if (is_odd := (counts == 0) | ((counts != counts[0]) & (not may_differ))).any():
        row = int(is_odd.argmax())
        raise InputError(
            f"{table.place(row)} has {counts[row]:,} numbers in {table.names[column]!r}, but the "
            f"first has {counts[0]:,}. Make them alike or, if they are signals or texts, pass "
            '--kind signal or --kind text (`kind="text"`).'
        )
    ends = np.cumsum(counts)
    parts = np.split(values, ends[:-1])
    rows = padded(parts, "float64") if np.ptp(counts) else values.reshape(len(ends), -1)
    for at in np.flatnonzero(~(np.abs(values) <= _LARGEST)):
        row, cell = int(np.searchsorted(ends, at, "right")), texts_of(cells.slice(at, 1))[0]
        is_padding = at > ends[row] - counts[row] and np.isnan(values[at : ends[row]]).all()
        if kind == "image" or cell not in BLANKS or not is_padding:
            raise _no_number(table, row, column, cell)
    return rows


def _plain_numbers(cells: Any) -> np.ndarray | None:
    """As bytes if they all are, which pixels mostly are. `None` if Arrow cannot read them."""
    if cells.null_count or pa.types.is_boolean(cells.type):
        return None
    with suppress(pa.ArrowException):
        cells.slice(0, 20).cast(pa.uint8())  # Failing on every cell would take long.
        return np.asarray(cells.cast(pa.uint8()))
    with suppress(pa.ArrowException):
        cells.slice(0, 20).cast(pa.float64(), safe=False)
        numbers = np.asarray(cells.cast(pa.float64(), safe=False))
        # A stored -0.0 is read as the 0 that it is shown as, and so hashes alike.
        return numbers + 0.0 if pa.types.is_floating(cells.type) else numbers
    return None


def _has_decimal_commas(cells: list[str]) -> bool:
    """`1,234` alone could be either, so it is left to be refused."""
    commas = [cell for cell in cells if "," in cell]
    return not all(map(_THOUSANDS.fullmatch, commas)) and not any("." in cell for cell in cells)


def _written_numbers(cells: list[str], has_decimal_commas: bool) -> np.ndarray:
    """NaN where a cell is not a number."""

    def number(cell: str) -> float:
        if has_decimal_commas:
            cell = "" if "." in cell else cell.replace(",", ".")
        try:
            return float(cell)
        except ValueError:
            return math.nan

    return np.array(list(map(number, cells)), "float64")


def _no_number(table: Table, row: int, column: int, cell: str) -> InputError:
    return InputError(
        f"{table.place(row)} has {cell!r:.40} in column {table.names[column]!r}, which must be a "
        "finite number such as 1234.5. Correct it, or remove the row."
    )
