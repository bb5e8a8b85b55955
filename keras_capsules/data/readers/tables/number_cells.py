"""A table's numbers to images or signals: a column for each number, or all of a row's in a cell."""

import math
import re
import warnings
from collections.abc import Sequence

import numpy as np

from keras_capsules._errors import InputError
from keras_capsules.data.examples import abridged
from keras_capsules.data.options import ReadOptions
from keras_capsules.data.pixels import check_pixels
from keras_capsules.data.readers.forms import FEWEST_STEPS, sample, series_in
from keras_capsules.data.readers.tables.table import Table

PIXEL_NAME = re.compile(r"pix|^px|^\d+x\d+$|^im(g|age)", re.I)
_THOUSANDS = re.compile(r"\s*[-+]?[1-9]\d{0,2},\d{3}\s*")


def read_numbers(table: Table, columns: list[int], options: ReadOptions) -> tuple[str, np.ndarray]:
    """Returns (the kind, the inputs)."""
    names = [table.names[index] for index in columns]
    where = f"column {abridged(names, 2)} of {table.file}"
    values = _parse(table, columns)
    count, side = values.shape[1], math.isqrt(values.shape[1])
    are_bytes = values.min() >= 0 and values.max() <= 255 and (values == values.round()).all()
    kind = options.kind or ("image" if PIXEL_NAME.search(names[0]) else None)
    may_be_image = are_bytes and side**2 == count and side >= FEWEST_STEPS
    # A cell of whole numbers may also be a text of token ids.
    if kind is None and (may_be_image or (len(columns) == 1 and (values == values.round()).all())):
        raise InputError(
            f"The {count:,} whole numbers a row in {where} may be an image or a signal. Pass "
            '--kind image or --kind signal (`kind="image"` or `kind="signal"`).'
        )
    if kind != "image":
        if len(columns) > 1 and options.like is None:
            _warn_of_odd_steps(table, names, values)
        return "signal", values[..., None]
    sizes = (options.inherited("pixel_shape"), options.size, (side, side))
    size = next((size for size in sizes if size and math.prod(size) == count), None)
    if size is None:
        raise InputError(
            f"The {count:,} numbers a row in {where} make no square grey image. Give its size, as "
            "`image_size=(height, width)`, or save colour images as an .npz file."
        )
    images = values.reshape(-1, *size, 1)
    return "image", check_pixels(
        images.astype("uint8") if are_bytes else images, f"The pixels in {where}"
    )


def _warn_of_odd_steps(table: Table, names: list[str], values: np.ndarray) -> None:
    """Among fractions, a column of whole numbers is more likely an id, a subject or a label."""
    are_whole = (values == values.round()).all(axis=0)
    odd = [names[i] for i in np.flatnonzero(are_whole & (values != values[0]).any(axis=0))]
    if odd and 2 * are_whole.sum() < len(names):
        warnings.warn(
            f"The column {abridged(odd)} of {table.file} is read as a step of the signals, but "
            "unlike the others it holds only whole numbers. If it is no measurement, remove it, or "
            "pass it as --label-column or, for an id or a subject, as --group-column.",
            stacklevel=2,
        )


def _parse(table: Table, columns: list[int]) -> np.ndarray:
    width, series = len(table.names), table.column(columns[0])

    def cells_of(row: int) -> Sequence[str]:
        if len(columns) == 1:
            return series_in(series[row])
        cells = list(map(str, table.rows[row].cells)) + [""] * (width - len(table.rows[row].cells))
        return [cells[i] for i in columns]

    rows = range(len(table.rows))
    has_decimal_commas = _has_decimal_commas([c for row in sample(rows, 50) for c in cells_of(row)])
    parsed: list[np.ndarray] = []
    for row in rows:
        cells = cells_of(row)
        if parsed and len(cells) != len(parsed[0]):
            raise InputError(
                f"{table.place(row)} has {len(cells):,} numbers in {table.names[columns[0]]!r}, "
                f"but the first has {len(parsed[0]):,}. Make them alike or, if they are texts, "
                'pass --kind text (`kind="text"`).'
            )
        parsed.append(_floats(cells, has_decimal_commas))
        if not np.isfinite(parsed[-1]).all():
            at = next(
                i
                for i, c in enumerate(cells)
                if not np.isfinite(_floats([c], has_decimal_commas)[0])
            )
            raise InputError(
                f"{table.place(row)} has {cells[at]!r:.40} in column "
                f"{table.names[columns[at if len(columns) > 1 else 0]]!r}, which must be a finite "
                "number such as 1234.5. Correct it, or remove the row."
            )
    return np.stack(parsed)


def _has_decimal_commas(cells: list[str]) -> bool:
    """`1,234` alone could be either, so it is left to be refused."""
    commas = [cell for cell in cells if "," in cell]
    return not all(map(_THOUSANDS.fullmatch, commas)) and not any("." in cell for cell in cells)


def _floats(cells: Sequence[str], has_decimal_commas: bool) -> np.ndarray:
    """NaN if any cell is not a number."""
    if has_decimal_commas:
        cells = ["" if "." in cell else cell.replace(",", ".") for cell in cells]
    try:
        with np.errstate(over="ignore"):
            return np.array(list(map(float, cells)), "float32")
    except ValueError:
        return np.array([np.nan])
