"""Finding the inputs and the labels of a table where no argument names them."""

from itertools import takewhile

import numpy as np

from keras_capsules._errors import InputError
from keras_capsules.data.cells import texts_of
from keras_capsules.data.examples import abridged
from keras_capsules.data.labels import INDICATORS, Unlabelled
from keras_capsules.data.options import ReadOptions
from keras_capsules.data.tables import forms, names
from keras_capsules.data.tables.string_cells import FileFinder, holds_pictures
from keras_capsules.data.tables.table import Table


def measurements(table: Table, free: list[int]) -> list[int]:
    """The columns that hold a number, or are numbered as those are, and have no role by name."""
    people = table.called(names.PERSON, free)
    free = [i for i in free if i not in people and not names.ID.fullmatch(table.names[i])]
    found = {index for index in free if has_number(table, index)}
    stems = {names.stem(table.names[index]) for index in found if table.has_header}
    blank = [i for i in free if i not in found and {*table.sample.texts(i)} <= {*forms.BLANKS}]
    return sorted([*found, *(i for i in blank if names.stem(table.names[i]) in stems)])


def has_number(table: Table, column: int) -> bool:
    if forms.is_quantity(table.text(column, 0)):
        return True
    return any(map(forms.is_quantity, texts_of(table.distinct(column)[1])))


def find_inputs(table: Table, free: list[int], options: ReadOptions) -> list[int]:
    """One of the `free` columns, or else those of numbers, among which the label may be."""
    found = [i for i in free if options.kind in (None, "image") and holds_pictures(table, i)]
    others = sorted({*free} - {*table.called(names.LABEL, free)})
    is_wide = len(free) >= (2 if options.kind == "signal" else names.FEWEST_STEPS)
    if is_wide and not found and (wide := _beside_numbers(table, free, others, options)):
        return wide
    found = found or table.called(names.INPUT, free)
    if not found:
        likely = [i for i in others if forms.are_inputs(table.sample.texts(i))]
        varied = [i for i in others if not repeats(table, i)]
        found = [i for i in likely if i in varied] or likely
        found = found or (varied if len(varied) == 1 else others)
    if len(found) != 1:
        raise _undecided(table, "inputs", found)
    return found


def _beside_numbers(
    table: Table, free: list[int], others: list[int], options: ReadOptions
) -> list[int]:
    """The inputs of a wide table: its numbers, the column that names its images, or neither."""
    sample, kind, numbers = table.sample, options.kind, measurements(table, free)
    plain = {index for index in numbers if forms.are_numbers(sample.texts(index))}
    if kind == "text" or len(plain) < (2 if kind == "signal" else names.FEWEST_STEPS):
        return []
    words = [index for index in others if index not in plain]
    varied = [index for index in words if not repeats(table, index)]
    if any(forms.are_series(sample.texts(index)) for index in varied):
        return []
    if kind == "signal":
        return numbers
    named = table.called(names.INPUT, others)
    likely = [index for index in varied if forms.are_inputs(sample.texts(index))]
    are_classes = varied and all(_are_indicators(table, index) for index in plain)
    are_pixels = kind == "image" and len(plain) >= names.FEWEST_STEPS**2
    if ({*named} - plain or likely or are_classes) and not are_pixels:
        if named or are_classes or not any(names.in_families(table.names_of(numbers))):
            return []
        raise _undecided(table, "inputs", [*likely, *numbers])
    # With --data-dir some column must name images, and ids that are numbers usually come first.
    first = [min(plain.intersection(others))] if options.folder else []
    for index in sorted({*varied, *named, *first}):
        if FileFinder([table.text(index, 0)], options, table.file).has_found:
            return [index]
    if options.folder:
        raise InputError(
            f"{table.place(0)} names no image in {options.folder}. Check --data-dir (`data_dir=`), "
            "or leave it out if the table's numbers are the inputs."
        )
    return numbers


def find_labels(table: Table, free: list[int], numbers: list[int] | None = None) -> list[int]:
    """Of the `numbers` among `free`, it may be the first, the last, or one that is not numbered."""
    found, numbers = table.called(names.LABEL, free), numbers or []
    if not found:
        are_numbered = names.in_families(table.names_of(numbers) if table.has_header else ())
        steps = {i for i, is_step in zip(numbers, are_numbered, strict=False) if is_step}
        steps = steps or {i for i in numbers if forms.are_numbers(table.sample.texts(i))}
        beside = [index for index in free if index not in steps]
        if steps and not (any(are_numbered) and any(repeats(table, i) for i in beside)):
            beside = sorted({*beside, min(steps), max(steps)})
        found = [index for index in beside if repeats(table, index)]
        if len(found) == 1 and found[0] in steps:
            found = _with_neighbours(table, sorted(steps, reverse=found[0] != min(steps)))
        found = found or [i for i in beside if not names.ID.fullmatch(table.names[i])]
    if not found:
        raise no_labels(table)
    if found[1:] and (numbers or not all(_are_indicators(table, index) for index in found)):
        raise _undecided(table, "labels", found)
    return found


def _with_neighbours(table: Table, steps: list[int]) -> list[int]:
    """The first of `steps`, and any next to it or at the other end that could be labels too."""

    def is_whole(column: int) -> bool:
        return all(map(forms.is_whole, table.sample.texts(column)))

    some = steps[:: len(steps) // 20 | 1]
    are_fractions = 2 * sum(map(is_whole, some)) < len(some)

    def may_be_labels(column: int) -> bool:
        varies = len(table.distinct(column)[1]) > 1
        return varies and is_whole(column) and (are_fractions or repeats(table, column))

    return sorted(
        {steps[0], *takewhile(may_be_labels, steps[1:]), *filter(may_be_labels, steps[-1:])}
    )


def repeats(table: Table, column: int) -> bool:
    """As labels do: there are two rows for each value, and most rows have one."""
    codes, values = table.distinct(column)
    if not 1 < len(values) <= len(table) / 2:
        return False
    counts = dict(zip(texts_of(values), np.bincount(codes), strict=True))
    filled = [cell for cell in counts if cell not in forms.BLANKS]
    # "NA" is a blank among numbers, even with a slip in one cell, but may be a label among words.
    are_words = sum(counts[cell] for cell in filled if not forms.is_number(cell)) > 1
    blanks = ("",) if are_words else forms.BLANKS
    return 2 * sum(counts.get(cell, 0) for cell in blanks) < len(table)


def _are_indicators(table: Table, column: int) -> bool:
    return all(cell.lower() in INDICATORS for cell in table.sample.texts(column))


def no_labels(table: Table) -> Unlabelled:
    if len(table.named) == 1 and table.delimiter:
        return Unlabelled(
            f"{table.origin} holds no table. It needs a column of inputs and a column of labels, "
            "parted by commas, semicolons or tabs, or by what --delimiter (`delimiter=`) gives."
        )
    return Unlabelled(
        f"There is no column of labels in {table.origin}. {table.listing} If one of them is, "
        "choose it with --label-column (`label_column=`)."
    )


def _undecided(table: Table, role: str, candidates: list[int]) -> InputError:
    remedy = "--text-column (`text_column=`)."
    if role == "labels":
        remedy = "--label-column (`label_column=`)."
        if sum(_are_indicators(table, index) for index in candidates) > 1:
            remedy += " If each class has a column of 0 and 1, give them all."
    elif sum(forms.are_numbers(table.sample.texts(index)) for index in candidates) > 1:
        remedy += (
            " If each row's numbers are one signal, pass --kind signal, or name them with "
            "--input-columns (`input_columns=`)."
        )
    found = abridged(table.names_of(candidates)) or "no column"
    return InputError(
        f"In {table.origin}, {found} could be the {role}. {table.listing} Choose with {remedy}"
    )
