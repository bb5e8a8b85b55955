"""The one recording that a file of arrays holds."""

import re
from collections.abc import Collection
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from keras_capsules._errors import InputError
from keras_capsules.data.channels import CHOOSE
from keras_capsules.data.examples import abridged
from keras_capsules.data.frames import plain
from keras_capsules.data.labels import natural_order
from keras_capsules.data.options import ReadOptions
from keras_capsules.data.readers.array_files import Arrays
from keras_capsules.data.schema import Recordings
from keras_capsules.data.signals import check_signals
from keras_capsules.data.tables import names
from keras_capsules.data.tables.columns import chosen_inputs
from keras_capsules.data.tables.table import stream_of
from keras_capsules.data.tables.times import measured_rate

# Such a file has one array, without a name.
UNNAMED = (".npy", ".wav")


def in_arrays(arrays: Arrays, options: ReadOptions) -> tuple[np.ndarray, Recordings]:
    file, suffix = arrays.file, arrays.file.suffix.lower()
    has_names = suffix not in UNNAMED
    options = replace(options, channels_first=False) if suffix == ".wav" else options
    picked = _picked(arrays, options.input_patterns * has_names)
    parts = {name: checked_input(file, values, options) for name, values in picked.items()}
    if len({x.shape[:-1] for x in parts.values()}) > 1:
        sizes = ", ".join(f"{name} {x.shape[:-1]}" for name, x in parts.items())
        raise InputError(
            f"The arrays of {file} differ in length: {sizes}. Choose some of one length with "
            f"{CHOOSE}."
        )
    [values, *others], channels = parts.values(), []
    if others:
        values = np.concatenate([values, *others], axis=-1)
        for name, x in parts.items():
            channels += [f"{name} {at}" for at in range(x.shape[-1])] if x.shape[-1] > 1 else [name]
    elif options.input_patterns and not has_names:  # Then they count its channels.
        table = stream_of({str(index): [0.5] for index in range(values.shape[-1])}, file).whole()
        values = np.ascontiguousarray(values[..., chosen_inputs(table, table.named, options)])
    rate = _rate(arrays, len(values) * (options.time_column != ""), picked)
    return values, Recordings(values.ndim, values.shape[-1], tuple(channels), *rate)


def _rate(arrays: Arrays, steps: int, picked: Collection[str]) -> tuple[float | None, bool]:
    """Returns (the rate that the file states or that its times show, whether it is the latter)."""
    stated = (arrays[name] for name in arrays.names if _is_named(names.RATE, name))
    rate = arrays.rate or next((float(x.item()) for x in stated if _is_number(x)), None)
    for name in (x for x in arrays.names if _is_named(names.TIME, x) and x not in picked):
        if (times := arrays[name].ravel()).dtype.kind in "uif" and len(times) == steps:
            measured = measured_rate(times, name, lambda step: f"Step {step} of {arrays.file}")
            return (rate, False) if rate else (measured, True)
    return rate, False


def _is_named(pattern: re.Pattern[str], name: str) -> bool:
    """HDF5 gives an array's name with its groups'."""
    return bool(pattern.fullmatch(names.key(name.rpartition("/")[2])))


def _picked(arrays: Arrays, patterns: tuple[str, ...]) -> dict[str, np.ndarray]:
    """Every array of several numbers that the patterns match, and that is not named like a time."""
    listed = sorted(arrays.names, key=natural_order)
    found: dict[str, np.ndarray] = {}
    if not patterns and len(listed) == 1:
        return {listed[0]: arrays[listed[0]]}
    for pattern in patterns or ("*",):
        matches = [name for name in listed if fnmatchcase(name, pattern.lower())]
        each = {
            x: arrays[x] for x in matches if x == pattern.lower() or not _is_named(names.TIME, x)
        }
        each = {name: x for name, x in each.items() if x.dtype.kind in "buifc" and x.size > 1}
        if not each:
            raise InputError(
                f"{pattern!r} picks no array of numbers in {arrays.file}, which holds "
                f"{abridged(listed)}. Check {CHOOSE}."
            )
        found |= each
    is_axis = {"x", "y"} <= found.keys() and found["x"].shape == found["y"].shape
    odd = [x for x in found if _is_named(names.MAYBE_TIME, x) or _is_named(names.LABEL, x)]
    if (odd := [name for name in odd if not (name == "y" and is_axis)]) and not patterns:
        raise InputError(
            f"The array {abridged(odd)} of {arrays.file} may be no channel. Choose among "
            f"{abridged(list(found))} with {CHOOSE}."
        )
    return found


def _is_number(array: np.ndarray) -> bool:
    return array.size == 1 and array.dtype.kind in "uif"


def checked_input(file: Any, values: np.ndarray, options: ReadOptions) -> np.ndarray:
    """`(steps, channels)` of float32, or a grid as it is."""
    try:
        values = plain(values)
        if values.dtype.kind in "OV":
            raise InputError("It holds a struct, records or objects. Save each as a plain array.")
        if options.kind == "array" or (values.ndim > 2 and not options.kind):
            is_turned = options.channels_first and values.ndim > 2
            return np.moveaxis(values, 0, -1) if is_turned else np.atleast_3d(values)
        is_vector = values.ndim == 2 and 1 in values.shape and options.channels_first is None
        signal = values.ravel() if is_vector else values
        return check_signals(signal[None], options.channels_first, place=lambda _: "The signal")[0]
    except InputError as error:
        raise InputError(f"{file}: {error}") from None
