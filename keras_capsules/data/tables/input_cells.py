"""A table's input cells, read in one way for training and for prediction."""

import warnings
from dataclasses import replace
from typing import Any

import pyarrow as pa

from keras_capsules._errors import InputError
from keras_capsules.data.cells import MIXED, values_of
from keras_capsules.data.images.files import check_image_files
from keras_capsules.data.options import OTHER_TASK, ReadOptions, as_list
from keras_capsules.data.signals import RECORDING_SUFFIXES
from keras_capsules.data.tables import forms
from keras_capsules.data.tables.names import FEWEST_STEPS
from keras_capsules.data.tables.number_cells import read_numbers
from keras_capsules.data.tables.signal_cells import holds_signals, signals_in
from keras_capsules.data.tables.string_cells import (
    FileFinder,
    has_recordings,
    holds_pictures,
    pictures_in,
    read_strings,
)
from keras_capsules.data.tables.table import MAX_CELL_CHARACTERS, Table


def read_inputs(table: Table, columns: list[int], options: ReadOptions) -> tuple[str, Any]:
    """Returns (the kind, the checked inputs)."""
    if holds_signals(table, columns[0]):
        return "signal", signals_in(table, columns[0])
    if holds_numbers(table, columns, options):
        return read_numbers(table, columns, options)
    cells = strings_in(table, columns, options)
    if holds_pictures(table, columns[0]):
        found = FileFinder(cells, options, table.file).find_all(cells, table.place)
        return "image", check_image_files(found)
    if columns[1:] or table.tokens:
        options = replace(options, kind="text")
    what = f"The column {table.names[columns[0]]!r} of {table.origin}"
    kind, inputs = read_strings(cells, options, table.file, what, table.place)
    if empty := cells.count(""):
        warnings.warn(
            f"{empty:,} texts are empty, and are kept. The first: {table.place(cells.index(''))}.",
            stacklevel=2,
        )
    return kind, inputs


def as_listing(table: Table, options: ReadOptions) -> ReadOptions | None:
    """If the table's inputs are recordings, the options that choose their column and no other.

    They are if an argument or training says so, or if they exist and no other column could be.
    """
    trained = options.trained
    if (
        options.kind in ("text", "image")
        or table.series
        or (trained.input_columns and not trained.recordings)
    ):
        return None
    cells = {index: table.sample.texts(index) for index in table.named}
    found = [i for i in table.named if forms.are_names(cells[i], RECORDING_SUFFIXES)]
    stated = as_list(options.text_column) or [x for x in trained.input_columns if table.has(x)]
    if stated:
        found = [index for index in table.matches(stated[0]) if index in found]
    elif found := [i for i in found if has_recordings(cells[i], options, table.file)]:
        others = [each for index, each in cells.items() if index not in found]
        is_wide = sum(map(forms.are_numbers, others)) >= FEWEST_STEPS
        has_inputs = any(forms.are_inputs(x) and 2 * len(set(x)) > len(x) for x in others)
        is_asked_for = options.window or trained.recordings
        found = found if is_asked_for or not (is_wide or (has_inputs and not options.kind)) else []
    if len(found) != 1:
        return None
    return replace(options, kind=None, input_columns=None, text_column=table.names[found[0]])


def holds_numbers(table: Table, columns: list[int], options: ReadOptions) -> bool:
    if holds_signals(table, columns[0]):
        return True
    if options.kind == "text" or holds_pictures(table, columns[0]):
        return False
    cells = table.sample.texts(columns[0])
    if columns[1:]:
        return options.text_column is None or bool(options.kind) or forms.are_numbers(cells)
    if options.kind == "signal":
        return bool(options.schema) or forms.are_series(cells, 2)
    return forms.are_series(cells)


def strings_in(table: Table, columns: list[int], options: ReadOptions) -> list[Any]:
    """For each row, its text, its image's path or id, or a `HeldPicture`. It may be empty."""
    if options.kind != "text" and holds_pictures(table, columns[0]):
        return pictures_in(table, columns[0])
    parts = [_texts_in(table, column) for column in columns]
    pairs = zip(*parts, strict=True)
    return ["\n".join(row) if any(row) else "" for row in pairs] if parts[1:] else parts[0]


def _texts_in(table: Table, column: int) -> list[str]:
    cells = table.cells.column(column)
    if holds_pictures(table, column):
        raise InputError(
            f"The column {table.names[column]!r} of {table.origin} holds images, not texts. Choose "
            "another with --text-column (`text_column=`)."
        )
    if cells.type == MIXED or pa.types.is_nested(cells.type):
        for row, value in enumerate(values_of(cells)):
            if isinstance(value, list | dict):
                raise InputError(
                    f"{table.place(row)} must have one text as its input, but has a list or an "
                    f"object. Check the column, or join its words. {OTHER_TASK}"
                )
    texts = table.texts(column)
    if len(longest := max(texts, key=len, default="")) > MAX_CELL_CHARACTERS:
        raise InputError(
            f"{table.place(texts.index(longest))} must have one text of at most "
            f"{MAX_CELL_CHARACTERS:,} characters as its input. Check the column."
        )
    return [text.replace("\r\n", "\n") for text in texts]
