"""A table's input cells, read in one way for training and for prediction."""

from typing import Any

import pyarrow as pa

from keras_capsules._errors import InputError
from keras_capsules.data.cells import MIXED, values_of
from keras_capsules.data.options import OTHER_TASK, ReadOptions
from keras_capsules.data.tables import forms
from keras_capsules.data.tables.picture_cells import holds_pictures, pictures_in
from keras_capsules.data.tables.signal_cells import holds_signals
from keras_capsules.data.tables.table import MAX_CELL_CHARACTERS, Table


def holds_numbers(table: Table, columns: list[int], options: ReadOptions) -> bool:
    if holds_signals(table, columns[0]):
        return True
    if options.kind in ("text", "signal"):
        return options.kind == "signal" and (
            bool(columns[1:] or options.schema) or forms.are_series(table.sample.texts(*columns), 2)
        )
    if columns[1:]:
        return any(forms.are_numbers(table.sample.texts(i)) for i in columns[:2]) and not any(
            forms.are_wordy(table.sample.texts(i)) for i in columns[:2]
        )
    return not holds_pictures(table, *columns) and forms.are_series(table.sample.texts(*columns))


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
    if max(map(len, texts), default=0) > MAX_CELL_CHARACTERS:
        row = next(row for row, text in enumerate(texts) if len(text) > MAX_CELL_CHARACTERS)
        raise InputError(
            f"{table.place(row)} must have one text of at most {MAX_CELL_CHARACTERS:,} characters "
            "as its input. Check the column."
        )
    return [text.replace("\r\n", "\n") for text in texts]
