"""Grids of numbers, and telling those that are images from arrays of measurements."""

from typing import Any

import numpy as np

from keras_capsules._errors import InputError
from keras_capsules._rounding import as_float32
from keras_capsules.data.frames import as_array
from keras_capsules.data.images.depth import is_deep
from keras_capsules.data.images.pixels import check_pixels

GRID_KINDS = ("image", "array")
_MOST_IMAGE_CHANNELS = 4
_AS_THEY_ARE = 'If the last axis is the channels, pass --kind array (`kind="array"`).'


def read_grids(
    values: np.ndarray, kind: str | None, what: str = "The images"
) -> tuple[str, np.ndarray]:
    """Returns (`"image"` or `"array"`, the checked inputs). `what` names them as images."""
    values = values[..., None] if values.ndim == 3 else values
    if kind is None and values.size and values.dtype.kind in "buif":
        refuse_doubtful_axes(values.shape)
        kind = "image" if _are_pixels(values) else "array"
    return (
        ("array", check_arrays(values))
        if kind == "array"
        else ("image", check_pixels(values, what))
    )


def _are_pixels(values: np.ndarray) -> bool:
    if values.ndim != 4 or values.shape[3] > _MOST_IMAGE_CHANNELS or values.dtype == bool:
        return False
    if values.dtype == np.uint8 or is_deep(values):
        return True
    low, high = values.min(), values.max()
    return bool(low >= 0 and high <= 255 and not (values.dtype.kind == "f" and 0 < high <= 1))


def refuse_doubtful_axes(shape: tuple[int, ...]) -> None:
    _, first, second, *_, last = shape
    if last <= _MOST_IMAGE_CHANNELS:
        return
    if len(shape) == 4 and first == second == last:
        raise InputError(
            f"Inputs of shape {shape[1:]} may be volumes, or grids of {last} channels. If they are "
            f"volumes, give them an axis of channels: `x[..., None]`. {_AS_THEY_ARE}"
        )
    if first <= _MOST_IMAGE_CHANNELS and 2 * first <= second:
        raise InputError(
            f"The inputs have shape {shape}, which looks channels-first. Move the channels last: "
            f"`np.moveaxis(x, 1, -1)`. {_AS_THEY_ARE}"
        )


def check_arrays(arrays: Any, deviation: Any = 0) -> np.ndarray:
    """Keeps a type that float32 can hold. `deviation` is as in `as_float32`."""
    arrays = as_array(arrays)
    if arrays.ndim not in (4, 5) or arrays.dtype.kind not in "buif" or 0 in arrays.shape[1:]:
        raise InputError(
            "Arrays must be numbers of shape (n, height, width, channels) or (n, depth, height, "
            f"width, channels). Received: shape={arrays.shape}, dtype={arrays.dtype}"
        )
    if arrays.size and not np.isfinite([arrays.min(), arrays.max()]).all():
        row = next(row for row, x in enumerate(arrays) if not np.isfinite(x).all())
        raise InputError(
            f"The inputs hold NaN or infinity, first at index {row}. Fill or remove it."
        )
    if np.can_cast(arrays.dtype, "float32"):
        return np.ascontiguousarray(arrays, arrays.dtype.newbyteorder("="))
    by_channel = arrays.reshape(len(arrays), np.prod(arrays.shape[1:-1]), arrays.shape[-1])
    rounded = as_float32(by_channel, deviation).reshape(arrays.shape)
    return check_arrays(rounded)
