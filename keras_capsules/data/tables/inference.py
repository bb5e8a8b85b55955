"""Finding a table's inputs and labels by their names, or else by their content."""

import re
from collections import Counter
from itertools import takewhile

import numpy as np

from keras_capsules._errors import InputError
from keras_capsules.data.examples import abridged
from keras_capsules.data.labels import INDICATORS, Unlabelled
from keras_capsules.data.options import ReadOptions
from keras_capsules.data.tables import forms
from keras_capsules.data.tables.number_cells import PIXEL_NAME
from keras_capsules.data.tables.picture_cells import holds_pictures
from keras_capsules.data.tables.strings import first_to_name_an_image
from keras_capsules.data.tables.table import INPUT_NAMES, LABEL_NAMES, Table

ID_NAME = re.compile(r"(?i:(.*[\W_])?(id|idx|index))|.*[a-z](Id|ID)")


def find_inputs(table: Table, free: list[int], options: ReadOptions) -> list[int]:
    """One of the `free` columns, or else those of numbers, among which the label may be."""
    pictures = [i for i in free if options.kind in (None, "image") and holds_pictures(table, i)]
    if len(pictures) > 1:
        raise _undecided(table, "the inputs", "--text-column", pictures)
    if not pictures and (numbers := _measurements(table, free, options.kind)):
        return _image_column(table, free, numbers, options) or numbers
    others = sorted({*free} - {*table.called(LABEL_NAMES, free)})
    found = pictures or table.called(INPUT_NAMES, free)
    if not found:
        likely = [i for i in others if looks_like_input(table, i)]
        varied = [i for i in likely if not forms.are_labels(table.texts(i))]
        unique = [i for i in others if not forms.are_labels(table.texts(i))]
        found = varied or likely or (unique if len(unique) == 1 else others)
    if len(found) != 1:
        raise _undecided(table, "the inputs", "--text-column", found)
    return found


def find_labels(table: Table, free: list[int], inputs: list[int], are_steps: bool) -> list[int]:
    """With `are_steps`, the label may be one of the `inputs`."""
    if not are_steps:
        return _labels_among(table, sorted({*free} - {*inputs}), may_be_several=True)
    are_alike = table.has_header and len({_stem(table.names[i]) for i in inputs}) == 1
    inner = inputs if are_alike and len(free) > len(inputs) else inputs[1:-1]
    beside = sorted({*free} - {*inner} | {*table.called(LABEL_NAMES, free)})
    [label] = _labels_among(table, beside, may_be_several=False)
    if label not in inputs or table.called(LABEL_NAMES, [label]):
        return [label]

    def is_rival(column: int) -> bool:
        cells = table.texts(column)
        if len(set(cells)) == 1 or not all(map(forms.is_whole, set(cells))):
            return False
        steps = inputs[:: len(inputs) // 20 | 1]
        whole = sum(all(map(forms.is_whole, table.sample.texts(i))) for i in steps)
        return forms.are_labels(cells) or 2 * whole < len(steps)

    # It is the first or the last number. Its neighbour, or the other end, may be a label too.
    inwards = inputs if label == inputs[0] else inputs[::-1]
    if rivals := {*takewhile(is_rival, inwards[1:]), *filter(is_rival, inwards[-1:])}:
        raise _undecided(table, "the labels", "--label-column", sorted({label, *rivals}))
    return [label]


def _labels_among(table: Table, free: list[int], may_be_several: bool) -> list[int]:
    found = table.called(LABEL_NAMES, free)
    found = found or [i for i in free if forms.are_labels(table.texts(i))]
    found = found or [i for i in free if not _is_id(table, i)]
    if not found:
        raise no_labels(table)
    if found[1:] and not (may_be_several and all(_are_indicators(table.texts(i)) for i in found)):
        raise _undecided(table, "the labels", "--label-column", found)
    return found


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


def _measurements(table: Table, free: list[int], kind: str | None) -> list[int]:
    """The columns of numbers, if those and not one column of texts or images are the inputs."""
    if kind == "text":
        return []
    sample = table.sample
    numbers = [i for i in free if forms.are_numbers(sample.texts(i)) and not _is_id(table, i)]
    if len(numbers) < (2 if kind == "signal" else forms.FEWEST_STEPS):
        return []
    # Few signals, or none, may be long enough to reach the next columns.
    later = takewhile(lambda i: _is_padding(table, i), (i for i in free if i > numbers[-1]))
    numbers = [*numbers, *later]
    others = sorted(set(free) - {*numbers, *table.called(LABEL_NAMES, free)})
    varied = [i for i in others if not forms.are_labels(table.texts(i))]
    if any(forms.are_series(sample.texts(i)) for i in varied):
        return []
    has_input = table.called(INPUT_NAMES, others) or any(looks_like_input(table, i) for i in varied)
    are_classes = others and all(_are_indicators(sample.texts(i)) for i in numbers)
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


def _is_padding(table: Table, column: int) -> bool:
    cells = table.texts(column)
    is_sparse = 2 * sum(cell in forms.BLANKS for cell in cells) > len(cells)
    is_next = not table.has_header or _stem(table.names[column]) == _stem(table.names[column - 1])
    return is_next and is_sparse and any(x in forms.BLANKS[1:] or forms.is_number(x) for x in cells)


def _image_column(
    table: Table, free: list[int], numbers: list[int], options: ReadOptions
) -> list[int]:
    """The column that names images, if there is one. The numbers then only describe them."""
    if options.kind == "signal":
        return []
    # With --data-dir some column must, and ids that are numbers usually come first.
    others = {*free} - {*numbers[bool(options.folder) :]} | {*table.called(INPUT_NAMES, free)}
    others -= {*table.called(LABEL_NAMES, free)}
    varied = [i for i in sorted(others) if not forms.are_labels(table.texts(i))]
    found = first_to_name_an_image([table.texts(i)[0] for i in varied], options, table.file)
    if found is not None:
        return [varied[found]]
    paths = [i for i in sorted(others) if forms.are_image_names(table.sample.texts(i))]
    if paths and not PIXEL_NAME.search(table.names[numbers[0]]):
        return paths[:1]
    if options.folder:
        raise InputError(
            f"{table.place(0)} names no image in {options.folder}. Check --data-dir (`data_dir=`), "
            "or leave it out if the table's numbers are the inputs."
        )
    return []


def _stem(name: str) -> str:
    return re.sub(r"\d+", "0", name)


def _is_id(table: Table, column: int) -> bool:
    """By its name, or because it counts the rows."""
    if ID_NAME.fullmatch(table.names[column]):
        return True
    cells = table.sample.texts(column)
    if len(table) < 4 or cells[0] not in ("0", "1") or cells[1] == cells[0]:
        return False
    counts = np.searchsorted(table.rows, table.sample.rows) + int(cells[0])
    return cells == list(map(str, counts))


def _are_indicators(cells: list[str]) -> bool:
    return all(cell.lower() in INDICATORS for cell in set(cells))


def looks_like_input(table: Table, column: int) -> bool:
    cells = table.sample.texts(column)
    return forms.are_wordy(cells) or forms.are_image_names(cells) or forms.are_series(cells)


def _undecided(table: Table, role: str, flag: str, candidates: list[int]) -> InputError:
    found = abridged([table.names[i] for i in candidates]) if candidates else "no column"
    argument = flag.removeprefix("--").replace("-", "_")
    samples, hint = [table.sample.texts(i) for i in candidates], ""
    if argument == "label_column":
        if sum(map(_are_indicators, samples)) > 1:
            hint = " If each class has a column of 0 and 1, give them all."
    elif sum(map(forms.are_numbers, samples)) > 1:
        hint = ' If each row\'s numbers are one signal, pass --kind signal (`kind="signal"`).'
    return InputError(
        f"In {table.origin}, {found} could be {role}. {table.listing} Choose with {flag} "
        f"(`{argument}=`).{hint}"
    )
