"""Files that each hold one input: a signal or, if its array has more axes, a grid."""

import math
import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from keras_capsules._console import silenced
from keras_capsules._errors import InputError
from keras_capsules.data.examples import abridged
from keras_capsules.data.frames import plain
from keras_capsules.data.grids import GRID_KINDS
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
from keras_capsules.data.windows import check_lengths

_RATE = re.compile("fs|sr|s?rate|sfreq|sampl(e|ing)(rate|freq(uency)?)")
# A rate that is measured from rounded or jittery times may be off by this share.
_JITTER = 0.05
_CHOOSE = "--input-columns (`input_columns=`)"


class Recording(NamedTuple):
    """`channels` has a name for each index of the last axis, if the file has any."""

    values: np.ndarray
    channels: tuple[str, ...] = ()
    rate: float | None = None
    is_timed: bool = False


class RecordingReader:
    """Reads one file after another, and holds each to the first, or to those of training.

    Attributes:
        layout: What they must share. It is `None` until a file has been read.
    """

    def __init__(self, options: ReadOptions) -> None:
        self.layout, self.first = options.trained.recordings, "the training recordings have"
        known, self.window = self.layout or Recordings(0), options.trained.window
        self.options = ReadOptions(
            options.kind,
            input_columns=options.input_patterns or known.patterns or None,
            time_column=known.time_column if options.time_column is None else options.time_column,
            channels_first=known.channels_first
            if options.channels_first is None
            else options.channels_first,
            header=options.header,
            delimiter=options.delimiter,
            encoding=options.encoding,
            is_recording=True,
        )

    def __call__(self, file: Any, opened: TableStream | Arrays | None = None) -> np.ndarray:
        """`file` only names a source that is `opened`."""
        options = self.options
        with silenced(bool(self.layout)):  # What is said of one file holds for the others.
            found = open_file(Path(file).expanduser(), options) if opened is None else opened
            if isinstance(found, Arrays):
                recording = _in_arrays(found, options)
            else:
                values, channels, rate = one_series(found, options, bool(self.layout))
                values = _checked(file, values, ReadOptions("signal", channels_first=False))
                recording = Recording(values, channels, rate, is_timed=True)
        if self.layout is None:
            self.first, (values, channels, rate, _) = f"{file} has", recording
            given = options.input_patterns, options.time_column, options.channels_first
            self.layout = Recordings(values.shape[-1], channels, rate, *given)
        self._check_rate(file, recording, self.layout)
        return self._in_order(file, recording, self.layout)

    def to_answer(self, files: Sequence[Any]) -> list[np.ndarray]:
        """For a run, whose window each must fill."""
        found = list(map(self, files))
        check_lengths(np.array(list(map(len, found))), self.window, lambda row: str(files[row]))
        return found

    def _check_rate(self, file: Any, recording: Recording, layout: Recordings) -> None:
        rate, is_timed = recording.rate, recording.is_timed
        if rate and layout.rate and not math.isclose(rate, layout.rate, rel_tol=_JITTER * is_timed):
            unit = "steps for each unit of time" if is_timed else "Hz"
            raise InputError(
                f"{file} has a rate of {rate:g} {unit}, but {self.first} {layout.rate:g}. Resample "
                "it, as with `scipy.signal.resample_poly`."
                + " To ignore the times, pass --time-column '' (`time_column=\"\"`)."
                * is_timed
            )

    def _in_order(self, file: Any, recording: Recording, layout: Recordings) -> np.ndarray:
        values, own, known = recording.values, recording.channels, layout.channels
        order: list[int] | None = list(range(values.shape[-1]))
        if own and known and own != known:
            order = _positions(own, known)
            if order is None and self.options.input_patterns:
                order = _positions(_differences(own), _differences(known))
        if order is None or len(order) != layout.width:
            has, needs = _channels(values.shape[-1], own), _channels(layout.width, known)
            raise InputError(
                f"{file} has {has}, but {self.first} {needs}. Make them alike, or choose those "
                f"that all have with {_CHOOSE}, which takes patterns such as '*_x'."
            )
        return values if order == sorted(order) else np.ascontiguousarray(values[..., order])


def _channels(count: int, named: tuple[str, ...]) -> str:
    return f"{count} channel{'s' * (count != 1)}" + (f" ({abridged(named, 8)})" if named else "")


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


def _in_arrays(arrays: Arrays, options: ReadOptions) -> Recording:
    file, has_names = arrays.file, arrays.file.suffix.lower() not in (".npy", ".wav")
    picked = _picked(arrays, options.input_patterns * has_names)
    rates = (arrays[name] for name in arrays.names if _RATE.fullmatch(names.key(name)))
    rate = arrays.rate or next((float(x.item()) for x in rates if _is_number(x)), None)
    parts = {name: _checked(file, values, options) for name, values in picked.items()}
    if len({x.shape[:-1] for x in parts.values()}) > 1:
        sizes = ", ".join(f"{name} {x.shape[:-1]}" for name, x in parts.items())
        raise InputError(
            f"The arrays of {file} differ in length: {sizes}. Choose some of one length with "
            f"{_CHOOSE}."
        )
    if len(parts) > 1:
        channels = (
            f"{k} {i}" if x.shape[-1] > 1 else k
            for k, x in parts.items()
            for i in range(x.shape[-1])
        )
        return Recording(np.concatenate(list(parts.values()), axis=-1), tuple(channels), rate)
    [values] = parts.values()
    if options.input_patterns and not has_names:  # Then they count its channels.
        heading = {str(index): [0.5] for index in range(values.shape[-1])}
        table = stream_of(heading, file).whole()
        values = np.ascontiguousarray(values[..., chosen_inputs(table, table.named, options)])
    return Recording(values, (), rate)


def _picked(arrays: Arrays, patterns: tuple[str, ...]) -> dict[str, np.ndarray]:
    """Every array of several numbers that the patterns match, or that is not named like a time."""
    listed = sorted(arrays.names, key=natural_order)
    found: dict[str, np.ndarray] = {}
    if not patterns and len(listed) == 1:
        return {listed[0]: arrays[listed[0]]}
    for pattern in patterns or ("*",):
        matches = [name for name in listed if fnmatchcase(name, pattern.lower())]
        matches = [
            x for x in matches if x == pattern.lower() or not names.TIME.fullmatch(names.key(x))
        ]
        each = {name: arrays[name] for name in matches}
        each = {name: x for name, x in each.items() if x.dtype.kind in "buifc" and x.size > 1}
        if not each:
            raise InputError(
                f"{pattern!r} picks no array of numbers in {arrays.file}, which holds "
                f"{abridged(listed)}. Check {_CHOOSE}."
            )
        found |= each
    doubtful = (names.MAYBE_TIME, names.LABEL)
    odd = [x for x in found if x != "y" and any(each.fullmatch(names.key(x)) for each in doubtful)]
    if odd and not patterns:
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
        if options.kind in GRID_KINDS or (values.ndim > 2 and not options.kind):
            return np.atleast_3d(values)
        is_vector = values.ndim == 2 and 1 in values.shape and options.channels_first is None
        signal = values.ravel() if is_vector else values
        return check_signals(signal[None], options.channels_first, place=lambda _: "The signal")[0]
    except InputError as error:
        raise InputError(f"{file}: {error}") from None
