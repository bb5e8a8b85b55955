"""From what a user names to the splits that it holds."""

import difflib
import math
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import tensorflow as tf

from keras_capsules._errors import InputError
from keras_capsules.data.benchmarks.names import BENCHMARKS
from keras_capsules.data.benchmarks.tfds import read_tfds
from keras_capsules.data.depth import with_one_scale
from keras_capsules.data.examples import Examples, Splits
from keras_capsules.data.image_files import ImageFiles
from keras_capsules.data.options import ReadOptions
from keras_capsules.data.pixels import conformed
from keras_capsules.data.readers.datasets import read_dataset
from keras_capsules.data.readers.folders import read_folder
from keras_capsules.data.readers.formats import read_file
from keras_capsules.data.readers.memory import machine_memory, read_pair


def read(source: Any, options: ReadOptions) -> Splits:
    size = options.size
    splits = _resolve(source, options)
    if splits.train.kind != "image":
        for name in ("image_size", "pixel_bits"):
            if getattr(options, name) is not None:
                raise InputError(f"`{name}` does not apply to {splits.train.kind}s. Leave it out.")
        return splits
    splits = with_one_scale(splits, options)
    return splits.map(lambda s: reshaped(s, (*size, s.inputs.shape[3]))) if size else splits


def _resolve(source: Any, options: ReadOptions) -> Splits:
    """Hands the source to its reader. Nothing else asks what sort of source it is."""
    if isinstance(source, tuple | list) and len(source) in (2, 3):
        return Splits(read_pair(source, options))
    if isinstance(source, tf.data.Dataset):
        return Splits(read_dataset(source, options))
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            "A source must be a name, a path, a pair (inputs, labels) or a tf.data.Dataset. "
            f"Received a {type(source).__name__}."
        )
    if isinstance(source, str) and source.startswith("tfds:"):
        return read_tfds(source.removeprefix("tfds:"), options.folder, options.size)
    if isinstance(source, str) and source in BENCHMARKS:
        if options.folder and not options.folder.is_dir():
            raise FileNotFoundError(f"There is no data folder at {options.folder}. Check the path.")
        return BENCHMARKS[source](options.folder)
    path = Path(source).expanduser()
    if not path.exists():
        close = difflib.get_close_matches(str(path).lower(), BENCHMARKS, n=1)
        hint = f"Did you mean {close[0]!r}? " if close else ""
        raise FileNotFoundError(
            f"There is no file or folder {path}. {hint}A source is a path, tfds:NAME, or one of "
            f"{', '.join(BENCHMARKS)}."
        )
    return read_folder(path, options) if path.is_dir() else read_file(path, options)


def reshaped(examples: Examples, shape: tuple[int, ...]) -> Examples:
    """Images at another size, or with other channels."""
    if examples.inputs.shape[1:] == shape:
        return examples
    if isinstance(examples.inputs, ImageFiles):
        return replace(examples, inputs=replace(examples.inputs, image_shape=shape))
    needed = 4 * len(examples) * math.prod(shape)
    if 2 * needed > machine_memory():  # Training holds a copy.
        raise InputError(
            f"{len(examples):,} images of {shape[0]}×{shape[1]} would take {needed / 1e9:,.0f} GB, "
            "which is over half of this machine's memory. Choose a smaller --image-size "
            "(`image_size=`), or give a folder of image files, which stay on disk."
        )
    return replace(examples, inputs=conformed(examples.inputs, shape))
