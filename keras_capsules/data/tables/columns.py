"""The role of each column: as the user says, as the schema has it, or as the table shows."""

from collections import Counter
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from keras_capsules._errors import InputError
from keras_capsules.data.cells import texts_of
from keras_capsules.data.examples import abridged
from keras_capsules.data.labels import Unlabelled
from keras_capsules.data.options import ReadOptions, as_list
from keras_capsules.data.schema import Schema
from keras_capsules.data.split_names import role_of
from keras_capsules.data.tables import finding, forms, names
from keras_capsules.data.tables.doubts import refuse_doubts
from keras_capsules.data.tables.table import Table


class Columns(NamedTuple):
    """Several inputs are a number or a text each, and several labels a class each."""

    inputs: list[int]
    labels: list[int]
    split: int | None = None
    group: int | None = None


def labelled_columns(table: Table, options: ReadOptions) -> Columns:
    trained, labels = options.trained, stated_labels(table, options)
    if len(table.named) == 1:
        raise finding.no_labels(table)
    group = stated_group(table, options)
    free = without(table.named, [*labels, group])
    roleless = free if labels else without(free, table.called(names.LABEL, free))
    inputs, are_found = _stated_inputs(table, roleless, options), False
    # A column that training left unused gets no role by its name.
    unused = [index for name in trained.unused_columns for index in _named(table, name)]
    may_split = table.called(names.SPLIT, without(free, [*inputs, *unused]))
    split = next((index for index in may_split if _names_splits(table, index)), None)
    free = without(free, [split])

    # Where both tables name their columns, a later one is read by names alone.
    by_name = bool(trained.input_columns) and trained.header and table.has_header
    if not inputs and by_name:
        inputs = table.called(names.INPUT, free)
        if len(inputs) != 1 or len(trained.input_columns) > 1:
            raise _lacking(table, options)
    elif not inputs:
        inputs, are_found = finding.find_inputs(table, free, options), True
    if not labels and by_name and trained.label_columns:
        labels = table.called(names.LABEL, without(free, [*inputs, *unused]))
        if len(labels) != 1:
            raise finding.no_labels(table)
    takes_all = options.input_patterns == ("*",) and not trained.input_columns
    if (are_found or takes_all) and inputs[1:]:
        labels = labels or finding.find_labels(table, free, sorted(inputs))
        inputs = without(inputs, labels)
        inputs = _settled(table, inputs) if are_found else in_order(table, inputs)
    labels = labels or finding.find_labels(table, without(free, inputs))
    if set(inputs) & set(labels):
        raise InputError(f"The inputs and the labels of {table.origin} must be different columns.")
    if options.group_column is None and options.schema is None:
        people = table.called(names.PERSON, without(free, [*inputs, *labels]))
        group = next((index for index in people if _has_groups(table, index)), None)
    _refuse_cut_texts(table, inputs, [*labels, group], options)
    return Columns(inputs, labels, split, group)


def input_columns(table: Table, options: ReadOptions) -> list[int]:
    """For a table to answer. No column is ever taken in place of one that training named."""
    trained, named = options.trained, table.named
    free = without(named, table.called(names.LABEL, named))
    if found := _stated_inputs(table, free, options):
        # Without a header, a table of the same width may still have its columns in another order.
        may_move = not (table.has_header or found[1:] or options.text_column is not None)
        likely = [i for i in named if may_move and forms.are_inputs(table.sample.texts(i))]
        if not likely or found[0] in likely:
            return found
    elif len(named) == max(1, len(trained.input_columns)) and not (table.has_header and named[1:]):
        return named
    elif not trained.input_columns or (table.has_header and not trained.header):
        if not len(table):
            raise InputError(f"There is a header but no rows in {table.origin}. Check the table.")
        found = finding.find_inputs(table, free, options)
        _refuse_cut_texts(table, found, [], options)
        return _settled(table, found) if found[1:] else found
    raise _lacking(table, options)


def _settled(table: Table, numbers: list[int]) -> list[int]:
    """The columns of numbers that no argument chose, unless one of them is in doubt."""
    refuse_doubts(table, numbers)
    return in_order(table, numbers)


def without(columns: Iterable[int], others: Iterable[int | None]) -> list[int]:
    taken = set(others)
    return [index for index in columns if index not in taken]


def in_order(table: Table, steps: list[int]) -> list[int]:
    return [steps[at] for at in names.step_order(table.names_of(steps))]


def chosen_inputs(table: Table, free: list[int], options: ReadOptions) -> list[int]:
    """What `input_columns` picks. A pattern or a range skips the columns that have a role."""
    if options.input_patterns in ((), options.trained.input_patterns):  # The schema has its result.
        return []
    chosen, numbers = [], finding.measurements(table, free)
    # In a header of numbers, those that are given are all names or all positions.
    parts = [part for given in options.input_patterns for part in given.split("..")]
    are_names = all(table.has(part) for part in parts if part.isdecimal())

    def index(name: str) -> int:
        is_position = not are_names and name.isdecimal() and int(name) < len(table.names)
        return int(name) if is_position else table.index(name)

    for given in options.input_patterns:
        first, dots, last = given.partition("..")
        if _named(table, given) or not (dots or {*given} & {*"*?["}):
            chosen.append(index(given))
            continue
        if dots:
            ends = index(first), index(last)
            found = [i for i in numbers if min(ends) <= i <= max(ends)]
            found.sort(reverse=ends[0] > ends[1])
        else:
            found = [i for i in numbers if fnmatchcase(table.names[i].lower(), given.lower())]
            found = in_order(table, found)
        if not found:
            raise InputError(
                f"{given!r} picks no column of numbers in {table.origin}. {table.listing} Check "
                "--input-columns (`input_columns=`)."
            )
        chosen += found
    return list(dict.fromkeys(chosen))


def stated_labels(table: Table, options: ReadOptions) -> list[int]:
    asked, trained = as_list(options.label_column), options.trained.label_columns
    return _stated(table, asked, trained, options, Unlabelled)


def stated_group(table: Table, options: ReadOptions) -> int | None:
    """The column asked for, or else that of training, which a later split need not have."""
    asked, trained = options.group_column, options.trained.group_column
    if asked is None and trained:
        return next(iter(_named(table, trained)), None)
    if asked is None or asked is False or (options.schema and not table.matches(asked)):
        return None
    return table.index(asked)


def _stated_inputs(table: Table, free: list[int], options: ReadOptions) -> list[int]:
    asked, trained = as_list(options.text_column), options.trained
    if asked and options.input_columns is not None:
        raise InputError("`text_column` and `input_columns` both name the inputs. Give one.")
    if table.input_column is not None and not asked:
        return [table.input_column]
    if chosen := chosen_inputs(table, free, options):
        return chosen
    if len(set(trained.steps or ())) > 1 and (steps := _steps_of_any_length(table, trained)):
        return steps
    return _stated(table, asked, trained.input_columns, options)


def _steps_of_any_length(table: Table, trained: Schema) -> list[int]:
    """Where the training signals differ in length, a later table may have more steps, or fewer."""
    stems = set(map(names.stem, trained.input_columns))
    if not (trained.header and table.has_header and trained.input_columns[1:] and len(stems) == 1):
        return []
    steps = [i for i in table.named if names.stem(table.names[i]) in stems]
    steps = in_order(table, [i for i in steps if table.names[i] not in trained.unused_columns])
    pairs = zip(table.names_of(steps), trained.input_columns, strict=False)
    return steps if all(name == known for name, known in pairs) else []


def _stated(
    table: Table,
    asked: list[str | int],
    trained: Sequence[str],
    options: ReadOptions,
    error: type[InputError] = InputError,
) -> list[int]:
    """The columns asked for, or else those of training, if this table has them."""
    are_trained = set(map(names.key, asked)) == set(map(names.key, trained))
    if asked and (not are_trained or all(map(table.matches, asked))):
        return [table.index(name, error) for name in asked]
    schema = options.trained
    others = {*schema.label_columns, *schema.unused_columns, schema.group_column} - {None}
    is_as_wide = len(table.named) == len(schema.input_columns) + len(others)
    if not all(map(table.has, trained)) or not (table.has_header or is_as_wide):
        return []
    # Names may repeat, as in `x,y,x,y`. They are then taken in turn.
    counts = Counter(trained)
    turns = {name: iter(x) for name in counts if len(x := table.matches(name)) == counts[name]}
    return [next(turns[name]) if name in turns else table.index(name) for name in trained]


def _named(table: Table, name: str) -> list[int]:
    return table.matches(name) if table.has(name) else []


def _lacking(table: Table, options: ReadOptions) -> InputError:
    trained = options.trained.input_columns
    missing = abridged([name for name in trained if not table.has(name)] or trained, 4)
    remedy = "Choose with --text-column (`text_column=`)"
    if not table.has_header:
        remedy = "Add a header, or pass --no-header and choose with --text-column (`text_column=`)"
    if len(trained) > 1 and options.kind != "text":
        remedy = "Give it the training table's names, or pass --input-columns (`input_columns=`)"
    return InputError(
        f"The model is trained on the column {missing}, which {table.origin} lacks or has in "
        f"another place. {table.listing} {remedy}."
    )


def _has_groups(table: Table, column: int) -> bool:
    people = list(filter(None, table.texts(column)))
    return 1 < len(set(people)) < len(people)


def _names_splits(table: Table, column: int) -> bool:
    roles = set(map(role_of, texts_of(table.distinct(column)[1])))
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
        is_wordy = forms.are_wordy(table.sample.texts(source))
        if (is_end and is_wordy) or not all(map(forms.is_code, filled)):
            raise InputError(
                f"{table.place(next(row for row, cell in enumerate(cells) if cell))} has cells in "
                f"both column {source} and column {column}, so {table.delimiter!r} may have cut "
                "its text. Put quotes round the texts or, if one column holds them whole, pass "
                f"--text-column {source} (`text_column=`)."
            )
