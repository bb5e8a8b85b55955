"""Choosing a table's inputs and labels: as asked, as in training, by name, or by content."""

import re
from collections import Counter
from itertools import takewhile
from typing import NamedTuple

from keras_capsules._console import say
from keras_capsules._errors import InputError
from keras_capsules.data.examples import abridged
from keras_capsules.data.labels import INDICATORS, Unlabelled
from keras_capsules.data.options import ReadOptions
from keras_capsules.data.readers import forms
from keras_capsules.data.readers.splits import role_of
from keras_capsules.data.readers.strings import first_to_name_an_image
from keras_capsules.data.readers.tables.number_cells import PIXEL_NAME
from keras_capsules.data.readers.tables.table import INPUT_NAMES, LABEL_NAMES, Table, as_list, key

_SPLIT_NAMES = {"usage", "split", "set", "subset", "partition", "dataset"}
_PERSON_NAME = re.compile(r"(id)?(patient|subject|speaker)(id)?")
_ID_NAME = re.compile(r"(?i:(.*[\W_])?(id|idx|index))|.*[a-z](Id|ID)")


class Columns(NamedTuple):
    """Several inputs are a number each, and several labels a class each."""

    inputs: list[int]
    labels: list[int]
    split: int | None
    group: int | None = None


def choose_columns(table: Table, options: ReadOptions) -> Columns:
    inputs = _stated(table, as_list(options.text_column), options.inherited("input_columns"))
    labels = _stated(
        table, as_list(options.label_column), options.inherited("label_columns"), Unlabelled
    )
    taken = {*inputs, *labels}
    group = _stated_group(table, options, taken)
    free = [i for i, name in enumerate(table.names) if name and i not in taken and i != group]
    split = next((i for i in free if _names_splits(table, i)), None)
    free = [i for i in free if i != split]

    if not inputs and (numbers := _measurements(table, free, options.kind)):
        inputs = _image_column(table, free, numbers, options)
        if not inputs:
            labels = labels or _label_of_numbers(table, free, numbers, options)
            inputs = [i for i in numbers if i not in labels]
    inputs = inputs or [_find_input(table, free)]
    labels = labels or _find_labels(table, sorted(set(free) - set(inputs)), options, False)
    if set(inputs) & set(labels):
        raise InputError(f"The inputs and the labels of {table.file} must be different columns.")
    if group is None and options.like is None and not options.by_row:
        others = [i for i in free if i not in labels and [i] != inputs]
        person = next((i for i in others if _names_people(table, i)), None)
        inputs = [i for i in inputs if i != person]
        group = None if options.group_column is False else person
    return Columns(inputs, labels, split, group)


def choose_inputs(table: Table, options: ReadOptions) -> list[int]:
    """For a table to answer. If training named its column, no other is taken in its place."""
    if options.text_column is not None:
        return [table.index(options.text_column)]
    trained, named = options.inherited("input_columns") or [], _all_named(table)
    labels = {*LABEL_NAMES, *map(key, options.inherited("label_columns") or ())}
    if len(named) == 1:
        return named
    if trained and options.inherited("header"):
        if all(map(table.has, trained)):
            return [table.index(name) for name in trained]
        if table.has_header and len(trained) == 1 and table.names != ["text", "label"]:
            raise InputError(
                f"The run was trained on the column {trained[0]!r}, which {table.file} lacks. "
                f"{table.listing} Choose one with --text-column (`text_column=`)."
            )
    elif trained and not table.has_header:
        others = [options.inherited(name) or [] for name in ("label_columns", "unused_columns")]
        if len(named) == len(trained) + sum(map(len, others)) and len(trained) > 1:
            return list(map(table.index, trained))
    if not table.rows:
        raise InputError(f"{table.file} has a header but no rows, so there is nothing to answer.")
    free = [i for i in named if not table.has_header or key(table.names[i]) not in labels]
    found = _measurements(table, free, options.kind) or [_find_input(table, free)]
    names = abridged([table.names[i] for i in found], 2)
    say(f"{table.file}: the inputs are read from column {names}.")
    return found


def _all_named(table: Table) -> list[int]:
    return [index for index, name in enumerate(table.names) if name]


def _stated(
    table: Table,
    asked: list[str | int],
    trained: list[str] | None,
    error: type[InputError] = InputError,
) -> list[int]:
    """The columns asked for, or else those of training, which a later split need not have."""
    names = trained or []
    are_trained = set(map(key, asked)) == set(map(key, names))
    if asked and (not are_trained or all(map(table.matches, asked))):
        return [table.index(name, error) for name in asked]
    return [table.index(name) for name in names] if all(map(table.has, names)) else []


def _stated_group(table: Table, options: ReadOptions, taken: set[int]) -> int | None:
    """The column asked for, or else that of training, which a later split need not have."""
    asked, trained = options.group_column, options.inherited("group_column")
    if asked is None and trained and table.has(trained):
        return next((i for i in table.matches(trained) if i not in taken), None)
    if asked is None or asked is False or (options.like and not table.matches(asked)):
        return None
    return table.index(asked)


def _names_people(table: Table, column: int) -> bool:
    if not _PERSON_NAME.fullmatch(key(table.names[column])):
        return False
    names = list(filter(None, table.texts(column)))
    return 1 < len(set(names)) < len(names)


def _named(table: Table, columns: list[int], names: set[str]) -> list[int]:
    return [i for i in columns if key(table.names[i]) in names]


def _names_splits(table: Table, column: int) -> bool:
    if key(table.names[column]) not in _SPLIT_NAMES:
        return False
    roles = set(map(role_of, set(table.texts(column))))
    return "train" in roles and len(roles) > 1


def _find_input(table: Table, free: list[int]) -> int:
    others = [i for i in free if key(table.names[i]) not in LABEL_NAMES]
    found = _named(table, free, INPUT_NAMES)
    if not found:
        likely = [i for i in others if _looks_like_input(table.some_texts(i))]
        varied = [i for i in likely if not _looks_like_labels(table.texts(i))]
        unique = [i for i in others if not _looks_like_labels(table.texts(i))]
        found = varied or likely or (unique if len(unique) == 1 else others)
    if len(found) != 1:
        raise _undecided(table, "the inputs", "--text-column", found)
    return found[0]


def _find_labels(table: Table, free: list[int], options: ReadOptions, one: bool) -> list[int]:
    """Unless there must be `one`, several columns of 0 and 1 are a class each."""
    unused = set(map(key, options.inherited("unused_columns") or ()))
    free = [i for i in free if key(table.names[i]) not in unused]
    found = _named(table, free, LABEL_NAMES)
    found = found or [i for i in free if _looks_like_labels(table.texts(i))]
    found = found or [i for i in free if not _is_id(table, i)]
    if not found:
        raise Unlabelled(
            f"{table.file} has no column of labels. {table.listing} If one of them is, choose it "
            "with --label-column (`label_column=`)."
        )
    if len(found) > 1 and (one or not all(_holds_indicators(table.texts(i)) for i in found)):
        raise _undecided(table, "the labels", "--label-column", found)
    return found


def _measurements(table: Table, free: list[int], kind: str | None) -> list[int]:
    """The columns of numbers, if those and not one column of texts or images are the inputs."""
    if kind == "text":
        return []
    numbers = [i for i in free if _holds_numbers(table.some_texts(i)) and not _is_id(table, i)]
    if len(numbers) < (2 if kind == "signal" else forms.FEWEST_STEPS):
        return []
    others = sorted(set(free) - {*numbers, *_named(table, free, LABEL_NAMES)})
    varied = [i for i in others if not _looks_like_labels(table.texts(i))]
    if any(forms.holds_series(table.some_texts(i)) for i in varied):
        return []
    has_input = _named(table, others, INPUT_NAMES) or any(
        _looks_like_input(table.some_texts(i)) for i in varied
    )
    are_classes = others and all(_holds_indicators(table.some_texts(i)) for i in numbers)
    is_stated = kind == "signal" or (kind == "image" and len(numbers) >= forms.FEWEST_STEPS**2)
    if (has_input or are_classes) and not is_stated:
        return []
    # Beside `pixel0` to `pixel783`, a column such as `age` is no pixel.
    stems = {i: _stem(table.names[i]) for i in free}
    counts = Counter(stems[i] for i in numbers)
    families = {stem for stem, count in counts.items() if count >= forms.FEWEST_STEPS}
    if table.has_header and 2 * sum(counts[stem] for stem in families) > len(numbers):
        return [i for i in free if stems[i] in families]
    return numbers


def _image_column(
    table: Table, free: list[int], numbers: list[int], options: ReadOptions
) -> list[int]:
    """The column that names images, if there is one. The numbers then only describe them."""
    if options.kind == "signal":
        return []
    # With --data-dir some column must, and ids that are numbers usually come first.
    others = {*free} - {*numbers[bool(options.folder) :]} | {*_named(table, free, INPUT_NAMES)}
    others -= {*_named(table, free, LABEL_NAMES)}
    varied = [i for i in sorted(others) if not _looks_like_labels(table.texts(i))]
    found = first_to_name_an_image([table.some_texts(i)[0] for i in varied], options, table.file)
    if found is not None:
        return [varied[found]]
    paths = [i for i in sorted(others) if forms.names_images(table.some_texts(i))]
    if paths and not PIXEL_NAME.search(table.names[numbers[0]]):
        return paths[:1]
    if options.folder:
        raise InputError(
            f"{table.place(0)} names no image in {options.folder}. Check --data-dir (`data_dir=`), "
            "or leave it out if the table's numbers are the inputs."
        )
    return []


def _label_of_numbers(
    table: Table, free: list[int], numbers: list[int], options: ReadOptions
) -> list[int]:
    """A label that only its place sets apart from the numbers must have no rival."""
    [label] = _find_labels(table, _beside(table, numbers, free), options, True)
    if label not in numbers or _named(table, [label], LABEL_NAMES):
        return [label]

    def is_whole(column: int) -> bool:
        return all(map(forms.is_whole, table.some_texts(column)))

    def is_rival(column: int) -> bool:
        cells = table.texts(column)
        if len(set(cells)) == 1 or not all(map(forms.is_whole, set(cells))):
            return False
        steps = forms.sample(numbers, 20)
        return _looks_like_labels(cells) or 2 * sum(map(is_whole, steps)) < len(steps)

    inwards = numbers if label == numbers[0] else numbers[::-1]
    if rivals := {*takewhile(is_rival, inwards[1:]), *filter(is_rival, inwards[-1:])}:
        raise _undecided(table, "the labels", "--label-column", sorted({label, *rivals}))
    return [label]


def _beside(table: Table, numbers: list[int], free: list[int]) -> list[int]:
    """Where the label may be. If it is among the numbers, it has a label's name or is at an end."""
    are_alike = table.has_header and len({_stem(table.names[i]) for i in numbers}) == 1
    inner = numbers if are_alike and len(free) > len(numbers) else numbers[1:-1]
    return sorted({*free} - {*inner} | {*_named(table, free, LABEL_NAMES)})


def _stem(name: str) -> str:
    return re.sub(r"\d+", "0", name)


def _is_id(table: Table, column: int) -> bool:
    """By its name, or because it counts the rows."""
    if _ID_NAME.fullmatch(table.names[column]):
        return True
    first = table.rows[0].cells[column : column + 1]
    if len(table.rows) < 4 or not first or (start := str(first[0]).strip()) not in ("0", "1"):
        return False
    return all(
        str(row.cells[column : column + 1] and row.cells[column]).strip() == str(number)
        for number, row in enumerate(table.rows, int(start))
    )


def _holds_numbers(cells: list[str]) -> bool:
    """Most of the filled cells, so that a gap is reported rather than its column dropped."""
    return 2 * sum(map(forms.is_number, cells)) > sum(map(bool, cells))


def _holds_indicators(cells: list[str]) -> bool:
    return all(cell.lower() in INDICATORS for cell in set(cells))


def _looks_like_input(cells: list[str]) -> bool:
    is_wordy = 2 * sum(map(forms.is_wordy, cells)) > len(cells)
    return is_wordy or forms.names_images(cells) or forms.holds_series(cells)


def _looks_like_labels(cells: list[str]) -> bool:
    return 1 < len(set(cells)) <= len(cells) / 2 and 2 * cells.count("") < len(cells)


def _undecided(table: Table, role: str, flag: str, candidates: list[int]) -> InputError:
    found = abridged([table.names[i] for i in candidates]) if candidates else "no column"
    argument = flag.removeprefix("--").replace("-", "_")
    numbers = sum(_holds_numbers(table.some_texts(i)) for i in candidates)
    hint = ""
    if numbers > 1 and argument == "text_column":
        hint = ' If each row\'s numbers are one signal, pass --kind signal (`kind="signal"`).'
    elif sum(_holds_indicators(table.some_texts(i)) for i in candidates) > 1:
        hint = " If each class has a column of 0 and 1, give them all."
    return InputError(
        f"In {table.file}, {found} could be {role}. {table.listing} Choose with {flag} "
        f"(`{argument}=`).{hint}"
    )
