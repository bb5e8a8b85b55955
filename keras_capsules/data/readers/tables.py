"""Examples from a table of texts or image paths, and their labels."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from keras_capsules._console import say
from keras_capsules._errors import InputError
from keras_capsules.data.examples import Examples, abridged
from keras_capsules.data.image_files import check_image_files
from keras_capsules.data.labels import Place, encode_label_lists, encode_labels
from keras_capsules.data.options import ReadOptions
from keras_capsules.data.readers.columns import (
    INDICATORS,
    Table,
    choose_columns,
    find_header,
    names_images,
)
from keras_capsules.data.readers.grids import MAX_FIELD_CHARACTERS, Cell, Grid, Row
from keras_capsules.data.texts import check_texts

_LIST_SEPARATORS = ",;|"


def read_table(file: Path, grid: Grid, options: ReadOptions) -> Examples:
    table, left_out = find_header(file, grid, options)
    source, targets = choose_columns(table, options)
    table = _mend_spills(table, source, grid.delimiter)
    label_names = [table.names[index] for index in targets]
    say(
        f"{file}: {len(table.rows):,} rows, with inputs in column {table.names[source]!r} and "
        f"labels in {abridged(label_names, 4)}."
        + ("" if table.has_header else " It has no header.")
        + (f" Left out {left_out} title or repeated header rows." if left_out else "")
    )
    numbers = np.array([row.number for row in table.rows])

    def place(row: int) -> str:
        return f"Row {numbers[row]} of {file}"

    separator = options.label_separator
    if separator is None:
        separator = options.like.get("label_separator")
    if len(targets) > 1:
        labels, names = encode_labels(_indicators(table, targets, place), label_names, place)
    else:
        labels, names = _read_labels(table.column(targets[0]), separator, options, place)
    kind, inputs = _read_inputs(table.column(source), file, options, place)
    reading = {
        "input_columns": [table.names[source]],
        "label_columns": label_names,
        "label_separator": separator,
    }
    groups = _read_groups(table, options, place)
    return Examples(kind, inputs, labels, names, groups, str(file), numbers, reading)


def _mend_spills(table: Table, source: int, delimiter: str | None) -> Table:
    """Cells beyond the named columns are the rest of a last text that was not quoted."""
    width = max(index for index, name in enumerate(table.names) if name) + 1
    spilt = {r.number for r in table.rows if any(str(cell).strip() for cell in r.cells[width:])}
    if not spilt or delimiter is None:
        return table
    if source != width - 1:
        raise InputError(
            f"Row {min(spilt)} of {table.file} has more than {width} cells. Put quotes round a "
            f"text that holds {delimiter!r}, or give the further column a name."
        )

    def mended(row: Row) -> Row:
        rest = list(map(str, row.cells[source:]))
        while not rest[-1].strip():
            rest.pop()
        return Row(row.number, [*row.cells[:source], delimiter.join(rest)])

    say(f"{table.file}: {len(spilt):,} texts ran on into further cells, and are joined again.")
    return replace(table, rows=[mended(r) if r.number in spilt else r for r in table.rows])


def _indicators(table: Table, columns: list[int], place: Place) -> np.ndarray:
    hot = np.empty((len(table.rows), len(columns)), "uint8")
    for position, column in enumerate(columns):
        for row, cell in enumerate(table.column(column)):
            if (value := INDICATORS.get(str(cell).strip().lower())) is None:
                raise InputError(
                    f"{place(row)} has {cell!r:.40} under {table.names[column]!r}. With several "
                    "label columns, each cell must be 0 or 1."
                )
            hot[row, position] = value
    return hot


def _read_labels(
    cells: list[Cell], separator: str | None, options: ReadOptions, place: Place
) -> tuple[np.ndarray, list[str]]:
    def pieces(cell: Cell) -> list[str]:
        if isinstance(cell, list):
            return cell
        if cell.strip().startswith("[") and cell.strip().endswith("]"):  # As pandas writes a list.
            return [p for part in cell.strip()[1:-1].split(separator) if (p := part.strip(" '\""))]
        return [piece for piece in cell.split(separator) if piece.strip()] if separator else [cell]

    names = None if options.class_names is None else list(options.class_names)
    if separator or any(isinstance(cell, list) for cell in cells):
        return encode_label_lists([pieces(cell) if cell else [] for cell in cells], names, place)
    texts = [str(cell).strip() for cell in cells]
    if separator is None:
        _refuse_lists(texts, place)
    # Digits are looked up in `class_names`, unless they are among them.
    is_index = names and all(t.isdecimal() for t in texts) and not set(texts) <= set(names)
    return encode_labels(list(map(int, texts)) if is_index else texts, names, place)


def _refuse_lists(labels: list[str], place: Place) -> None:
    """Taken literally, each combination of labels would be a class of its own."""
    distinct = dict.fromkeys(labels)
    for separator in _LIST_SEPARATORS:
        parts = {label: [p.strip(" []'\"") for p in label.split(separator)] for label in distinct}
        joined = [label for label in distinct if len(parts[label]) > 1]
        atoms = {part for pieces in parts.values() for part in pieces}
        alone = {pieces[0] for pieces in parts.values() if len(pieces) == 1}
        if joined and (len(atoms) <= len(distinct) or alone.intersection(parts[joined[0]])):
            raise InputError(
                f"{place(labels.index(joined[0]))} has the label {joined[0]!r:.60}, which looks "
                f"like a list. For several labels a row, pass --label-separator '{separator}'; if "
                "it is one class, --label-separator '' (`label_separator=`)."
            )


def _read_inputs(
    cells: list[Cell], file: Path, options: ReadOptions, place: Place
) -> tuple[str, Any]:
    texts = []
    for row, cell in enumerate(cells):
        if isinstance(cell, list) or len(cell) > MAX_FIELD_CHARACTERS:
            raise InputError(
                f"{place(row)} must have one text of at most {MAX_FIELD_CHARACTERS:,} characters "
                "as its input. Check the column."
            )
        texts.append(cell.strip().replace("\r\n", "\n"))
    if options.kind == "text" or not names_images(texts):
        if empty := [row for row, text in enumerate(texts) if not text]:
            warnings.warn(
                f"{len(empty):,} texts are empty, and are kept. The first: {place(empty[0])}.",
                stacklevel=2,
            )
        return "text", check_texts(texts)
    folder = file.parent if options.data_dir is None else Path(options.data_dir).expanduser()
    paths = [folder / text.replace("\\", "/") for text in texts]
    for row, path in enumerate(paths):
        if not path.is_file():
            raise FileNotFoundError(
                f"{place(row)} names {texts[row]!r}, but there is no file {path}. Paths start at "
                "the table's folder, or at --data-dir (`data_dir=`)."
            )
    return "image", check_image_files(paths)


def _read_groups(table: Table, options: ReadOptions, place: Place) -> np.ndarray | None:
    name = options.group_column
    if name is None or (options.like and not table.matches(name)):  # Only training needs them.
        return None
    groups = [str(cell).strip() for cell in table.column(table.index(name))]
    if "" in groups:
        raise InputError(f"{place(groups.index(''))} has no {name!r}. Fill it in.")
    return np.array(groups, object)
