"""From any table to its examples, and to the schema by which they were read."""

import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from keras_capsules._console import say
from keras_capsules._errors import InputError
from keras_capsules.data.examples import Examples, Splits, abridged
from keras_capsules.data.image_files import check_image_files
from keras_capsules.data.labels import identity
from keras_capsules.data.options import ReadOptions
from keras_capsules.data.schema import Schema
from keras_capsules.data.split_names import read_splits, role_of
from keras_capsules.data.tables import forms, label_cells
from keras_capsules.data.tables.columns import Columns, input_columns, labelled_columns
from keras_capsules.data.tables.frames import stream_of
from keras_capsules.data.tables.input_cells import holds_numbers, strings_in
from keras_capsules.data.tables.number_cells import read_numbers
from keras_capsules.data.tables.picture_cells import holds_pictures
from keras_capsules.data.tables.series import refuse_unjoined_series, with_series_joined
from keras_capsules.data.tables.strings import image_finder, read_strings
from keras_capsules.data.tables.table import Table, TableStream, with_spills


def read_table(stream: TableStream, options: ReadOptions) -> Splits:
    table = with_series_joined(stream, options).whole()
    if not len(table):
        hint = "If it has no header, pass --no-header." if table.delimiter else "Check the source."
        raise InputError(f"There is a header but no rows in {table.origin}. {hint}")
    refuse_unjoined_series(table, options)
    columns = labelled_columns(table, options)
    spills, table = list(table.spills), with_spills(table, columns.inputs)
    if spills:
        say(
            f"{table.origin}: {len(spills):,} texts ran on into further cells, and are joined "
            f"again, in row {abridged(spills, 3)}."
        )
    label_cells.refuse_totals(table, columns.labels[0])
    are_numbers = holds_numbers(table, columns.inputs, options)
    if not options.schema and not are_numbers:
        _check_texts(table, columns, options)
    if columns.split is None:
        return Splits(_examples(table, columns, options))
    names = table.texts(columns.split)
    role_by_name = {name: role_of(name) for name in set(names)}
    roles = np.array([role_by_name[name] or "" for name in names])
    if "" in roles:
        index = int(np.argmax(roles == ""))
        raise InputError(
            f"{table.place(index)} has {names[index]!r} in the column "
            f"{table.names[columns.split]!r}, which divides the rows. Write train, validation or "
            "test there, or remove the column to split the rows at random."
        )
    parts = {str(role): table.where(roles == role) for role in set(roles)}
    readers = {role: partial(_examples, part, columns) for role, part in parts.items()}
    return read_splits(readers, options, f"The test rows of {table.origin}")


def read_frame(frame: Any, options: ReadOptions) -> tuple[str, Any, Schema]:
    """Returns (the kind, the inputs, the schema) of a data frame whose labels come apart."""
    table = stream_of(frame).whole(with_blank_rows=True)
    if not len(table):
        raise InputError("The data frame has no rows. Check how it is made.")
    are_numbers = all(forms.are_numbers(table.sample.texts(i)) for i in table.named)
    if are_numbers and table.named[1:] and not options.trained.input_columns:
        # The user has chosen these columns, so none is left out or doubted.
        columns, kind = table.named, options.kind or "signal"
        options = replace(options, kind=kind, schema=options.trained)
    else:
        columns = input_columns(table, options)
    kind, inputs = _inputs(table, columns, options)
    return kind, inputs, _schema(table, Columns(columns, [], None, None), kind, inputs)


def _check_texts(table: Table, columns: Columns, options: ReadOptions) -> None:
    if holds_pictures(table, columns.inputs[0]):
        return
    if not options.task:
        texts = strings_in(table.sample, columns.inputs, options)
        label_cells.refuse_tags_of_words(table, texts, columns.labels[0])

    def are_texts(column: int) -> bool:
        if holds_pictures(table, column):
            return False
        cells = list(filter(None, (table.sample if table.names[column] else table).texts(column)))
        is_varied = len(set(cells)) > 2 or not table.names[column]
        return is_varied and forms.are_wordy(cells) and not forms.usual_form(cells)

    unused = _unused(table, columns) if are_texts(columns.inputs[0]) else []
    if found := [table.names[index] or str(index) for index in unused if are_texts(index)]:
        warnings.warn(
            f"The column {abridged(found)} of {table.origin} holds texts too, but is not used. To "
            "read several texts a row, name each with --text-column (`text_column=[...]`).",
            stacklevel=2,
        )


def _examples(table: Table, columns: Columns, options: ReadOptions) -> Examples:
    separator = options.label_separator
    separator = options.trained.label_separator if separator is None else separator
    labels, names = label_cells.read_labels(table, columns.labels, separator, options)
    groups = _read_groups(table, columns.group, options)
    kind, inputs = _inputs(table, columns.inputs, options)
    schema = replace(
        _schema(table, columns, kind, inputs),
        label_separator=separator,
        labels_as_written=len(set(map(identity, names))) < len(names),
    )
    return Examples(kind, inputs, labels, names, groups, table.origin, table.rows, schema)


def _inputs(table: Table, columns: list[int], options: ReadOptions) -> tuple[str, Any]:
    if holds_numbers(table, columns, options):
        return read_numbers(table, columns, options)
    cells = strings_in(table, columns, options)
    if holds_pictures(table, columns[0]):
        find = image_finder(cells, options, table.file)
        found = [find(cell, table.place(row)) for row, cell in enumerate(cells)]
        if error := next((x for x in found if isinstance(x, Exception)), None):
            raise error
        return "image", check_image_files(found)  # type: ignore[arg-type]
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


def _schema(table: Table, columns: Columns, kind: str, inputs: Any) -> Schema:
    def names(indices: list[int]) -> tuple[str, ...]:
        return tuple(table.names[index] or str(index) for index in indices)

    are_pixels = kind == "image" and isinstance(inputs, np.ndarray)
    return Schema(
        input_columns=names(columns.inputs),
        label_columns=names(columns.labels),
        unused_columns=names(_unused(table, columns)),
        group_column=None if columns.group is None else table.names[columns.group],
        header=table.has_header,
        encoding=table.encoding,
        pixel_shape=inputs.shape[1:3] if are_pixels else None,
        tokens=table.tokens,
        series=table.series,
    )


def _unused(table: Table, columns: Columns) -> list[int]:
    used = {*columns.inputs, *columns.labels, columns.split, columns.group}
    used |= set(table.matches(table.series.column) if table.series else ())
    return [
        index
        for index, name in enumerate(table.names)
        if index not in used and (name or any(table.texts(index)))
    ]


def _read_groups(table: Table, column: int | None, options: ReadOptions) -> np.ndarray | None:
    if column is None:
        return None
    groups = table.texts(column)
    if "" in groups and options.group_column is not None:
        raise InputError(
            f"{table.place(groups.index(''))} has no {options.group_column!r}. Fill it in."
        )
    return np.array(groups, object)
