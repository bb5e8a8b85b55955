"""Arrays and lists, in memory or as NumPy saves them."""

import math
import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from keras_capsules._errors import InputError
from keras_capsules.data.examples import Examples
from keras_capsules.data.image_files import ImageFiles
from keras_capsules.data.labels import encode_labels, example_number
from keras_capsules.data.options import ReadOptions
from keras_capsules.data.pixels import check_image_shape, check_pixels, is_deep
from keras_capsules.data.readers.strings import read_strings
from keras_capsules.data.texts import check_texts

_MOST_SIGNAL_CHANNELS = 16


def from_memory(
    inputs: Any, labels: Any, class_names: Sequence[str] | None = None, kind: str | None = None
) -> Examples:
    return read_pair((inputs, labels), ReadOptions(kind, class_names=class_names))


def read_pair(source: Sequence[Any], options: ReadOptions, file: Path | None = None) -> Examples:
    """Reads `(inputs, labels)` or `(inputs, labels, groups)`, which may have come from `file`."""
    # Iterating over a data frame would give the names of its columns.
    inputs, labels = (x.to_numpy() if hasattr(x, "columns") else x for x in source[:2])
    kind, inputs = _read_inputs(inputs, options, file)
    encoded, names = encode_labels(labels, options.class_names)
    if len(inputs) != len(encoded):
        raise InputError(
            f"There are {len(inputs):,} inputs but {len(encoded):,} labels. Give one label each."
        )
    if len(source) == 2:
        return Examples(kind, inputs, encoded, names)
    if len(source[2]) != len(encoded):
        raise InputError("In (inputs, labels, groups), there must be one group for each input.")
    return Examples(kind, inputs, encoded, names, np.array(list(map(str, source[2])), object))


def _read_inputs(inputs: Any, options: ReadOptions, file: Path | None) -> tuple[str, Any]:
    """Returns (the kind, the inputs). Deep pixels are left to be scaled with the other splits'."""
    inputs = inputs.numpy() if hasattr(inputs, "numpy") else inputs
    if isinstance(inputs, str | bytes) or not np.iterable(inputs) or not hasattr(inputs, "__len__"):
        raise InputError(f"The inputs must be an array or a list. Received: {inputs!r:.60}")
    if isinstance(inputs, ImageFiles):
        return "image", np.asarray(inputs)
    if any(isinstance(item, os.PathLike) for item in inputs):
        inputs = [os.fspath(x) if isinstance(x, os.PathLike) else x for x in inputs]
        options = replace(options, kind="image")
    if any(isinstance(item, str | bytes) for item in inputs):
        strings = check_texts(inputs).tolist()
        return read_strings(strings, options, file, "The list of inputs", example_number)
    try:
        inputs = np.asarray(inputs)
        if inputs.dtype == object:  # A data frame's column of arrays.
            inputs = np.array(inputs.tolist())
    except ValueError:
        raise InputError("The inputs differ in shape. Bring them to one size.") from None
    kind = options.kind if options.kind in ("image", "signal") else _kind_of(inputs)
    if kind == "signal":
        return kind, check_signals(inputs)
    return "image", check_image_shape(inputs) if is_deep(inputs) else check_pixels(inputs)


def _kind_of(inputs: np.ndarray) -> str:
    if inputs.ndim < 3 or (inputs.ndim == 3 and inputs.shape[2] <= _MOST_SIGNAL_CHANNELS):
        return "signal"
    if inputs.ndim > 3 or inputs.dtype == np.uint8:
        return "image"
    raise InputError(
        f"An array of shape {inputs.shape} and type {inputs.dtype} may hold grey images or "
        "signals. Pass --kind image or --kind signal "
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


def read_arrays(file: Path) -> Mapping[str, np.ndarray]:
    """The arrays of an `.npz` file by lower-case name, or an `.npy` file's as `x`.

    An array is unpacked each time that it is asked for, and never otherwise.
    """
    with _as_input_error(file, file.stat().st_size):
        loaded = np.load(file, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {"x": loaded}
        with loaded:
            return _Archive(file, loaded.zip.infolist())


class _Archive(Mapping[str, np.ndarray]):
    def __init__(self, file: Path, members: list[zipfile.ZipInfo]) -> None:
        self._file = file
        self._members = {m.filename.removesuffix(".npy").lower(): m for m in members}
        if len(self._members) < len(members):
            raise InputError(f"{file} has arrays whose names differ only in case. Rename one.")

    def __getitem__(self, name: str) -> np.ndarray:
        member = self._members[name]
        with _as_input_error(f"{name} of {self._file}", member.file_size):
            if member.file_size > machine_memory():
                raise MemoryError
            with zipfile.ZipFile(self._file) as archive, archive.open(member.filename) as stream:
                return np.lib.format.read_array(stream, allow_pickle=False)

    def __contains__(self, name: object) -> bool:
        return name in self._members

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)


def machine_memory() -> float:
    """Linux grants more than it has, and then kills the process. Windows refuses at once."""
    if not hasattr(os, "sysconf"):
        return math.inf
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


@contextmanager
def _as_input_error(what: object, size: int) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except MemoryError:
        raise InputError(
            f"{what} unpacks to {size / 2**30:,.1f} GiB, which does not fit in memory. Use a part "
            "of it, or save images as files, which are read as they are needed."
        ) from None
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        cause = "it is pickled or no NumPy file" if "pickle" in str(error) else error
        raise InputError(
            f"{what} cannot be read ({cause}). Save it again with `np.savez`, as arrays of numbers "
            "or strings, not of objects."
        ) from None
