"""Pairs of inputs and labels: arrays, lists and data frames."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from keras_capsules._console import say
from keras_capsules._errors import InputError
from keras_capsules.data.examples import Examples, abridged
from keras_capsules.data.frames import as_array, column_names, is_frame, is_list, plain
from keras_capsules.data.grids import GRID_KINDS, read_grids
from keras_capsules.data.images.files import ImageFiles, check_image_files
from keras_capsules.data.images.pictures import as_picture
from keras_capsules.data.labels import check_class_names, encode_labels, example_number, text_of
from keras_capsules.data.options import ReadOptions
from keras_capsules.data.schema import Schema
from keras_capsules.data.signals import are_ragged, check_signals
from keras_capsules.data.tables.examples import read_frame
from keras_capsules.data.tables.string_cells import read_strings
from keras_capsules.data.texts import check_texts

_MOST_SIGNAL_CHANNELS = 16


def read_pair(source: Sequence[Any], options: ReadOptions, file: Path | None = None) -> Examples:
    """Reads `(inputs, labels)` or `(inputs, labels, groups)`, which may have come from `file`."""
    if is_frame(source[0]):
        kind, inputs, schema = read_frame(source[0], options)
    else:
        if options.channels_first is None and options.schema:
            options = replace(options, channels_first=options.schema.channels_first)
        inputs, channels = plain_inputs(source[0], options)
        kind, inputs = _read_inputs(inputs, options, file)
        is_turned = kind == "signal" and bool(options.channels_first)
        schema = Schema(channels_first=is_turned, channels=channels)
    labels, columns, names = plain(source[1]), column_names(source[1]), options.class_names
    if names is None and not options.trained.numbered_labels:  # Hugging Face's `ClassLabel`.
        names = getattr(getattr(source[1], "features", None), "names", None)
    may_be_one_hot = columns[1:] or set(columns) & set(options.trained.class_columns)
    if may_be_one_hot and str not in map(type, labels.flat):
        labels, names, columns = _by_class(labels, columns, options)
        schema = replace(schema, class_columns=columns)
    encoded, names = encode_labels(labels, names)
    if len(inputs) != len(encoded):
        raise InputError(
            f"There are {len(inputs):,} inputs but {len(encoded):,} labels. Give one label each."
        )
    groups = None
    if len(source) == 3:
        groups = np.array([str(x) if text_of(x) else "" for x in source[2]], object)
        if len(groups) != len(encoded):
            raise InputError("In (inputs, labels, groups), there must be one group for each input.")
    return Examples(kind, inputs, encoded, names, groups, schema=schema)


def plain_inputs(inputs: Any, options: ReadOptions) -> tuple[Any, tuple[str, ...]]:
    """Returns (the inputs, the names of their channels, if each signal is a frame)."""
    is_turned = options.channels_first or options.trained.channels_first
    are_steps = options.kind in (None, "signal") and not is_turned
    if not (are_steps and is_list(inputs) and any(hasattr(x, "columns") for x in inputs)):
        return plain(inputs), ()
    signals, channels = list(inputs), options.trained.channels
    if (series := options.trained.series) and not series.rows_are_channels:
        channels = series.channels or series.inputs
    for row, signal in enumerate(signals):
        if names := column_names(signal):
            channels = channels or names
            if sorted(names) != sorted(set(channels)):
                raise InputError(
                    f"{example_number(row)} has the columns {abridged(names)}, but must have each "
                    f"of {abridged(channels)} once. Rename them, or pass `frame.to_numpy()`."
                )
            signals[row] = np.asarray(signal)[:, list(map(names.index, channels))]
    return plain(signals), channels


def _by_class(
    rows: np.ndarray, columns: tuple[str, ...], options: ReadOptions
) -> tuple[np.ndarray, Sequence[str] | None, tuple[str, ...]]:
    """Returns (one-hot rows, the class names, the column that stands for each class)."""
    names, are_numbers = options.class_names, all(map(str.isdecimal, columns))
    own = sorted(columns, key=int) if are_numbers else columns
    order = list(dict.fromkeys([*options.trained.class_columns, *own]))
    if names is not None and set(columns) & set(check_class_names(names)):
        order = check_class_names(names)
    elif names is None and (are_numbers or not options.trained.numbered_labels):
        names = order
    elif not are_numbers:
        say(f"The label columns {abridged(order)} are taken for the classes in that order.")
    if not set(order) >= set(columns) or len(set(columns)) < len(columns):
        raise InputError(
            f"The labels have the columns {abridged(columns)}, but each must be another of the "
            f"classes {abridged(order)}. Rename them, or pass `frame.to_numpy()`."
        )
    hot = np.zeros((len(rows), len(order)), rows.dtype)
    hot[:, list(map(order.index, columns))] = rows
    return hot, names, tuple(order)


def _read_inputs(inputs: Any, options: ReadOptions, file: Path | None) -> tuple[str, Any]:
    """Returns (the kind, the inputs). Deep pixels are left to be scaled with the other splits'."""
    inputs = inputs.numpy() if hasattr(inputs, "numpy") else inputs
    if isinstance(inputs, str | bytes) or not np.iterable(inputs) or not hasattr(inputs, "__len__"):
        raise InputError(f"The inputs must be an array or a list. Received: {inputs!r:.60}")
    if isinstance(inputs, ImageFiles):
        return "image", np.asarray(inputs)
    types = set(map(type, inputs))
    if any(issubclass(x, Image.Image) for x in types):
        return "image", check_image_files([as_picture(x, row) for row, x in enumerate(inputs)])
    if any(issubclass(x, os.PathLike) for x in types):
        inputs = [os.fspath(x) if isinstance(x, os.PathLike) else x for x in inputs]
        options = replace(options, kind="image")
    if any(issubclass(x, str | bytes | os.PathLike) for x in types):
        strings = check_texts(inputs).tolist()
        return read_strings(strings, options, file, "The list of inputs", example_number)
    is_stated = options.kind == "signal" or (options.channels_first and not options.kind)
    if is_stated or (not options.kind and are_ragged(inputs) and _may_be_signals(inputs)):
        return "signal", check_signals(inputs, options.channels_first)
    try:
        inputs = as_array(inputs)
    except ValueError:
        raise InputError(
            "The inputs differ in shape. Bring them to one size or, if they are signals, pass "
            '`kind="signal"`.'
        ) from None
    is_narrow = inputs.ndim < 3 or (inputs.ndim == 3 and inputs.shape[2] <= _MOST_SIGNAL_CHANNELS)
    is_grid = options.kind in GRID_KINDS
    if not is_grid and is_narrow:
        return "signal", check_signals(inputs, options.channels_first)
    if not is_grid and inputs.ndim == 3 and inputs.dtype != np.uint8:
        raise InputError(
            f"An array of shape {inputs.shape} and type {inputs.dtype} may hold grey images, "
            "signals, or grids of measurements. Pass --kind image, --kind signal or --kind array "
            '(`kind="image"`, `kind="signal"` or `kind="array"`).'
        )
    return read_grids(inputs, options.kind)


def _may_be_signals(arrays: Any) -> bool:
    try:
        shapes = set(map(np.shape, arrays))
    except ValueError:  # One of them is uneven itself.
        return False
    return all(len(x) == 1 or (len(x) == 2 and min(x) <= _MOST_SIGNAL_CHANNELS) for x in shapes)
