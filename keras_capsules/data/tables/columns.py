"""The part that each column plays: as the user says, as the schema has it, or as is inferred."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from keras_capsules._console import say
from keras_capsules._errors import InputError
from keras_capsules.data.examples import abridged
from keras_capsules.data.labels import Unlabelled, natural_order
from keras_capsules.data.options import ReadOptions, as_list
from keras_capsules.data.split_names import role_of
from keras_capsules.data.tables import forms, inference
from keras_capsules.data.tables.table import INPUT_NAMES, LABEL_NAMES, Table, key

_SPLIT_NAMES = {"usage", "split", "set", "subset", "partition", "dataset"}
PERSON_NAME = re.compile(r"(id)?(patient|subject|speaker)(id)?")


class Columns(NamedTuple):
    """Several inputs are a number or a text each, and several labels a class each."""

    inputs: list[int]
    labels: list[int]
    split: int | None
    group: int | None


def labelled_columns(table: Table, options: ReadOptions) -> Columns:
    trained = options.trained
    inputs = _stated(table, as_list(options.text_column), trained.input_columns, options)
    asked = as_list(options.label_column)
    labels = _stated(table, asked, trained.label_columns, options, Unlabelled)
    if len(table.named) == 1:
        raise inference.no_labels(table)
    group = _stated_group(table, options, {*inputs, *labels})
    free = sorted({*table.named} - {*inputs, *labels, group})
    may_split = _SPLIT_NAMES - set(map(key, trained.unused_columns))
    split = next((i for i in table.called(may_split, free) if _names_splits(table, i)), None)
    free = [i for i in free if i != split]

    # Where both tables name their columns, a later one is read by names alone.
    by_name = bool(trained.input_columns) and trained.header and table.has_header
    are_steps = False
    if not inputs and table.input_column is not None:
        inputs = [table.input_column]
    elif not inputs and by_name:
        inputs = table.called(INPUT_NAMES, free)
        if len(inputs) != 1 or len(trained.input_columns) > 1:
            raise _lacking(table, options)
    elif not inputs:
        inputs = inference.find_inputs(table, free, options)
        are_steps = len(inputs) > 1
    if not labels and by_name and trained.label_columns:
        labels = table.called(LABEL_NAMES - set(map(key, trained.unused_columns)), free)
        if len(labels) != 1:
            raise inference.no_labels(table)
    labels = labels or inference.find_labels(table, free, inputs, are_steps)
    inputs = [i for i in inputs if not (are_steps and i in labels)]
    if set(inputs) & set(labels):
        raise InputError(f"The inputs and the labels of {table.origin} must be different columns.")
    if group is None and options.schema is None:
        others = [i for i in free if i not in labels and [i] != inputs]
        person = next((i for i in others if _names_people(table, i)), None)
        inputs = [i for i in inputs if i != person]
        group = None if options.group_column is False else person
    inputs = in_order(table, inputs) if are_steps else inputs
    _refuse_cut_texts(table, inputs, [*labels, group], options)
    return Columns(inputs, labels, split, group)


def input_columns(table: Table, options: ReadOptions) -> list[int]:
    """For a table to answer. No column is ever taken in place of one that training named."""
    trained, named = options.trained, table.named
    if options.text_column is not None:
        return list(map(table.index, as_list(options.text_column)))
    if table.input_column is not None:
        return [table.input_column]
    if found := _stated(table, [], trained.input_columns, options):
        # Without a header, a table of the same width may still have its columns in another order.
        is_moved = not table.has_header and len(found) == 1
        if not is_moved or inference.looks_like_input(table, found[0]):
            return found
        if not any(inference.looks_like_input(table, i) for i in named):
            return found
    elif len(named) == max(1, len(trained.input_columns)) and not (table.has_header and named[1:]):
        return named
    elif not trained.input_columns or (table.has_header and not trained.header):
        if not len(table):
            raise InputError(f"There is a header but no rows in {table.origin}. Check the table.")
        free = sorted({*named} - {*table.called(LABEL_NAMES, named)})
        found = inference.find_inputs(table, free, options)
        _refuse_cut_texts(table, found, [], options)
        return found
    raise _lacking(table, options)


def _stated(
    table: Table,
    asked: list[str | int],
    trained: Sequence[str],
    options: ReadOptions,
    error: type[InputError] = InputError,
) -> list[int]:
    """The columns asked for, or else those of training, if this table has them."""
    are_trained = set(map(key, asked)) == set(map(key, trained))
    if asked and (not are_trained or all(map(table.matches, asked))):
        return [table.index(name, error) for name in asked]
    schema = options.trained
    stems = {re.sub(r"\d+$", "", key(name)) for name in trained}
    is_ragged = schema.steps and len(set(schema.steps)) > 1 and trained == schema.input_columns
    if is_ragged and trained[1:] and len(stems) == 1 and schema.header and table.has_header:
        # Its signals may be shorter or longer than those of training.
        steps = [i for i in table.named if re.sub(r"\d+$", "", key(table.names[i])) in stems]
        if table.has(trained[0]):
            return sorted(steps, key=lambda index: natural_order(table.names[index]))
    others = {*schema.label_columns, *schema.unused_columns, schema.group_column} - {None}
    is_as_wide = len(table.named) == len(schema.input_columns) + len(others)
    if all(map(table.has, trained)) and (table.has_header or is_as_wide):
        return list(map(table.index, trained))
    return []


def _lacking(table: Table, options: ReadOptions) -> InputError:
    trained = options.trained.input_columns
    names = abridged([name for name in trained if not table.has(name)] or trained, 4)
    remedy = "Choose with --text-column (`text_column=`)"
    if not table.has_header:
        remedy = "Add a header, or pass --no-header and choose with --text-column (`text_column=`)"
    if len(trained) > 1 and options.kind != "text":
        remedy = "Give it the columns of the training table, under the same names"
    return InputError(
        f"The model is trained on the column {names}, which {table.origin} lacks or has in another "
        f"place. {table.listing} {remedy}."
    )


def in_order(table: Table, steps: list[int]) -> list[int]:
    """Programs that sort by name put `t10` before `t2`, which would shuffle a signal."""
    if len({re.sub(r"\d+$", "", table.names[index]) for index in steps}) > 1:
        return steps
    ordered = sorted(steps, key=lambda index: natural_order(table.names[index]))
    if steps in (ordered, ordered[::-1]):
        return steps
    say(f"{table.origin}: the columns of numbers are read in the order of their names' numbers.")
    return ordered


def _stated_group(table: Table, options: ReadOptions, taken: set[int]) -> int | None:
    """The column asked for, or else that of training, which a later split need not have."""
    asked, trained = options.group_column, options.trained.group_column
    if asked is None and trained and table.has(trained):
        return next((i for i in table.matches(trained) if i not in taken), None)
    if asked is None or asked is False or (options.schema and not table.matches(asked)):
        return None
    return table.index(asked)


def _names_people(table: Table, column: int) -> bool:
    if not PERSON_NAME.fullmatch(key(table.names[column])):
        return False
    names = list(filter(None, table.texts(column)))
    return 1 < len(set(names)) < len(names)


def _names_splits(table: Table, column: int) -> bool:
    roles = set(map(role_of, set(table.texts(column))))
    return "train" in roles and len(roles) > 1


def _refuse_cut_texts(
    table: Table, inputs: list[int], used: list[int | None], options: ReadOptions
) -> None:
    """Without a header, an unused column beside the texts may be a part of them."""
    is_settled = options.text_column is not None or (options.schema and not options.trained.header)
    if table.has_header or table.delimiter in (None, "\t") or inputs[1:] or is_settled:
        return
    source = inputs[0]
    for column in {source - 1, source + 1}.intersection(table.named).difference(used):
        cells = table.texts(column)
        if not any(cells) or (table.delimiter != "," and all(cells)):
            continue  # Other marks are too rare in texts to be in every one.
        filled = list(filter(None, table.sample.texts(column)))
        is_end = column > source and forms.are_numbers(filled)  # As of `win 1,000`.
        if (is_end and forms.are_wordy(table.sample.texts(source))) or not all(
            map(forms.is_code, filled)
        ):
            raise InputError(
                f"{table.place(next(row for row, cell in enumerate(cells) if cell))} has cells in "
                f"both column {source} and column {column}, so {table.delimiter!r} may have cut "
                "its text. Put quotes round the texts or, if one column holds them whole, pass "
                f"--text-column {source} (`text_column=`)."
            )
