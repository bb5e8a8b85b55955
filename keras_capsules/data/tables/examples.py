"""From any table to its examples, and to the schema by which they were read."""

import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from keras_capsules._console import say
from keras_capsules._errors import InputError
from keras_capsules.data.examples import Examples, Splits, abridged
from keras_capsules.data.grids import GRID_KINDS
from keras_capsules.data.labels import identity
from keras_capsules.data.options import ReadOptions
from keras_capsules.data.schema import Schema
from keras_capsules.data.split_names import read_splits, role_of
from keras_capsules.data.tables import forms
from keras_capsules.data.tables.columns import Columns, input_columns, labelled_columns, without
from keras_capsules.data.tables.input_cells import (
    as_listing,
    holds_numbers,
    read_inputs,
    strings_in,
)
from keras_capsules.data.tables.label_cells import read_labels, refuse_tags_of_words, refuse_totals
from keras_capsules.data.tables.series import refuse_unjoined_series, with_series_joined
from keras_capsules.data.tables.string_cells import holds_pictures
from keras_capsules.data.tables.table import Table, TableStream, stream_of


def read_table(stream: TableStream, options: ReadOptions) -> Splits:
    table = with_series_joined(stream, options).whole()
    if not len(table):
        hint = "If it has no header, pass --no-header." if table.delimiter else "Check the source."
        raise InputError(f"There is a header but no rows in {table.origin}. {hint}")
    options = as_listing(table, options) or options
    refuse_unjoined_series(table, options)
    columns = labelled_columns(table, options)
    joined, table = list(table.overflow), table.with_overflow(columns.inputs)
    if joined:
        say(
            f"{table.origin}: {len(joined):,} texts ran on into further cells, and are joined "
            f"again, in row {abridged(joined, 3)}."
        )
    refuse_totals(table, columns.labels[0])
    if not options.schema and not holds_numbers(table, columns.inputs, options):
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
    options = as_listing(table, options) or options
    if table.named[1:] and is_matrix(table, options):
        columns, kind = table.named, options.kind or "signal"
        options = replace(options, kind=kind, schema=options.trained)
    else:
        columns = input_columns(table, options)
    kind, inputs = read_inputs(table, columns, options)
    return kind, inputs, _schema(table, Columns(columns, []), kind, inputs, options)


def is_matrix(table: Table, options: ReadOptions) -> bool:
    """A frame of numbers alone is read as its array would be, unless its columns are named."""
    is_open = not options.trained.input_columns and options.input_columns is None
    return is_open and all(forms.are_numbers(table.sample.texts(i)) for i in table.named)


def _check_texts(table: Table, columns: Columns, options: ReadOptions) -> None:
    def are_texts(column: int) -> bool:
        if holds_pictures(table, column):
            return False
        cells = list(filter(None, (table.sample if table.names[column] else table).texts(column)))
        is_varied = len(set(cells)) > 2 or not table.names[column]
        return is_varied and forms.are_wordy(cells) and not forms.usual_form(cells)

    if not options.task and not holds_pictures(table, columns.inputs[0]):
        texts = strings_in(table.sample, columns.inputs, options)
        refuse_tags_of_words(table.sample, texts, columns.labels[0])
    unused = _unused(table, columns) if are_texts(columns.inputs[0]) else []
    if found := table.names_of(filter(are_texts, unused)):
        warnings.warn(
            f"The column {abridged(found)} of {table.origin} holds texts too, but is not used. To "
            "read several texts a row, name each with --text-column (`text_column=[...]`).",
            stacklevel=2,
        )


def _examples(table: Table, columns: Columns, options: ReadOptions) -> Examples:
    separator = options.label_separator
    separator = options.trained.label_separator if separator is None else separator
    labels, names = read_labels(table, columns.labels, separator, options)
    groups = None if columns.group is None else np.array(table.texts(columns.group), object)
    if groups is not None and "" in groups and options.group_column is not None:
        raise InputError(
            f"{table.place(np.argmax(groups == ''))} has no {options.group_column!r}. Fill it in."
        )
    kind, inputs = read_inputs(table, columns.inputs, options)
    schema = replace(
        _schema(table, columns, kind, inputs, options),
        label_separator=separator,
        labels_as_written=len(set(map(identity, names))) < len(names),
    )
    return Examples(kind, inputs, labels, names, groups, table.origin, table.rows, schema)


def _schema(table: Table, columns: Columns, kind: str, inputs: Any, options: ReadOptions) -> Schema:
    are_pixels = kind in GRID_KINDS and isinstance(inputs, np.ndarray)
    return Schema(
        input_columns=table.names_of(columns.inputs),
        input_patterns=options.input_patterns,
        label_columns=table.names_of(columns.labels),
        unused_columns=table.names_of(_unused(table, columns)),
        group_column=None if columns.group is None else table.names[columns.group],
        split_column=None if columns.split is None else table.names[columns.split],
        header=table.has_header,
        encoding=table.encoding,
        pixel_shape=inputs.shape[1:3] if are_pixels else None,
        tokens=table.tokens,
        series=table.series,
    )


def _unused(table: Table, columns: Columns) -> list[int]:
    used = [*columns.inputs, *columns.labels, columns.split, columns.group]
    used += table.matches(table.series.column) if table.series else []
    found = without(range(len(table.names)), used)
    return [index for index in found if table.names[index] or any(table.texts(index))]
