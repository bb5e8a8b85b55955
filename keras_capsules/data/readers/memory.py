"""Pairs of inputs and labels: arrays, lists and data frames."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from keras_capsules._errors import InputError
from keras_capsules.data.examples import Examples
from keras_capsules.data.frames import is_frame
from keras_capsules.data.image_files import ImageFiles, check_image_files
from keras_capsules.data.labels import encode_labels, example_number
from keras_capsules.data.options import ReadOptions
from keras_capsules.data.pictures import as_picture
from keras_capsules.data.pixels import check_image_shape, check_pixels, is_deep
from keras_capsules.data.schema import Schema
from keras_capsules.data.signals import are_ragged, check_signals
from keras_capsules.data.tables.examples import read_frame
from keras_capsules.data.tables.strings import read_strings
from keras_capsules.data.texts import check_texts

_MOST_SIGNAL_CHANNELS = 16


def from_memory(
    inputs: Any, labels: Any, class_names: Sequence[str] | None = None, kind: str | None = None
) -> Examples:
    return read_pair((inputs, labels), ReadOptions(kind, class_names=class_names))


def read_pair(source: Sequence[Any], options: ReadOptions, file: Path | None = None) -> Examples:
    """Reads `(inputs, labels)` or `(inputs, labels, groups)`, which may have come from `file`."""
    # Iterating over a data frame would give the names of its columns.
    labels = source[1].to_numpy() if hasattr(source[1], "columns") else source[1]
    if is_frame(source[0]):
        kind, inputs, schema = read_frame(source[0], options)
    else:
        if options.channels_first is None and options.schema:
            options = replace(options, channels_first=options.schema.channels_first)
        kind, inputs = _read_inputs(source[0], options, file)
        schema = Schema(channels_first=kind == "signal" and bool(options.channels_first))
    encoded, names = encode_labels(labels, options.class_names)
    if len(inputs) != len(encoded):
        raise InputError(
            f"There are {len(inputs):,} inputs but {len(encoded):,} labels. Give one label each."
        )
    if len(source) == 2:
        return Examples(kind, inputs, encoded, names, schema=schema)
    if len(source[2]) != len(encoded):
        raise InputError("In (inputs, labels, groups), there must be one group for each input.")
    groups = np.array(list(map(str, source[2])), object)
    return Examples(kind, inputs, encoded, names, groups, schema=schema)


def _read_inputs(inputs: Any, options: ReadOptions, file: Path | None) -> tuple[str, Any]:
    """Returns (the kind, the inputs). Deep pixels are left to be scaled with the other splits'."""
    inputs = inputs.numpy() if hasattr(inputs, "numpy") else inputs
    if isinstance(inputs, str | bytes) or not np.iterable(inputs) or not hasattr(inputs, "__len__"):
        raise InputError(f"The inputs must be an array or a list. Received: {inputs!r:.60}")
    if isinstance(inputs, ImageFiles):
        return "image", np.asarray(inputs)
    if any(isinstance(item, Image.Image) for item in inputs):
        return "image", check_image_files([as_picture(x, row) for row, x in enumerate(inputs)])
    if any(isinstance(item, os.PathLike) for item in inputs):
        inputs = [os.fspath(x) if isinstance(x, os.PathLike) else x for x in inputs]
        options = replace(options, kind="image")
    if any(isinstance(item, str | bytes) for item in inputs):
        strings = check_texts(inputs).tolist()
        return read_strings(strings, options, file, "The list of inputs", example_number)
    is_stated = options.kind == "signal" or (options.channels_first and not options.kind)
    if is_stated or (not options.kind and are_ragged(inputs) and _may_be_signals(inputs)):
        return "signal", check_signals(inputs, options.channels_first)
    try:
        inputs = np.asarray(inputs)
        if inputs.dtype == object:  # A data frame's column of arrays.
            inputs = np.array(inputs.tolist())
    except ValueError:
        raise InputError(
            "The inputs differ in shape. Bring them to one size or, if they are signals, pass "
            '`kind="signal"`.'
        ) from None
    if options.kind != "image" and _kind_of(inputs) == "signal":
        return "signal", check_signals(inputs, options.channels_first)
    return "image", check_image_shape(inputs) if is_deep(inputs) else check_pixels(inputs)


def _may_be_signals(arrays: Any) -> bool:
    try:
        return all(
            np.ndim(x) == 1 or (np.ndim(x) == 2 and min(np.shape(x)) <= _MOST_SIGNAL_CHANNELS)
            for x in arrays
        )
    except ValueError:
        return False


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
