"""Arrays and lists, in memory or as NumPy saves them."""

import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from keras_capsules._errors import InputError
from keras_capsules.data.examples import Examples
from keras_capsules.data.labels import encode_labels
from keras_capsules.data.options import ReadOptions
from keras_capsules.data.pixels import check_pixels
from keras_capsules.data.texts import check_texts

_MOST_SIGNAL_CHANNELS = 16


def read_pair(source: Any, options: ReadOptions) -> Examples:
    examples = from_memory(source[0], source[1], options.class_names, options.kind)
    if len(source) == 2:
        return examples
    if len(source[2]) != len(examples):
        raise InputError("In (inputs, labels, groups), there must be one group for each input.")
    return replace(examples, groups=np.array(list(map(str, source[2])), object))


def from_memory(
    inputs: Any, labels: Any, class_names: Sequence[str] | None = None, kind: str | None = None
) -> Examples:
    if isinstance(inputs, str | bytes) or not np.iterable(inputs):
        raise InputError(f"The inputs must be an array or a list. Received: {inputs!r:.60}")
    if any(isinstance(item, str | bytes) for item in inputs):
        kind, inputs = "text", check_texts(inputs)
    else:
        try:
            inputs = np.asarray(inputs)
        except ValueError:
            raise InputError("The inputs differ in shape. Bring them to one size.") from None
        kind = kind if kind in ("image", "signal") else _kind_of(inputs)
        inputs = check_pixels(inputs) if kind == "image" else check_signals(inputs)
    encoded, names = encode_labels(labels, class_names)
    if len(inputs) != len(encoded):
        raise InputError(
            f"There are {len(inputs):,} inputs but {len(encoded):,} labels. Give one label each."
        )
    return Examples(kind, inputs, encoded, names)


def _kind_of(inputs: np.ndarray) -> str:
    if inputs.ndim < 3 or (inputs.ndim == 3 and inputs.shape[2] <= _MOST_SIGNAL_CHANNELS):
        return "signal"
    if inputs.ndim > 3 or inputs.dtype == np.uint8:
        return "image"
    raise InputError(
        f"An array of shape {inputs.shape} and type {inputs.dtype} may hold grey images or "
        "signals. Choose --model compact_capsnet or --model signal_capsnet "
        '(`kind="image"` or `kind="signal"`).'
    )


def check_signals(signals: Any) -> np.ndarray:
    """Returns `(n, steps, channels)` float32."""
    signals = np.asarray(signals)
    if signals.ndim not in (2, 3) or signals.dtype.kind not in "buif" or not signals.size:
        raise InputError(
            "Signals must be numbers of shape (n, steps) or (n, steps, channels). "
            f"Received: shape={signals.shape}, dtype={signals.dtype}"
        )
    with np.errstate(over="ignore"):
        signals = np.atleast_3d(signals).astype("float32", copy=False)
    if not np.isfinite(signals).all():
        row, step, _ = np.argwhere(~np.isfinite(signals))[0]
        raise InputError(
            f"The signal at index {row} holds NaN or infinity, at step {step}. Fill or remove it."
        )
    return signals


def read_arrays(file: Path) -> dict[str, np.ndarray]:
    """The arrays of an `.npz` file by lower-case name, or an `.npy` file's as `x`."""
    try:
        loaded = np.load(file, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {"x": loaded}
        with loaded:
            return {name.lower(): loaded[name] for name in loaded}
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        cause = "it is pickled or no NumPy file" if "pickle" in str(error) else error
        raise InputError(
            f"{file} cannot be read ({cause}). Save it again with `np.savez`, as arrays of numbers "
            "or strings, not of objects."
        ) from None
