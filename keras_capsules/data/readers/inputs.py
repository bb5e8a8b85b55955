"""The inputs to answer, a block at a time, from a table, a folder, a file or memory."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from keras_capsules._errors import InputError
from keras_capsules.data.image_files import readable_suffixes
from keras_capsules.data.options import ReadOptions
from keras_capsules.data.readers import line_lists, strings, walking
from keras_capsules.data.readers.class_folders import TEXT_SUFFIXES, read_texts
from keras_capsules.data.readers.formats import TABLE_READERS
from keras_capsules.data.readers.grids import Grid
from keras_capsules.data.readers.npz import read_inputs
from keras_capsules.data.readers.tables.examples import cell_texts, holds_numbers
from keras_capsules.data.readers.tables.number_cells import read_numbers
from keras_capsules.data.readers.tables.table import Table, key
from keras_capsules.data.readers.tables.unlabelled import open_table
from keras_capsules.data.texts import Lines

_BLOCK = 4096
# Small, so that the progress bar moves.
_FILES_BLOCK = 256
_LINES_TO_JUDGE = 20


class Block(NamedTuple):
    """Some rows of a source.

    Attributes:
        cells: Each row's own cells, which are written out again.
        names: What to call each row's input.
        inputs: One for each of `asked`: a text, an array, an image's path, or why there is none.
        asked: The rows that have an input.
    """

    cells: Sequence[Sequence[Any]]
    names: Sequence[str]
    inputs: Any
    asked: Sequence[int]


class InputStream(NamedTuple):
    """`size` may be an estimate, and `schema` holds the columns' types in a Parquet file."""

    columns: list[str]
    blocks: Iterator[Block]
    size: int | None
    are_files: bool = False
    schema: Any = None


def open_inputs(
    source: Any, options: ReadOptions, as_batch: Callable[[np.ndarray], Any] = np.asarray
) -> InputStream:
    """`options.kind` is that of the model. What is not a path is the inputs themselves.

    `as_batch` settles whether a file's array of one or two axes is one input or several.
    """
    if not isinstance(source, str | os.PathLike):
        return _listed(source, options)
    path = Path(source).expanduser()
    suffix = path.suffix.lower()
    if path.is_dir():
        return _in_folder(path, options)
    if options.kind == "image" and suffix not in (*TABLE_READERS, ".npy", ".npz"):
        return _listed([source], options)
    if not path.is_file():
        raise FileNotFoundError(f"There is no file or folder {path}. Check the path.")
    if suffix in (".npy", ".npz") or (options.kind == "signal" and suffix not in TABLE_READERS):
        array = read_inputs(path)
        return _in_array(as_batch(array) if array.ndim <= 2 else array, os.fspath(source))
    if suffix in TABLE_READERS and (suffix != ".txt" or _is_table(path, options)):
        return _in_table(path, TABLE_READERS[suffix](path, options), options)
    lines = Lines(path, options.encoding)
    return _listed(lines.texts(), options)._replace(size=lines.count)


def _is_table(file: Path, options: ReadOptions) -> bool:
    """A `.txt` file is a text on each line, unless it is laid out as a table for training is."""
    if options.kind != "text" or options.text_column is not None or options.header is not None:
        return True
    lines = list(islice(filter(str.strip, Lines(file, options.encoding, True)), _LINES_TO_JUDGE))
    if not lines or line_lists.is_fasttext(lines[0].strip()):
        return bool(lines)
    trained = set(map(key, options.inherited("input_columns") or ()))
    if options.inherited("header") is False:
        return all("\t" in line for line in lines)
    cuts = (lines[0].replace('"', "").split(delimiter) for delimiter in "\t,;|")
    return any(len(cells) > 1 and trained & set(map(key, cells)) for cells in cuts)


def _blocks(items: Iterable[Any], size: int) -> Iterator[list[Any]]:
    rest = iter(items)
    while block := list(islice(rest, size)):
        yield block


def _named(names: list[str], inputs: Any) -> Block:
    return Block([[name] for name in names], names, inputs, range(len(names)))


def _listed(inputs: Iterable[Any], options: ReadOptions) -> InputStream:
    if options.kind == "signal" or getattr(inputs, "ndim", 1) > 1:
        return _in_array(np.asarray(inputs), "")
    are_files = options.kind == "image"
    blocks = (
        _named(list(map(str, block)), [Path(x).expanduser() for x in block] if are_files else block)
        for block in _blocks(inputs, _FILES_BLOCK if are_files else _BLOCK)
    )
    return InputStream(
        ["input"], blocks, len(inputs) if isinstance(inputs, Sized) else None, are_files
    )


def _in_array(inputs: np.ndarray, name: str) -> InputStream:
    blocks = (
        _named([f"{name}[{row}]" for row in rows], inputs[rows])
        for rows in _blocks(range(len(inputs)), _BLOCK)
    )
    return InputStream(["input"], blocks, len(inputs))


def _in_folder(folder: Path, options: ReadOptions) -> InputStream:
    if options.kind == "signal":
        raise InputError(f"{folder} is a folder. Give signals as a table, or an .npy or .npz file.")
    are_images = options.kind == "image"
    suffixes = readable_suffixes() if are_images else TEXT_SUFFIXES
    count = walking.count_files(folder, suffixes, str(options.kind))

    def block(files: list[Path]) -> Block:
        inputs = files if are_images else read_texts(files, options.encoding)
        paths = [[file.relative_to(folder).as_posix()] for file in files]
        return Block(paths, list(map(str, files)), inputs, range(len(files)))

    files = _blocks(walking.files_ending_in(folder, suffixes), _FILES_BLOCK)
    return InputStream(["path"], map(block, files), count, are_images)


def _in_table(file: Path, grid: Grid, options: ReadOptions) -> InputStream:
    names, columns, tables, first = open_table(file, grid, options)
    are_numbers = options.kind == "signal" or holds_numbers(first, columns, options)
    are_files = options.kind == "image" and not are_numbers
    find = are_files and strings.image_finder(first.texts(columns[0]), options, file)

    def block(table: Table) -> Block:
        cells = [_padded(row.written(grid.delimiter), len(names)) for row in table.rows]
        texts = table.texts(columns[0]) if are_numbers else cell_texts(table, columns[0])
        if are_numbers:
            asked = [i for i, row in enumerate(table.rows) if any(row.cells)]
            filled = Table(file, table.names, [table.rows[i] for i in asked], table.has_header)
            inputs: Any = read_numbers(filled, columns, options)[1] if asked else []
            return Block(cells, [f"{file}:{row.number}" for row in table.rows], inputs, asked)
        asked = [row for row, text in enumerate(texts) if text]
        inputs = [find(texts[row]) if find else texts[row] for row in asked]
        return Block(cells, texts, inputs, asked)

    return InputStream(names, map(block, tables), grid.size, are_files, grid.schema)


def _padded(cells: Sequence[Any], width: int) -> list[Any]:
    return [*cells[:width], *[""] * (width - len(cells))]
