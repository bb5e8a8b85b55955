"""Files that each hold one input: a signal or, if its array has more axes, a grid."""

import math
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from keras_capsules._console import silenced
from keras_capsules._errors import InputError
from keras_capsules.data.examples import abridged
from keras_capsules.data.frames import plain
from keras_capsules.data.labels import natural_order
from keras_capsules.data.options import ReadOptions
from keras_capsules.data.readers.array_files import Arrays
from keras_capsules.data.readers.formats import open_file
from keras_capsules.data.schema import Recordings
from keras_capsules.data.signals import check_signals
from keras_capsules.data.tables import names
from keras_capsules.data.tables.columns import chosen_inputs
from keras_capsules.data.tables.series import one_series
from keras_capsules.data.tables.table import TableStream, stream_of
from keras_capsules.data.tables.times import measured_rate
from keras_capsules.data.windows import check_lengths

# A rate that is measured from rounded or jittery times may be off by this share.
_JITTER = 0.05
_OF_SIGNALS, _OF_FILES = ("time_column", "channels_first"), ("header", "delimiter", "encoding")
# In fewer steps, a measurement may well keep rising by chance.
_FEWEST_STEPS = 12
_CHOOSE, _TRAINED = "--input-columns (`input_columns=`)", "the training recordings have"


class RecordingReader:
    """Reads one file after another, and holds each to the first, or to those of training.

    Attributes:
        layout: What they must share. It is `None` until a file has been read.
    """

    def __init__(self, options: ReadOptions, are_listed: bool = False) -> None:
        """If the files `are_listed` in a table, `header` and the like are the table's."""
        self.layout, self.first = options.trained.recordings, _TRAINED
        given = {
            name: getattr(options, name) for name in _OF_SIGNALS + _OF_FILES * (not are_listed)
        }
        given["input_columns"] = list(options.input_patterns) or None
        self.arguments = dict(self.layout.arguments) if self.layout else {}
        self.arguments |= {name: value for name, value in given.items() if value is not None}
        self.options = ReadOptions(options.kind, **self.arguments, is_recording=True)
        self.window = options.trained.window

    def __call__(self, file: Any, opened: TableStream | None = None) -> np.ndarray:
        """`file` only names a table that is `opened`."""
        options, path = self.options, Path(file).expanduser()
        with silenced(bool(self.layout)):  # What is said of one file holds for the others.
            found = open_file(path, options) if opened is None else opened
            if isinstance(found, Arrays):
                values, own = _in_arrays(found, options)
            else:
                values, channels, rate = one_series(found, options, bool(self.layout))
                values = _checked(file, values, ReadOptions("signal", channels_first=False))
                own = Recordings(2, values.shape[1], channels, rate, is_timed=True)
        if self.layout is None:
            self.first, self.layout = f"{file} has", replace(own, arguments=self.arguments)
            if not options.input_patterns:
                _refuse_clocks_and_constants(file, values, own.channels)
        order = channel_order(file, own, self.layout, self.first, bool(options.input_patterns))
        if own.rate and not self.layout.rate:
            self.layout = replace(self.layout, rate=own.rate, is_timed=own.is_timed)
            self.first = f"the recordings up to {file} have"
        suffixes = tuple(sorted({*self.layout.suffixes, path.suffix.lower()}))
        self.layout = replace(self.layout, suffixes=suffixes)
        return values if order == sorted(order) else np.ascontiguousarray(values[..., order])

    def to_answer(self, files: Sequence[Any]) -> list[np.ndarray]:
        """For a run, whose window each must fill."""
        found = list(map(self, files))
        check_lengths(np.array(list(map(len, found))), self.window, lambda row: str(files[row]))
        return found


def channel_order(
    what: Any, own: Recordings, known: Recordings, theirs: str = _TRAINED, is_picked: bool = False
) -> list[int]:
    """Where the `known` channels are among one's `own`. Refuses others, and another rate."""
    is_timed = own.is_timed or known.is_timed
    if (
        own.rate
        and known.rate
        and not math.isclose(own.rate, known.rate, rel_tol=_JITTER * is_timed)
    ):
        unit = "steps for each unit of time" if own.is_timed else "Hz"
        raise InputError(
            f"{what} has a rate of {own.rate:g} {unit}, but {theirs} {known.rate:g}. Resample it, "
            "as with `scipy.signal.resample_poly`."
            + " To ignore the times, pass --time-column '' (`time_column=\"\"`)."
            * is_timed
        )
    order: list[int] | None = list(range(own.width))
    if own.channels and known.channels:
        order = _positions(own.channels, known.channels)
        if order is None and is_picked:
            order = _positions(_differences(own.channels), _differences(known.channels))
    if order is None or len(order) != known.width:
        raise InputError(
            f"{what} has {_channels(own)}, but {theirs} {_channels(known)}. Make them alike, or "
            f"choose those that all have with {_CHOOSE}, which takes patterns such as '*_x'."
        )
    return order


def check_alike(own: Recordings | None, known: Recordings | None) -> None:
    """Of data that was loaded apart from a run's training data."""
    if own and known:
        order = channel_order("The data", own, known, is_picked="input_columns" in own.arguments)
        if order != sorted(order):
            raise InputError(
                f"The data has {_channels(own)}, but {_TRAINED} {_channels(known)}. Load it with "
                f"them in that order, as {_CHOOSE}."
            )


def _refuse_clocks_and_constants(file: Any, values: np.ndarray, channels: tuple[str, ...]) -> None:
    if values.ndim == 2 and len(values) >= _FEWEST_STEPS and channels:
        rises = np.diff(values, axis=0)
        odd = np.array(channels)[(rises > 0).all(axis=0) | ~rises.any(axis=0)].tolist()
        if odd:
            raise InputError(
                f"In {file}, {abridged(odd)} is constant or only rises, and so may be a label or a "
                f"time. Choose among {abridged(channels)} with {_CHOOSE}: '*' takes them all."
            )


def _channels(layout: Recordings) -> str:
    named = f" ({abridged(layout.channels, 8)})" if layout.channels else ""
    return f"{layout.width} channel{'s' * (layout.width != 1)}{named}"


def _positions(own: Sequence[str], wanted: Sequence[str]) -> list[int] | None:
    own, wanted = ([name.casefold().strip() for name in each] for each in (own, wanted))
    if own == wanted:
        return list(range(len(own)))
    return (
        list(map(own.index, wanted)) if sorted(set(own)) == sorted(wanted) == sorted(own) else None
    )


def _differences(channels: Sequence[str]) -> list[str]:
    """Without the start and the end that all the names share, such as a recording's number."""

    def shared(texts: Iterable[str]) -> int:
        return len(list(takewhile(lambda x: len(set(x)) == 1, zip(*texts, strict=False))))

    start = shared(channels)
    end = shared(name[start:][::-1] for name in channels)
    return [name[start : len(name) - end] for name in channels]


def _in_arrays(arrays: Arrays, options: ReadOptions) -> tuple[np.ndarray, Recordings]:
    file, suffix = arrays.file, arrays.file.suffix.lower()
    has_names = suffix not in (".npy", ".wav")
    options = replace(options, channels_first=False) if suffix == ".wav" else options
    picked = _picked(arrays, options.input_patterns * has_names)
    parts = {name: _checked(file, values, options) for name, values in picked.items()}
    if len({x.shape[:-1] for x in parts.values()}) > 1:
        sizes = ", ".join(f"{name} {x.shape[:-1]}" for name, x in parts.items())
        raise InputError(
            f"The arrays of {file} differ in length: {sizes}. Choose some of one length with "
            f"{_CHOOSE}."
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
                f"{abridged(listed)}. Check {_CHOOSE}."
            )
        found |= each
    is_axis = {"x", "y"} <= found.keys() and found["x"].shape == found["y"].shape
    odd = [x for x in found if _is_named(names.MAYBE_TIME, x) or _is_named(names.LABEL, x)]
    if (odd := [name for name in odd if not (name == "y" and is_axis)]) and not patterns:
        raise InputError(
            f"The array {abridged(odd)} of {arrays.file} may be no channel. Choose among "
            f"{abridged(list(found))} with {_CHOOSE}."
        )
    return found


def _is_number(array: np.ndarray) -> bool:
    return array.size == 1 and array.dtype.kind in "uif"


def _checked(file: Any, values: np.ndarray, options: ReadOptions) -> np.ndarray:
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
