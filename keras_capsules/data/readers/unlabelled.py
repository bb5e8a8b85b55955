"""The inputs to answer, a block at a time, from a table, a folder, a file or memory."""

import io
import os
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from PIL import Image

from keras_capsules._console import silenced
from keras_capsules._errors import InputError
from keras_capsules.data import walking
from keras_capsules.data.cells import column_of
from keras_capsules.data.frames import BLOCK_ROWS, is_frame, is_list
from keras_capsules.data.images.files import readable_suffixes
from keras_capsules.data.images.pictures import as_picture
from keras_capsules.data.options import ReadOptions
from keras_capsules.data.readers import line_lists
from keras_capsules.data.readers.array_files import Arrays, inputs_in
from keras_capsules.data.readers.class_folders import TEXT_SUFFIXES, read_texts
from keras_capsules.data.readers.delimited import DELIMITERS
from keras_capsules.data.readers.formats import FORMATS, open_file
from keras_capsules.data.readers.memory import plain_inputs
from keras_capsules.data.readers.recordings import RecordingReader
from keras_capsules.data.readers.records import in_blocks
from keras_capsules.data.signals import ARRAY_SUFFIXES, TABLE_SUFFIXES, are_ragged
from keras_capsules.data.tables.columns import input_columns
from keras_capsules.data.tables.examples import is_matrix
from keras_capsules.data.tables.input_cells import (
    as_listing,
    holds_numbers,
    read_inputs,
    strings_in,
)
from keras_capsules.data.tables.names import key
from keras_capsules.data.tables.series import with_series_joined
from keras_capsules.data.tables.string_cells import FileFinder, find_recordings
from keras_capsules.data.tables.table import Table, TableStream, stream_of
from keras_capsules.data.texts import TextFile

# Small, so that the progress bar moves.
_FILES_BLOCK, _RECORDINGS_BLOCK = 256, 32
_OF_RECORDINGS = ("signal", "array")
_LINES_TO_JUDGE = 20


class Block(NamedTuple):
    """Some rows of a source.

    Attributes:
        cells: Gives the rows' own cells as an Arrow table, to be written out again.
        names: What to call each row's input.
        inputs: One for each of `asked`: a text, an array, a picture, or why there is none.
        asked: The rows that have an input.
    """

    cells: Callable[[], Any]
    names: Sequence[str]
    inputs: Any
    asked: Sequence[int]


class InputStream(NamedTuple):
    """It has one block or more. `size` may be an estimate."""

    blocks: Iterator[Block]
    size: int | None
    are_files: bool = False


def open_inputs(
    source: Any, options: ReadOptions, as_batch: Callable[[np.ndarray], Any] = np.asarray
) -> InputStream:
    """`options.kind` is that of the model. What is no path, table or stream is the inputs.

    `as_batch` settles whether a file's array is one input or several.
    """
    if is_frame(source):
        return _in_table(stream_of(source), options)
    if isinstance(source, io.BufferedIOBase):
        return _listed(TextFile(source.read(), options).texts(), options)
    if options.trained.recordings and are_paths(source):
        return _in_recordings(source, options, str)
    if not isinstance(source, str | os.PathLike):
        return _listed([source] if isinstance(source, Image.Image) else source, options)
    path = Path(source).expanduser()
    suffix = path.suffix.lower()
    if path.is_dir():
        return _in_folder(path, options)
    if options.kind == "image" and suffix not in FORMATS:
        return _listed([source], options)
    if not path.is_file():
        raise FileNotFoundError(f"There is no file or folder {path}. Check the path.")
    if options.kind == "text" and not _is_table(path, options):
        text = TextFile(path, options)
        return _listed(text.texts(), options)._replace(size=text.count_lines())
    if options.trained.recordings and _is_one_recording(path, options):
        return _in_recordings([path], options, str)
    if not isinstance(found := open_file(path, options), Arrays):
        return _in_table(found, options)
    array = inputs_in(found)
    may_be_one = array.ndim <= 2 or options.kind == "array"
    return _in_array(as_batch(array) if may_be_one else array, os.fspath(source))


def whole_inputs(source: Any, options: ReadOptions) -> Any:
    """The inputs of a data frame, or of a file of a known format, with one for every row."""
    if options.trained.recordings:
        return _every_input(open_inputs(source, options))
    if not is_frame(source):
        if not (path := Path(source).expanduser()).is_file():
            raise FileNotFoundError(f"There is no file {path}. Check the path.")
        if isinstance(stream := open_file(path, options), Arrays):
            return inputs_in(stream)
        table = with_series_joined(stream, options).whole()
    else:
        table = with_series_joined(stream_of(source), options).whole(with_blank_rows=True)
        if options.kind != "text" and is_matrix(table, options):
            return np.column_stack([table.cells.column(i).to_numpy() for i in table.named])
    table = table.with_overflow(columns := input_columns(table, options))
    if options.kind != "text" and not len(table):
        raise InputError(f"There are no rows in {table.origin}. Check the source.")
    if holds_numbers(table, columns, options):
        return read_inputs(table, columns, options)[1]
    cells = strings_in(table, columns, options)
    if options.kind == "image":
        return FileFinder(cells, options, table.file).find_all(cells, table.place)
    return cells


def _every_input(stream: InputStream) -> list[Any]:
    found: list[Any] = []
    for block in stream.blocks:
        if missing := sorted(set(range(len(block.names))) - set(block.asked)):
            row = len(found) + missing[0] + 1
            raise InputError(f"Row {row} of the table names no recording. Fill it in or remove it.")
        found += list(block.inputs)
    return found


def are_paths(inputs: Any) -> bool:
    """Whether it is a list or a column of them."""
    is_filled = (is_list(inputs) or getattr(inputs, "ndim", 0) == 1) and len(inputs) > 0
    return is_filled and all(isinstance(x, str | os.PathLike) for x in inputs)


def _is_one_recording(file: Path, options: ReadOptions) -> bool:
    """Otherwise it lists recordings, or its one array holds several."""
    axes = options.trained.recordings.axes if options.trained.recordings else 0
    with suppress(InputError), silenced():
        if not isinstance(found := open_file(file, options), Arrays):
            return not as_listing(next(found.blocks), options)
        return bool(found.names[1:]) or inputs_in(found).ndim <= axes
    return True


def _in_recordings(files: Any, options: ReadOptions, cell: Callable[[Any], str]) -> InputStream:
    reader = RecordingReader(options)

    def block(some: list[Any]) -> Block:
        return _named(list(map(str, some)), reader.to_answer(some), "path", list(map(cell, some)))

    return InputStream(map(block, in_blocks(files, _RECORDINGS_BLOCK)), len(files))


def _is_table(file: Path, options: ReadOptions) -> bool:
    """A `.txt` file is a text on each line, unless it is laid out as a table for training is."""
    if file.suffix.lower() != ".txt":
        return file.suffix.lower() in FORMATS
    if any(x is not None for x in (options.text_column, options.header, options.delimiter)):
        return True
    lines = list(islice(filter(str.strip, TextFile(file, options, True)), _LINES_TO_JUDGE))
    if not lines or line_lists.is_fasttext(lines[0].strip()):
        return bool(lines)
    if not options.trained.header:
        return all("\t" in line for line in lines)
    trained = set(map(key, options.trained.input_columns))
    cuts = (lines[0].replace('"', "").split(delimiter) for delimiter in DELIMITERS)
    return any(len(cells) > 1 and trained & set(map(key, cells)) for cells in cuts)


def _named(names: list[str], inputs: Any, column: str = "input", cells: Any = None) -> Block:
    written = [x.encode(errors="backslashreplace").decode() for x in cells or names]
    table = pa.table({column: column_of(written, pa.string())})
    return Block(lambda: table, names, inputs, range(len(names)))


def _listed(inputs: Iterable[Any], options: ReadOptions) -> InputStream:
    inputs, _ = plain_inputs(inputs, options)
    if options.kind == "signal" or getattr(inputs, "ndim", 1) > 1:
        return _in_array(list(inputs) if are_ragged(inputs) else np.asarray(inputs), "")
    size = len(inputs) if isinstance(inputs, Sized) else None
    if options.kind == "image" and size and all(isinstance(x, np.ndarray) for x in inputs):
        return _in_array(list(inputs), "")
    if options.kind != "image":
        blocks = (_named(list(map(str, block)), block) for block in in_blocks(inputs, BLOCK_ROWS))
        return InputStream(blocks, size)

    def block(given: list[tuple[int, Any]]) -> Block:
        pictures = [as_picture(x, row) for row, x in given]
        pairs = zip(given, pictures, strict=True)
        return _named(
            [str(y if isinstance(x, Image.Image) else x) for (_, x), y in pairs], pictures
        )

    return InputStream(map(block, in_blocks(enumerate(inputs), _FILES_BLOCK)), size, True)


def _in_array(inputs: Any, name: str) -> InputStream:
    def block(start: int) -> Block:
        part = inputs[start : start + BLOCK_ROWS]
        return _named([f"{name}[{start + row}]" for row in range(len(part))], part)

    return InputStream(map(block, range(0, max(1, len(inputs)), BLOCK_ROWS)), len(inputs))


def _in_folder(folder: Path, options: ReadOptions) -> InputStream:
    if options.kind in _OF_RECORDINGS:
        # Notes and tables of labels often lie beside the recordings, so one type is read.
        layout = options.trained.recordings
        types = [layout.suffixes if layout else (), ARRAY_SUFFIXES, TABLE_SUFFIXES]
        own = next((x for x in types if any(walking.files_ending_in(folder, x))), ARRAY_SUFFIXES)
        walking.count_files(folder, own, "recording")
        listed = list(walking.files_ending_in(folder, own))
        return _in_recordings(listed, options, lambda file: file.relative_to(folder).as_posix())
    are_images = options.kind == "image"
    suffixes = readable_suffixes() if are_images else TEXT_SUFFIXES
    count = walking.count_files(folder, suffixes, str(options.kind))

    def block(files: list[Path]) -> Block:
        inputs = files if are_images else read_texts(files, options)[0]
        paths = [file.relative_to(folder).as_posix() for file in files]
        return _named(list(map(str, files)), inputs, "path", paths)

    files = in_blocks(walking.files_ending_in(folder, suffixes), _FILES_BLOCK)
    return InputStream(map(block, files), count, are_images)


def _in_table(stream: TableStream, options: ReadOptions) -> InputStream:
    stream = with_series_joined(stream, options)
    first = next(stream.blocks)
    filled = first.where(~first.are_blank())
    tables: Iterator[Table] = chain([first], stream.blocks)
    if options.kind in _OF_RECORDINGS and (listing := as_listing(filled, options)):
        return _in_listing(stream._replace(blocks=tables), listing, RecordingReader(options, True))
    if options.trained.recordings:
        inputs = RecordingReader(options)("The table", stream._replace(blocks=tables))
        return _in_array(inputs[None], "")
    columns = input_columns(filled, options)
    are_numbers = holds_numbers(filled, columns, options)
    are_files = options.kind == "image" and not are_numbers
    find = are_files and FileFinder(strings_in(filled, columns, options), options, first.file).find

    def block(table: Table) -> Block:
        table = table.with_overflow(columns)
        names = [f"{table.origin}:{row}" for row in table.rows]
        if are_numbers:
            asked = np.flatnonzero(is_filled := ~table.are_blank()).tolist()
            inputs: Any = asked and read_inputs(table.where(is_filled), columns, options)[1]
        else:
            cells = strings_in(table, columns, options)
            asked = [row for row, cell in enumerate(cells) if cell]
            inputs = [find(cells[row], table.place(row)) if find else cells[row] for row in asked]
            names = [x if isinstance(x, str) else y for x, y in zip(cells, names, strict=True)]
        return Block(lambda: stream.to_copy(table), names, inputs, asked)

    tables = _without_blank_end(tables) if first.file else tables
    return InputStream(map(block, tables), stream.size, are_files)


def _in_listing(stream: TableStream, options: ReadOptions, reader: RecordingReader) -> InputStream:
    table = stream.whole(with_blank_rows=True)
    table = next(_without_blank_end(iter([table]))) if table.file else table
    table = table.with_overflow(columns := input_columns(table, options))
    cells = np.array(strings_in(table, columns, options), object)
    files, named = cells.copy(), table.where(cells != "")
    files[cells != ""] = find_recordings(list(cells[cells != ""]), options, table.file, named.place)

    def block(start: int) -> Block:
        rows = slice(start, start + _RECORDINGS_BLOCK)
        asked = np.flatnonzero(cells[rows] != "").tolist()
        inputs = reader.to_answer(list(files[rows][asked]))
        return Block(lambda: table.cells[rows], list(cells[rows]), inputs, asked)

    return InputStream(map(block, range(0, len(table), _RECORDINGS_BLOCK)), len(table))


def _without_blank_end(tables: Iterator[Table]) -> Iterator[Table]:
    """Blank rows count only between others, or the answers would no longer line up."""
    waiting: list[Table] = []
    for number, table in enumerate(tables):
        filled = np.flatnonzero(~table.are_blank())
        is_kept = np.arange(len(table)) <= filled.max(initial=-1)
        if len(filled) or not number:
            yield from waiting
            yield table.where(is_kept)
            waiting = []
        if not is_kept.all():
            waiting.append(table.where(~is_kept))
