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
from keras_capsules.data.cells import is_list, is_numeric, strings_of, texts_of
from keras_capsules.data.examples import abridged
from keras_capsules.data.grids import GRID_KINDS, read_grids
from keras_capsules.data.options import ReadOptions
from keras_capsules.data.signals import are_faults, lengths_of, padded, unpadded
from keras_capsules.data.tables.forms import BLANKS
from keras_capsules.data.tables.names import FEWEST_STEPS, PIXEL
from keras_capsules.data.tables.table import Table

_NUMBER = r"^[-+]?(\d+#?\d*|#\d+)([eE][-+]?\d+)?$"
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_LARGEST = np.finfo("float32").max


def read_numbers(table: Table, columns: list[int], options: ReadOptions) -> tuple[str, np.ndarray]:
    """Returns (the kind, the inputs)."""
    names = table.names_of(columns)
    where = f"column {abridged(names, 2)} of {table.origin}"
    kind = options.kind or ("image" if PIXEL.search(names[0]) else None)
    if columns[1:]:
        values = numbers_in(table, columns, may_be_padded=kind not in GRID_KINDS)
    else:
        values = _from_cells(table, columns[0], kind)
    if not options.schema:
        _refuse_sums(table, values)
    count, side = values.shape[1], math.isqrt(values.shape[1])
    are_whole = _whole_columns(values)
    are_bytes = are_whole.all() and values.min() >= 0 and values.max() <= 255
    may_be_image = are_bytes and side**2 == count and side >= FEWEST_STEPS
    # A cell of whole numbers may also be a text of token ids.
    if kind is None and (may_be_image or (len(columns) == 1 and are_whole.all())):
        raise InputError(
            f"The {count:,} whole numbers a row in {where} may be an image or a signal. Pass "
            '--kind image or --kind signal (`kind="image"` or `kind="signal"`).'
        )
    if kind not in GRID_KINDS:
        signals = unpadded(as_float32(values[..., None]))
        if columns[1:] and not options.schema:
            _note_odd_steps(table, names, signals, are_whole & (options.input_columns is None))
        return "signal", signals
    sizes = (options.trained.pixel_shape, options.size, (side, side))
    size = next((size for size in sizes if size and math.prod(size) == count), None)
    if size is None:
        raise InputError(
            f"The {count:,} numbers a row in {where} make no square grey image. Give its size, as "
            "`image_size=(height, width)`, or save colour images as an .npz file."
        )
    images = values.reshape(-1, *size, 1).astype("uint8" if are_bytes else "float32", copy=False)
    return read_grids(images, options.kind, f"The pixels in {where}")


def _refuse_sums(table: Table, values: np.ndarray) -> None:
    sums = values[:-1].sum(axis=0, dtype="float64")
    if len(values) > 4 and np.abs(values[-1] - sums).max() < 1e-3 * np.abs(sums).max():
        raise InputError(f"{table.place(-1)} is the total of the rows above. Remove it.")


def _whole_columns(values: np.ndarray) -> np.ndarray:
    """Whether each column has only whole numbers. The first row rules most of the others out."""
    found = values[0] == values[0].round()
    if values.dtype.kind == "f":
        found[found] = (values[:, found] % 1 == 0).all(axis=0)
    return found


def _note_odd_steps(
    table: Table, names: tuple[str, ...], signals: np.ndarray, are_whole: np.ndarray
) -> None:
    if len(short := np.flatnonzero(np.isnan(signals[:, -1]))):
        say(
            f"{len(short):,} signals end in empty cells, and are read as shorter. The first: "
            f"{table.place(short[0])}, with {lengths_of(signals)[short[0]]:,} steps."
        )
    odd = [names[at] for at in np.flatnonzero(are_whole) if np.ptp(signals[:, at])]
    if odd and 2 * are_whole.sum() < len(names):
        warnings.warn(
            f"The column {abridged(odd)} of {table.origin} is read as a step of the signals, but "
            "unlike the others it holds only whole numbers. If it is no measurement, leave it out "
            "of --input-columns, or pass it as --label-column or --group-column.",
            stacklevel=2,
        )


def numbers_in(table: Table, columns: list[int], may_be_padded: bool = False) -> np.ndarray:
    """`(rows, columns)`. With `may_be_padded`, a row's last cells may be blank, and are NaN."""
    found = numbers_of([table.cells.column(index) for index in columns])
    values = np.empty((len(table), len(columns)), np.result_type(*{x.dtype for x in found}))
    for start in range(0, len(columns), 32):  # A few at a time stay in the processor's cache.
        values[:, start : start + 32] = np.array(found[start : start + 32]).T
    if fault := _first_fault(values, may_be_padded):
        raise _no_number(
            table, fault[0], columns[fault[1]], table.text(columns[fault[1]], fault[0])
        )
    return values


def numbers_of(columns: list[Any]) -> list[np.ndarray]:
    """A blank cell is NaN, and any other that is no number is infinite."""
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        found = list(pool.map(_cast, columns))
        others = [column for column, cast in zip(columns, found, strict=True) if cast is None]
        mark = _decimal_mark([x for c in others for x in texts_of(c[: 10_000 // len(others) + 50])])

        def parsed(column: Any, cast: Any) -> np.ndarray:
            # Beside decimal commas, a point may part thousands.
            is_read = cast is not None and (mark == "." or is_numeric(column.type))
            return cast if is_read else _parsed(strings_of(column), mark)

        return list(pool.map(parsed, columns, found))


def _cast(cells: Any) -> np.ndarray | None:
    """As bytes if they all are, which pixels mostly are. `None` if Arrow cannot read them."""
    if not is_numeric(cells.type):
        cells = cells if cells.type == pa.string() else strings_of(cells)
    for kind in (pa.uint8(), pa.float64())[bool(cells.null_count) :]:
        with suppress(pa.ArrowException):
            cells[:20].cast(kind, kind == pa.uint8())  # Failing on every cell would take long.
            numbers = cells.cast(kind, kind == pa.uint8()).to_numpy(zero_copy_only=False)
            # A stored -0.0 is read as the 0 that it is shown as, and so hashes alike.
            return numbers + 0 if pa.types.is_floating(cells.type) else numbers
    return None


def _decimal_mark(cells: list[str]) -> str:
    """`1,234` alone could have either, so it is left to be refused."""
    are_thousands = all(_THOUSANDS.fullmatch(cell) for cell in cells if "," in cell)
    return "." if are_thousands or any("." in cell for cell in cells) else ","


def _parsed(cells: Any, mark: str) -> np.ndarray:
    are_numbers = pc.match_substring_regex(cells, _NUMBER.replace("#", f"[{mark}]"))
    others = pc.if_else(pc.is_in(cells, pa.array(BLANKS)), "nan", "inf")
    written = pc.if_else(are_numbers, pc.replace_substring(cells, mark, "."), others)
    return np.asarray(written.cast(pa.float64()))


def _first_fault(values: np.ndarray, may_be_padded: bool) -> tuple[int, ...]:
    """(row, column) of the first value that is neither a float32 nor padding, if there is one."""
    if values.dtype == np.uint8 or -_LARGEST <= values.min() <= values.max() <= _LARGEST:
        return ()
    faults = are_faults(values[..., None])[..., 0] if may_be_padded else np.isnan(values)
    return tuple(np.argwhere(faults | (np.abs(values) > _LARGEST))[:1].ravel().tolist())


def _from_cells(table: Table, column: int, kind: str | None) -> np.ndarray:
    cells = table.cells.column(column)
    if not is_list(cells.type) or cells.null_count:
        cells = pc.utf8_trim(pc.replace_substring(strings_of(cells), "'", ""), "[] ")
        marks = [mark for mark in ";," if pc.any(pc.match_substring(cells, mark)).as_py()]
        cells = pc.split_pattern(cells, marks[0]) if marks else pc.utf8_split_whitespace(cells)
    counts = pc.list_value_length(cells).to_numpy()
    [values] = numbers_of([pc.list_flatten(cells)])
    # Whole numbers may also be token ids or pixels.
    may_differ = kind == "signal" or (kind is None and (values != values.round()).any())
    if (is_odd := (counts == 0) | ((counts != counts[0]) & (not may_differ))).any():
        row = int(is_odd.argmax())
        raise InputError(
            f"{table.place(row)} has {counts[row]:,} numbers in {table.names[column]!r}, but the "
            f"first has {counts[0]:,}. Make them alike or, if they are signals or texts, pass "
            '--kind signal or --kind text (`kind="text"`).'
        )
    parts = np.split(values, np.cumsum(counts)[:-1])
    rows = padded(parts, "float64") if np.ptp(counts) else values.reshape(len(counts), -1)
    if fault := _first_fault(rows, may_be_padded=kind not in GRID_KINDS):
        raise _no_number(table, fault[0], column, texts_of(cells[fault[0]].values)[fault[1]])
    return rows


def _no_number(table: Table, row: int, column: int, cell: str) -> InputError:
    separator = re.search(r"\d([,.'’\s])\d{3}\b", cell)
    remedy = f"Remove the thousands separator {separator[1]!r}" if separator else "Correct it"
    return InputError(
        f"{table.place(row)} has {cell!r:.40} in column {table.names[column]!r}, which must be a "
        f"finite number such as 1234.5. {remedy}. If the column is no input, choose the inputs "
        "with --input-columns (`input_columns=`)."
    )
