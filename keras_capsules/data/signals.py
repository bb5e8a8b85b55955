"""Signals as one array, `(n, steps, channels)`, in which the shorter ones end in NaN."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from keras_capsules._errors import InputError
from keras_capsules._rounding import as_float32
from keras_capsules.data.frames import as_array

# The files that may each hold one signal.
ARRAY_SUFFIXES = (".wav", ".npy", ".npz", ".mat", ".h5", ".hdf5")
TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".parquet", ".xlsx", ".xls", ".ods")
RECORDING_SUFFIXES = (*ARRAY_SUFFIXES, *TABLE_SUFFIXES)
# Padded signals may hold this many times their own values, or this many in all.
_MOST_PADDING, _ALWAYS_ALLOWED_VALUES = 100, 10**8
_EITHER_ORDER = (
    "If they are (channels, steps), as in aeon and sktime, pass --channels-first "
    "(`channels_first=True`). If they are (steps, channels), pass --no-channels-first."
)


class RecordingFiles:
    """Stands for the inputs of a source that lists files, until those are read."""

    def __init__(self, paths: Sequence[Any]) -> None:
        self.paths = np.array(list(map(str, paths)), object)

    def __len__(self) -> int:
        return len(self.paths)


def each_signal(signals: np.ndarray) -> list[np.ndarray]:
    """Views without the padding."""
    return [x[:length] for x, length in zip(signals, lengths_of(signals), strict=True)]


def lengths_of(signals: Any) -> np.ndarray:
    if not isinstance(signals, np.ndarray):  # Windows have no padding.
        return np.full(len(signals), signals.shape[1])
    return signals.shape[1] - np.isnan(signals[..., 0]).sum(axis=1)


def unpadded(signals: np.ndarray) -> np.ndarray:
    """Without the steps that are padding in every signal."""
    return signals[:, : lengths_of(signals).max(initial=1)]


def padded(signals: Sequence[np.ndarray], dtype: Any = "float32") -> np.ndarray:
    """Stacks arrays that may differ in their first axis."""
    steps, values = max(map(len, signals)), sum(x.size for x in signals)
    shape = (len(signals), steps, *signals[0].shape[1:])
    if np.prod(shape) > max(_MOST_PADDING * values, _ALWAYS_ALLOWED_VALUES):
        raise InputError(
            f"The longest signal has {steps:,} steps, over {_MOST_PADDING} times as many as the "
            "average, and all are padded to that. Cut the longest ones, or give them as files, "
            "with --window (`window=`)."
        )
    found = np.full(shape, np.nan, dtype)
    with np.errstate(over="ignore"):
        for row, signal in zip(found, signals, strict=True):
            row[: len(signal)] = signal
    return found


def are_ragged(inputs: Any) -> bool:
    """Whether these are arrays of several shapes."""
    if isinstance(inputs, np.ndarray) and inputs.dtype != object:
        return False
    try:
        return np.iterable(inputs) and len({np.shape(x) for x in inputs}) > 1
    except ValueError:  # One of them is uneven itself.
        return True


def check_signals(
    signals: Any,
    channels_first: bool | None = False,
    deviation: Any = 0,
    place: Callable[[int], str] = "The signal at index {}".format,
) -> np.ndarray:
    """From an array, or from arrays of several lengths. `None` refuses a doubtful order."""
    if are_ragged(signals):
        signals, channels_first = _from_ragged(signals, channels_first), False
    signals = as_array(signals)
    if signals.ndim not in (2, 3) or signals.dtype.kind not in "buif" or not signals.size:
        raise InputError(
            "Signals must be numbers of shape (n, steps) or (n, steps, channels). "
            f"Received: shape={signals.shape}, dtype={signals.dtype}"
        )
    if signals.ndim == 3 and channels_first is None and signals.shape[1] < signals.shape[2]:
        raise InputError(
            f"Signals of shape {signals.shape[1:]} would have more channels than steps. "
            f"{_EITHER_ORDER}"
        )
    signals = signals.swapaxes(1, 2) if channels_first and signals.ndim == 3 else signals
    return check_gaps(as_float32(np.atleast_3d(signals), deviation), place)


def check_gaps(signals: np.ndarray, place: Callable[[int], str]) -> np.ndarray:
    """Refuses every value that is neither finite nor padding."""
    if np.isfinite(signals).all():
        return signals
    if len(faults := np.argwhere(are_faults(signals))):
        row, step, _ = faults[0]
        raise InputError(
            f"{place(row)} holds NaN or infinity, at step {step}. Fill or remove it. Only the last "
            "steps of a signal may be NaN, in all its channels, to mark that it is shorter."
        )
    return unpadded(signals)


def are_faults(signals: np.ndarray) -> np.ndarray:
    """Whether each value is neither finite nor padding."""
    is_padding = np.logical_and.accumulate(np.isnan(signals).all(axis=2)[:, ::-1], 1)[:, ::-1]
    is_padding[:, 0] = False
    return ~(np.isfinite(signals) | is_padding[..., None])


def _from_ragged(signals: Any, channels_first: bool | None) -> np.ndarray:
    try:
        arrays = [np.asarray(x, "float64") for x in signals]
    except (TypeError, ValueError):
        raise InputError("Each signal must be an array of numbers. Check the inputs.") from None
    turned = [x.T for x in arrays] if channels_first else arrays
    if {x.ndim for x in arrays} not in ({1}, {2}) or len({x.shape[1:] for x in turned}) > 1:
        first, other = list(dict.fromkeys(x.shape for x in arrays))[:2]
        raise InputError(
            f"The signals have the shapes {first} and {other}, but only their steps may differ. "
            f"{_EITHER_ORDER}"
        )
    return padded(turned, "float64")
