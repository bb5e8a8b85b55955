"""Files that each hold one input: a signal or, if its array has more axes, a grid."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from keras_capsules._console import silenced
from keras_capsules._errors import InputError
from keras_capsules.data.channels import CHOOSE, TRAINED, channel_order
from keras_capsules.data.examples import abridged
from keras_capsules.data.options import ReadOptions
from keras_capsules.data.readers.array_files import Arrays
from keras_capsules.data.readers.formats import open_file
from keras_capsules.data.readers.recorded_arrays import UNNAMED, checked_input, in_arrays
from keras_capsules.data.schema import Recordings
from keras_capsules.data.tables.series import one_series
from keras_capsules.data.tables.table import TableStream
from keras_capsules.data.windows import check_lengths

_OF_SIGNALS, _OF_FILES = ("time_column", "channels_first"), ("header", "delimiter", "encoding")
# In fewer steps, a measurement may well keep rising by chance.
_FEWEST_STEPS = 12


class RecordingReader:
    """Reads one file after another, and holds each to the first, or to those of training.

    Attributes:
        layout: What they must share. It is `None` until a file has been read.
    """

    def __init__(self, options: ReadOptions, are_listed: bool = False) -> None:
        """If the files `are_listed` in a table, `header` and the like are the table's."""
        self.layout, self.first = options.trained.recordings, TRAINED
        given = {
            name: getattr(options, name) for name in _OF_SIGNALS + _OF_FILES * (not are_listed)
        }
        given["input_columns"] = list(options.input_patterns) or None
        self.arguments = dict(self.layout.arguments) if self.layout else {}
        if self.layout and given["input_columns"] not in (
            None,
            self.arguments.get("input_columns"),
        ):
            self.layout = replace(self.layout, channels=())  # The user says which stands for which.
        self.arguments |= {name: value for name, value in given.items() if value is not None}
        self.options = ReadOptions(options.kind, **self.arguments, is_recording=True)
        self.window = options.trained.window

    def __call__(self, file: Any, opened: TableStream | None = None) -> np.ndarray:
        """`file` only names a table that is `opened`."""
        options, path = self.options, Path(file).expanduser()
        suffix = path.suffix.lower()
        if self.layout and suffix in UNNAMED and self.layout.suffixes[0] not in UNNAMED:
            options = replace(options, input_columns=None)  # It picked from files with names.
        with silenced(bool(self.layout)):  # What is said of one file holds for the others.
            found = open_file(path, options) if opened is None else opened
            if isinstance(found, Arrays):
                values, own = in_arrays(found, options)
            else:
                values, channels, rate = one_series(found, options, bool(self.layout))
                values = checked_input(file, values, ReadOptions("signal", channels_first=False))
                own = Recordings(2, values.shape[1], channels, rate, is_timed=True)
        if self.layout is None:
            self.first, self.layout = f"{file} has", replace(own, arguments=self.arguments)
            if not options.input_patterns:
                _refuse_clocks_and_constants(file, values, own.channels)
        order = channel_order(file, own, self.layout, self.first, bool(options.input_patterns))
        if own.rate and not self.layout.rate:
            self.layout = replace(self.layout, rate=own.rate, is_timed=own.is_timed)
            self.first = f"the recordings up to {file} have"
        suffixes = tuple(dict.fromkeys([*self.layout.suffixes, suffix]))
        self.layout = replace(self.layout, suffixes=suffixes)
        return values if order == sorted(order) else np.ascontiguousarray(values[..., order])

    def to_answer(self, files: Sequence[Any]) -> list[np.ndarray]:
        """For a run, whose window each must fill."""
        found = list(map(self, files))
        check_lengths(np.array(list(map(len, found))), self.window, lambda row: str(files[row]))
        return found


def _refuse_clocks_and_constants(file: Any, values: np.ndarray, channels: tuple[str, ...]) -> None:
    if values.ndim == 2 and len(values) >= _FEWEST_STEPS and channels:
        rises = np.diff(values, axis=0)
        odd = np.array(channels)[(rises > 0).all(axis=0) | ~rises.any(axis=0)].tolist()
        if odd:
            raise InputError(
                f"In {file}, {abridged(odd)} is constant or only rises, and so may be a label or a "
                f"time. Choose among {abridged(channels)} with {CHOOSE}: '*' takes them all."
            )
