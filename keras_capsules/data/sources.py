"""From what a user names to the splits that it holds."""

import difflib
import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from keras_capsules._errors import InputError, check_pair
from keras_capsules.data.benchmarks import images as image_benchmarks
from keras_capsules.data.benchmarks import texts as text_benchmarks
from keras_capsules.data.benchmarks.tfds import read_tfds
from keras_capsules.data.examples import Examples, Splits
from keras_capsules.data.image_files import ImageFiles
from keras_capsules.data.options import ReadOptions
from keras_capsules.data.pixels import conform
from keras_capsules.data.readers.folders import find_splits, read_class_folders
from keras_capsules.data.readers.memory import from_memory, read_npz
from keras_capsules.data.readers.tables import TABLE_SUFFIXES, read_table

_LONGEST_SIDE = 2048
_BENCHMARKS: dict[str, Callable[[Path | None], Splits]] = {
    "sample": lambda _: image_benchmarks.read_sample(),
    "fashion-mnist": partial(
        image_benchmarks.read_mnist_like, "fashion_mnist", image_benchmarks.CLOTHES
    ),
    "mnist": partial(image_benchmarks.read_mnist_like, "mnist", image_benchmarks.DIGITS),
    "trec": text_benchmarks.read_trec,
    "sst2": partial(text_benchmarks.read_sst, 2),
    "sst5": partial(text_benchmarks.read_sst, 5),
    "mr": text_benchmarks.read_mr,
    "subj": text_benchmarks.read_subj,
}


def read(source: Any, options: ReadOptions) -> Splits:
    size = None if options.image_size is None else check_pair("image_size", options.image_size)
    if size and max(size) > _LONGEST_SIDE:
        raise InputError(f"`image_size` must be at most {_LONGEST_SIDE}. Received: {size}")
    folder = None if options.data_dir is None else Path(options.data_dir).expanduser()
    if isinstance(source, tuple | list) and len(source) in (2, 3):
        splits = Splits(_from_arrays(source, options))
    elif not isinstance(source, str | os.PathLike):
        raise InputError(
            "A source must be a name, a path, or a pair (inputs, labels). "
            f"Received a {type(source).__name__}."
        )
    elif isinstance(source, str) and source.startswith("tfds:"):
        splits = read_tfds(source.removeprefix("tfds:"), folder, size)
    elif source in _BENCHMARKS:
        if folder is not None and not folder.is_dir():
            raise FileNotFoundError(f"There is no data folder at {folder}. Check the path.")
        splits = _BENCHMARKS[str(source)](folder)
    else:
        splits = _read_path(Path(source).expanduser(), options)
    if size and splits.train.kind != "image":
        raise InputError(f"`image_size` does not apply to {splits.train.kind}s. Leave it out.")
    return splits.map(lambda s: reshaped(s, (*size, s.inputs.shape[3]))) if size else splits


def _from_arrays(source: Any, options: ReadOptions) -> Examples:
    examples = from_memory(source[0], source[1], options.class_names, options.kind)
    if len(source) == 2:
        return examples
    if len(source[2]) != len(examples):
        raise InputError("In (inputs, labels, groups), there must be one group for each input.")
    return replace(examples, groups=np.array(list(map(str, source[2])), object))


def _read_path(path: Path, options: ReadOptions) -> Splits:
    if not path.exists():
        close = difflib.get_close_matches(str(path).lower(), _BENCHMARKS, n=1)
        hint = f"Did you mean {close[0]!r}? " if close else ""
        raise FileNotFoundError(
            f"There is no file or folder {path}. {hint}A source is a path, tfds:NAME, or one of "
            f"{', '.join(_BENCHMARKS)}."
        )
    if path.suffix.lower() == ".npz" and path.is_file():
        return read_npz(path, options.class_names, options.kind)
    parts = find_splits(path) if path.is_dir() else None
    if parts is None or parts[0] is None:
        return Splits(_read_one(path, options))
    train = _read_one(parts[0], options)
    alike = replace(options, kind=train.kind, like=train.reading)
    return Splits(train, *(_read_one(part, alike) if part else None for part in parts[1:]))


def _read_one(path: Path, options: ReadOptions) -> Examples:
    if path.is_dir():
        return read_class_folders(path, options)
    if path.suffix.lower() not in TABLE_SUFFIXES:
        raise InputError(
            f"{path} is of no known type. Unpack it if it is an archive. A source is a folder, or "
            f"a file that ends in {', '.join(TABLE_SUFFIXES)} or .npz."
        )
    return read_table(path, options)


def reshaped(examples: Examples, shape: tuple[int, ...]) -> Examples:
    """Images at another size, or with other channels."""
    if examples.inputs.shape[1:] == shape:
        return examples
    if isinstance(examples.inputs, ImageFiles):
        return replace(examples, inputs=replace(examples.inputs, image_shape=shape))
    return replace(examples, inputs=conform(examples.inputs, shape).numpy())
