"""From what a user names to split data."""

import difflib
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from keras_capsules._errors import InputError, check_integer, check_number, check_pair
from keras_capsules.data import image_benchmarks, text_benchmarks
from keras_capsules.data.examples import Data, Examples, Splits, relabel
from keras_capsules.data.memory import from_memory
from keras_capsules.data.pixels import conform
from keras_capsules.data.splitting import FOLDS, hold_out, take_fold
from keras_capsules.data.tfds import read_tfds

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


@dataclass(frozen=True)
class ReadOptions:
    """The arguments of `load` that say how to read a source."""

    data_dir: str | os.PathLike[str] | None = None
    class_names: Sequence[str] | None = None
    image_size: int | tuple[int, int] | None = None


def load(
    source: Any,
    *,
    test: Any = None,
    validation: Any = None,
    validation_split: float = 0.2,
    fold: int | None = None,
    data_dir: str | os.PathLike[str] | None = None,
    class_names: Sequence[str] | None = None,
    image_size: int | tuple[int, int] | None = None,
    seed: int = 0,
) -> Data:
    """Reads and checks labelled examples, and splits them.

    Args:
        source: `"sample"`, a benchmark's name, `"tfds:NAME"`, or `(inputs, labels)` in memory.
        test: Another source to test on, in place of any test split of `source`.
        validation: Another source to validate on, in place of a share of `source`.
        validation_split: The share of each class to hold out, where there is no validation data.
        fold: For cross-validation of a source with no test data: test on this tenth, 0 to 9.
        data_dir: The folder of a benchmark's own files, in place of a download. For `tfds:NAME`,
            the TFDS folder.
        class_names: For labels in memory: the names that their numbers index, or the order of
            their names.
        image_size: Resize images to this side, or to (height, width).
        seed: Fixes the validation split.

    Example:
        >>> data = kc.data.load("sample")
        >>> len(data.train), len(data.validation), len(data.test)
        (2720, 680, 1000)
    """
    seed = check_integer("seed", seed, minimum=0)
    if check_number("validation_split", validation_split, 0, 1) in (0, 1) and validation is None:
        raise InputError(
            "`validation_split` must be above 0 and below 1, since the best epoch is chosen on "
            f"validation data. Received: {validation_split=}"
        )
    options = ReadOptions(data_dir, class_names, image_size)
    train, validating, testing = read(source, options)
    if len(np.unique(train.labels)) < 2:
        raise InputError(
            f"Every training example has the label {train.class_names[train.labels[0]]!r}, but a "
            "classifier needs two classes or more. Check the labels."
        )
    if validation is not None:
        found = read(validation, options)
        validating = found.validation or found.train
    if test is not None:
        found = read(test, options)
        testing = found.test or found.train
    if fold is not None:
        if testing is not None or check_integer("fold", fold, 0) >= min(FOLDS, len(train)):
            raise InputError(
                f"`fold` must be from 0 to {FOLDS - 1}, and applies only where there is no test "
                f"data. Received: {fold=}"
            )
        train, testing = take_fold(train, fold)
    if validating is None:
        train, validating = hold_out(train, validation_split, seed)
    return Data(
        train,
        _like(train, validating, "validation"),
        testing and _like(train, testing, "test"),
        source=os.fspath(source) if isinstance(source, str | os.PathLike) else "memory",
    )


def read(source: Any, options: ReadOptions) -> Splits:
    """The splits that a source has of its own."""
    size = None if options.image_size is None else check_pair("image_size", options.image_size)
    folder = None if options.data_dir is None else Path(options.data_dir).expanduser()
    if isinstance(source, tuple | list) and len(source) == 2:
        splits = Splits(from_memory(source[0], source[1], options.class_names))
    elif not isinstance(source, str | os.PathLike):
        raise InputError(
            "A source must be a name, or a pair (inputs, labels). "
            f"Received a {type(source).__name__}."
        )
    elif (name := os.fspath(source)).startswith("tfds:"):
        splits = read_tfds(name.removeprefix("tfds:"), folder, size)
    elif name in _BENCHMARKS:
        if folder is not None and not folder.is_dir():
            raise FileNotFoundError(f"There is no data folder at {folder}. Check the path.")
        splits = _BENCHMARKS[name](folder)
    else:
        close = difflib.get_close_matches(name.lower(), _BENCHMARKS, n=1)
        hint = f"Did you mean {close[0]!r}? " if close else ""
        raise InputError(
            f"Unknown source {name!r}. {hint}Use one of {', '.join(_BENCHMARKS)}, or tfds:NAME."
        )
    return splits.map(lambda split: _resized(split, size))


def _resized(examples: Examples, size: tuple[int, int] | None) -> Examples:
    if size is None or examples.inputs.shape[1:3] == size:
        return examples
    if examples.kind != "image":
        raise InputError(f"`image_size` does not apply to {examples.kind}s. Leave it out.")
    return replace(
        examples, inputs=conform(examples.inputs, (*size, examples.inputs.shape[3])).numpy()
    )


def _like(train: Examples, other: Examples, role: str) -> Examples:
    """Checks that another split fits the training data, and numbers its classes alike."""
    if (other.kind, other.inputs.shape[1:]) != (train.kind, train.inputs.shape[1:]):
        raise InputError(
            f"The {role} data holds {other.kind}s of shape {other.inputs.shape[1:]}, but the "
            f"training data {train.kind}s of shape {train.inputs.shape[1:]}. Make them alike."
        )
    return relabel(other, train.class_names, role)
