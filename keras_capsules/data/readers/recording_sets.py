"""The last step in reading signals: the files that a source lists, and then the windows."""

from dataclasses import replace
from typing import Any

import numpy as np

from keras_capsules._errors import InputError
from keras_capsules.data.examples import Examples, Splits, place_of
from keras_capsules.data.grids import check_arrays, refuse_doubtful_axes
from keras_capsules.data.options import ReadOptions
from keras_capsules.data.readers.recordings import RecordingReader
from keras_capsules.data.signals import RecordingFiles, each_signal, padded
from keras_capsules.data.split_names import with_full_schema
from keras_capsules.data.windows import Windows, in_windows


def finish_reading(splits: Splits, options: ReadOptions) -> Splits:
    reader = RecordingReader(options, are_listed=bool(splits.train.schema.input_columns))
    train = with_full_schema(_finished(splits.train, reader, options))
    alike = replace(options, kind=train.kind)
    return Splits(train, *(each and _finished(each, reader, alike) for each in splits[1:]))


def _finished(examples: Examples, reader: RecordingReader, options: ReadOptions) -> Examples:
    inputs, (window, stride), files = examples.inputs, options.windows, None
    if isinstance(inputs, RecordingFiles):
        _refuse_parts_of_files(examples)
        files, inputs = inputs.paths, list(map(reader, inputs.paths))
        turned = bool(reader.options.channels_first)
        schema = replace(examples.schema, recordings=reader.layout, channels_first=turned)
        examples = replace(examples, schema=schema)
        if any(x.ndim > 2 for x in inputs):
            examples = replace(examples, kind="array", inputs=_stacked(inputs, files, options.kind))
        elif not window:
            return replace(examples, inputs=padded(inputs))
    if not window:
        return examples
    if examples.kind != "signal":
        raise InputError(f"`window` cuts signals, but these are {examples.kind}s. Leave it out.")

    def place(row: int) -> str:
        return place_of(examples, row, "given") if files is None else files[row]

    signals = each_signal(inputs) if files is None else inputs
    windows = replace(Windows.of(signals, window, stride, place), files=files)
    examples = replace(examples, schema=replace(examples.schema, window=window, stride=stride))
    return in_windows(examples, windows, with_groups=options.group_column is not False)


def _stacked(grids: list[np.ndarray], files: Any, kind: str | None) -> np.ndarray:
    for grid, file in zip(grids, files, strict=True):
        if grid.shape != grids[0].shape:
            raise InputError(
                f"{file} holds an array of shape {grid.shape}, but {files[0]} one of "
                f"{grids[0].shape}. Crop or resample them to one shape."
            )
        if grid.dtype.kind == "f" and not np.isfinite(grid).all():
            raise InputError(f"{file} holds NaN or infinity. Fill it in, or remove the file.")
    try:
        if not kind:
            refuse_doubtful_axes((len(grids), *grids[0].shape))
        return check_arrays(np.stack(grids))
    except InputError as error:
        raise InputError(f"{files[0]} and the files like it: {error}") from None


def _refuse_parts_of_files(examples: Examples) -> None:
    firsts: dict[str, int] = {}
    for row, file in enumerate(examples.inputs.paths):
        if (examples.labels[row] != examples.labels[firsts.setdefault(file, row)]).any():
            raise InputError(
                f"{file} is listed again with another label, but a recording is read whole. Save "
                "each labelled part as a file of its own."
            )
