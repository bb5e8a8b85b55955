"""Files of named arrays: NumPy's, HDF5 and MATLAB's. Nothing in them is ever unpickled."""

import math
import os
import re
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.io

from keras_capsules._errors import InputError
from keras_capsules.data.examples import Examples, Splits, abridged
from keras_capsules.data.labels import Unlabelled
from keras_capsules.data.options import ReadOptions
from keras_capsules.data.readers.memory import read_pair
from keras_capsules.data.split_names import SPLIT_WORDS, read_splits
from keras_capsules.data.tables.names import RATE, key

_FAULTS = (ValueError, TypeError, EOFError, OSError, zipfile.BadZipFile, zlib.error)
_MATLAB_OBJECT = (
    "it is a MATLAB object, such as a string, a categorical or a table. Convert it with `cellstr` "
    "or `double`, and save it with -v7"
)
_PARTS = {
    **dict.fromkeys(
        ("x", "images", "image", "signals", "texts", "inputs", "features", "data"), "x"
    ),
    **dict.fromkeys(("y", "labels", "label", "targets", "target"), "y"),
}
# The role and the part of each name, without its underscores. The first of a kind is preferred.
_NAMES = {
    name: (role, part)
    for word, part in _PARTS.items()
    for split, role in {**SPLIT_WORDS, "": "all"}.items()
    for name in (word + split, split + word)
}


class Arrays:
    """A file's arrays by lower-case name. Each is unpacked only when it is asked for."""

    def __init__(
        self,
        file: Path,
        sizes: Iterable[tuple[str, int]],
        unpack: Callable[[str], np.ndarray],
        rate: float | None = None,
    ) -> None:
        """`sizes` has each array's name as it is written, and its bytes. `rate` is a signal's."""
        found = list(sizes)
        self.file, self._unpack, self.rate = file, unpack, rate
        self._members = {name.lower(): (name, size) for name, size in found}
        self.names = list(self._members)
        if len(self.names) < len(found):
            raise InputError(f"{file} has arrays whose names differ only in case. Rename one.")

    def __getitem__(self, name: str) -> np.ndarray:
        written, size = self._members[name]
        with _as_input_error(f"{name} of {self.file}", size):
            if size > machine_memory():
                raise MemoryError
            return self._unpack(written)


def read_arrays(arrays: Arrays, options: ReadOptions) -> Splits:
    file, names = arrays.file, _assign(arrays.names)
    if "train" in names:
        names.pop("all", None)
    elif len(names) == 1 and ("all" in names or options.schema):
        names = {"train": names.popitem()[1]}
    else:
        raise InputError(
            f"{file} holds {abridged(arrays.names)}. Name the arrays x_train and y_train, and "
            "optionally x_test and y_test, as in `np.savez(file, x_train=..., y_train=...)`."
        )
    used = {name for pair in names.values() for name in pair.values()}
    if unused := [name for name in arrays.names if name not in used]:
        warnings.warn(f"{file}: the array {abridged(unused)} is not used.", stacklevel=2)
    readers = {role: partial(_read_split, arrays, pair) for role, pair in names.items()}
    return read_splits(readers, options, f"The test data of {file}")


def inputs_in(arrays: Arrays) -> np.ndarray:
    """The inputs to answer: the only array, those of the test split, or those of no split."""
    found = {role: pair["x"] for role, pair in _assign(arrays.names).items() if "x" in pair}
    names = arrays.names if len(arrays.names) == 1 else [found["test"]] if "test" in found else []
    if len(names := names or list(found.values())) != 1:
        raise InputError(f"{arrays.file} must hold one array of inputs, or one named x_test.")
    return arrays[names[0]]


def _assign(names: Iterable[str]) -> dict[str, dict[str, str]]:
    """For each role, the names of its `x` and its `y`."""
    plain = {re.sub(r"[ /_-]|set(?![a-z])", "", name): name for name in names}
    roles: dict[str, dict[str, str]] = {}
    for known, (role, part) in _NAMES.items():
        if known in plain:
            roles.setdefault(role, {}).setdefault(part, plain[known])
    return roles


def _read_split(arrays: Arrays, names: dict[str, str], options: ReadOptions) -> Examples:
    file = arrays.file
    if "y" not in names:
        raise Unlabelled(f"{file} has {names['x']} but no labels for it. Save both.")
    if "x" not in names:
        raise InputError(f"{file} has {names['y']} but no inputs for it. Save both, or neither.")
    origin, pair = f"{names['x']} and {names['y']} of {file}", [arrays[names[p]] for p in "xy"]
    if "image" in names["x"] and not options.kind:  # Then they are no signals or texts.
        pair[0] = pair[0][..., None] if pair[0].ndim == 3 else pair[0]
        options = replace(options, kind="image" if pair[0].ndim < 3 else None)
    try:
        return replace(read_pair(pair, options, file), origin=origin)
    except InputError as error:
        raise type(error)(f"{origin}: {error}") from None


def read_numpy(file: Path, options: ReadOptions) -> Arrays:
    with _as_input_error(file, size := file.stat().st_size):
        loaded = np.load(file, allow_pickle=False)
    if isinstance(loaded, np.ndarray):
        return Arrays(file, [("x", size)], lambda _: loaded)
    with loaded:
        members = {m.filename.removesuffix(".npy"): m for m in loaded.zip.infolist()}

    def unpack(name: str) -> np.ndarray:
        with zipfile.ZipFile(file) as archive, archive.open(members[name].filename) as stream:
            return np.lib.format.read_array(stream, allow_pickle=False)

    return Arrays(file, ((name, m.file_size) for name, m in members.items()), unpack)


def read_hdf5(file: Path, options: ReadOptions) -> Arrays:
    sizes: list[tuple[str, int]] = []
    rates: list[float] = []

    def note(name: str, found: Any) -> None:
        stated = (np.asarray(found.attrs[x]) for x in found.attrs if RATE.fullmatch(key(x)))
        rates.extend(float(x.item()) for x in stated if x.size == 1 and x.dtype.kind in "uif")
        if isinstance(found, h5py.Dataset) and not name.startswith("#"):  # MATLAB's own have one.
            sizes.append((name, (found.size or 0) * found.dtype.itemsize))

    def unpack(name: str) -> np.ndarray:
        with h5py.File(file) as opened:
            array = opened[name]
            if array.external or array.is_virtual:
                raise ValueError("its values are in other files")
            if "MATLAB_object_decode" in array.attrs:
                raise ValueError(_MATLAB_OBJECT)
            if (sort := array.attrs.get("MATLAB_class")) in (b"char", b"cell"):
                raise ValueError("texts are read only from a file that MATLAB saved with -v7")
            values = np.asarray(array[()])
            return values if sort is None else _from_matlab(values.T, array.shape[::-1], options)

    with _as_input_error(file, 0), h5py.File(file) as opened:
        note("", opened)
        opened.visititems(note)
    return Arrays(file, sizes, unpack, next(iter(rates), None))


def read_matlab(file: Path, options: ReadOptions) -> Arrays:
    if h5py.is_hdf5(file):  # As version 7.3 is.
        return read_hdf5(file, options)
    with _as_input_error(file, 0):
        shapes = _matlab_shapes(file)

    def unpack(name: str) -> np.ndarray:
        if (shape := shapes[name]) is None:
            raise ValueError(_MATLAB_OBJECT)
        # This also unwraps the strings of a cell array.
        values = scipy.io.loadmat(file, variable_names=[name], squeeze_me=True)[name]
        return _from_matlab(values, shape, options)

    named = (name for name in shapes if not name.startswith("__"))  # SciPy's own start so.
    return Arrays(file, ((name, math.prod(shapes[name] or ())) for name in named), unpack)


def _matlab_shapes(file: Path) -> dict[str, tuple[int, ...] | None]:
    """An object has none, and SciPy cannot list a file that holds one."""
    with suppress(TypeError):
        return {name: shape for name, shape, _ in scipy.io.whosmat(file)}
    shapes: dict[str, tuple[int, ...] | None] = {}
    with file.open("rb") as stream:
        for name, variable in scipy.io.matlab.varmats_from_mat(stream):
            try:
                shapes |= {name: shape for name, shape, _ in scipy.io.whosmat(variable)}
            except TypeError:  # Before 1.18, SciPy has the name only as the object's first field.
                found = scipy.io.loadmat(variable)[name][0][0].decode() if name == "None" else name
                shapes[found] = None
    return shapes


def _from_matlab(values: Any, shape: tuple[int, ...], options: ReadOptions) -> np.ndarray:
    """MATLAB has no vectors, so axes of 1 go, except those of the examples and the channels."""
    values = np.squeeze(values)
    if len(shape) > 2:
        channels = () if options.kind == "signal" and shape[-1] == 1 else shape[-1:]
        values = values.reshape(shape[0], *(size for size in shape[1:-1] if size != 1), *channels)
    return np.ascontiguousarray(values)


def machine_memory() -> float:
    """Linux grants more than it has, and then kills the process. Windows refuses at once."""
    if not hasattr(os, "sysconf"):
        return math.inf
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


@contextmanager
def _as_input_error(what: object, size: int) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise InputError(
            f"{what} unpacks to {size / 2**30:,.1f} GiB, which does not fit in memory. Use a part "
            "of it, or save images as files, which are read as they are needed."
        ) from None
    except (*_FAULTS, IndexError, scipy.io.matlab.MatReadError) as error:
        cause = "it is pickled or no NumPy file" if "pickle" in str(error) else error
        raise InputError(
            f"{what} cannot be read ({cause}). Save it again, as with `np.savez`, as arrays of "
            "numbers or strings, not of objects."
        ) from None
