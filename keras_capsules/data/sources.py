"""From what a user names to the splits that it holds."""

import difflib
import math
import os
import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from keras_capsules._errors import InputError
from keras_capsules.data.examples import Examples, Splits, abridged, at_scale, relabel
from keras_capsules.data.frames import is_frame
from keras_capsules.data.images.depth import choose_bits
from keras_capsules.data.images.files import images_in
from keras_capsules.data.images.pixels import conformed
from keras_capsules.data.options import ReadOptions
from keras_capsules.data.readers.array_files import machine_memory
from keras_capsules.data.readers.folders import read_folder
from keras_capsules.data.readers.formats import read_file
from keras_capsules.data.readers.memory import read_pair
from keras_capsules.data.readers.recording_sets import finish_reading
from keras_capsules.data.readers.tf_data import read_dataset
from keras_capsules.data.signals import lengths_of
from keras_capsules.data.split_names import only_split, read_splits, role_of
from keras_capsules.data.tables.examples import read_table
from keras_capsules.data.tables.table import stream_of
from keras_capsules.datasets.data_set import DataSet
from keras_capsules.datasets.names import DATA_SETS
from keras_capsules.datasets.tfds import read_tfds


def read(source: Any, options: ReadOptions) -> Splits:
    size = options.size
    splits = finish_reading(_resolve(source, options), options)
    if splits.train.kind != "image":
        for name in ("image_size", "pixel_bits"):
            if getattr(options, name) is not None:
                raise InputError(f"`{name}` does not apply to {splits.train.kind}s. Leave it out.")
        return splits
    bits = choose_bits([images_in(split.inputs).peak for split in splits if split], options)
    return Splits._make(split and _resized(at_scale(split, bits), size) for split in splits)


def _resolve(source: Any, options: ReadOptions) -> Splits:
    """Hands the source to its reader. Nothing else asks what sort of source it is."""
    if isinstance(source, tuple | list) and len(source) in (2, 3):
        return Splits(read_pair(source, options))
    if isinstance(source, tf.data.Dataset):
        return Splits(read_dataset(source, options))
    if isinstance(source, Mapping) and all(map(is_frame, source.values())):
        return _read_named_splits(source, options)
    if is_frame(source):
        return read_table(stream_of(source), options)
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            "A source must be a name, a path, a data frame, a pair (inputs, labels) or a "
            f"tf.data.Dataset. Received a {type(source).__name__}."
        )
    if isinstance(source, str) and source.startswith("tfds:"):
        return _splits_of(read_tfds(source.removeprefix("tfds:"), options.folder, options.size))
    if isinstance(source, str) and source in DATA_SETS:
        if options.folder and not options.folder.is_dir():
            raise FileNotFoundError(f"There is no data folder at {options.folder}. Check the path.")
        return _splits_of(DATA_SETS[source](options.folder))
    path = Path(source).expanduser()
    if not path.exists():
        close = difflib.get_close_matches(str(path).lower(), DATA_SETS, n=1)
        hint = f"Did you mean {close[0]!r}? " if close else ""
        raise FileNotFoundError(
            f"There is no file or folder {path}. {hint}A source is a path, tfds:NAME, or one of "
            f"the named data sets: {', '.join(DATA_SETS)}."
        )
    return read_folder(path, options) if path.is_dir() else read_file(path, options)


def _splits_of(data_set: DataSet) -> Splits:
    options = ReadOptions(data_set.kind, class_names=data_set.class_names)
    return Splits(**{role: read_pair(pair, options) for role, pair in data_set.splits.items()})


def _read_named_splits(frames: Mapping[str, Any], options: ReadOptions) -> Splits:
    """A data frame for each split, as in Hugging Face's `DatasetDict`."""

    def read_part(name: str, options: ReadOptions) -> Examples:
        return only_split(read_table(stream_of(frames[name]), options), repr(name))

    names = {role: name for name in frames if (role := role_of(str(name)))}
    if "train" not in names:
        raise InputError(f"None of {list(frames)} is named train. Give one of them as the source.")
    if unused := [name for name in frames if name not in names.values()]:
        warnings.warn(f"The split {abridged(unused)} is not read.", stacklevel=2)
    readers = {role: partial(read_part, name) for role, name in names.items()}
    return read_splits(readers, options, "The test split")


def _resized(examples: Examples, size: tuple[int, int] | None) -> Examples:
    shape = (*(size or examples.inputs.shape[1:3]), examples.inputs.shape[3])
    inputs = images_in(examples.inputs).read_at(shape)
    if inputs.shape[1:] == shape:
        return replace(examples, inputs=inputs)
    needed = 4 * len(examples) * math.prod(shape)
    if 2 * needed > machine_memory():  # Training holds a copy.
        raise InputError(
            f"{len(examples):,} images of {shape[0]}×{shape[1]} would take {needed / 1e9:,.0f} GB, "
            "which is over half of this machine's memory. Choose a smaller --image-size "
            "(`image_size=`), or give a folder of image files, which stay on disk."
        )
    return replace(examples, inputs=conformed(examples.inputs, shape))


def like(train: Examples, other: Examples, role: str) -> Examples:
    """Checks that another split fits the training data, and numbers its classes alike."""
    if other.kind == train.kind == "image":
        other = replace(other, inputs=images_in(other.inputs).read_at(train.inputs.shape[1:]))
    # Splits that each have one length of signal, but not the same, have probably been misread.
    signals = [x for x in (train, other) if x.kind == "signal"]
    is_ragged = any(x.schema.recordings or np.ptp(lengths_of(x.inputs)) for x in signals)
    shapes = [x.inputs.shape[1 + is_ragged :] for x in (train, other)]
    if other.kind != train.kind or shapes[0] != shapes[1]:
        raise InputError(
            f"The {role} data holds {other.kind}s of shape {other.inputs.shape[1:]}, but the "
            f"training data {train.kind}s of shape {train.inputs.shape[1:]}. Make them alike."
        )
    return relabel(other, train.class_names, train.multi_label, role)
