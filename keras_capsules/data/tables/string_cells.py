"""Strings and bytes to inputs: they are texts, they name files, or they are image files."""

import io
import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import pyarrow as pa
from PIL import Image

from keras_capsules._console import say
from keras_capsules._errors import InputError
from keras_capsules.data.examples import abridged
from keras_capsules.data.images.files import IMAGE_SUFFIXES, check_image_files, readable_suffixes
from keras_capsules.data.images.pictures import HeldPicture
from keras_capsules.data.labels import Place
from keras_capsules.data.options import ReadOptions
from keras_capsules.data.signals import RECORDING_SUFFIXES, RecordingFiles
from keras_capsules.data.split_names import split_in
from keras_capsules.data.tables.forms import are_names, usual_form
from keras_capsules.data.tables.table import Table
from keras_capsules.data.texts import check_texts
from keras_capsules.data.walking import visible_entries

_CELLS_TO_TRY = 20


def read_strings(
    strings: Sequence[str], options: ReadOptions, file: Path | None, what: str, place: Place
) -> tuple[str, Any]:
    """Returns (the kind, the inputs). `file` lists the strings, and `what` names them."""
    if options.kind != "text" and are_names(strings, RECORDING_SUFFIXES):
        return "signal", RecordingFiles(find_recordings(strings, options, file, place))
    are_images, form = are_names(strings, IMAGE_SUFFIXES), usual_form(strings)
    if options.kind != "text" and (are_images or form or options.kind == "image"):
        finder = FileFinder(strings[:1], options, file)
        if are_images or finder.has_found:
            if finder.folder != finder.start:
                say(f"The images of {file or 'the list'} are read from {finder.folder}.")
            return "image", check_image_files(finder.find_all(strings, place))
        if form:
            raise InputError(
                f"{what} holds {form}, such as {strings[0]!r:.40}, and not texts. If they name "
                "images, give their folder with --data-dir (`data_dir=`). The name of a recording "
                f"must end in one of {' '.join(RECORDING_SUFFIXES)}. To read them as texts, "
                'pass --kind text (`kind="text"`).'
            )
    return "text", check_texts(strings)


def find_recordings(
    names: Sequence[str], options: ReadOptions, file: Path | None, place: Place
) -> list[Path]:
    return FileFinder(names, options, file, "recording").find_all(names, place)


def has_recordings(names: Sequence[str], options: ReadOptions, file: Path | None) -> bool:
    """A name that is in every row says only where the table came from."""
    is_varied = len(set(names)) > 1 or len(names) == 1
    return is_varied and FileFinder(names, options, file, "recording").has_found


def holds_pictures(table: Table, column: int) -> bool:
    """Bytes may be a text too, so those must start as an image does."""
    cells = table.cells.column(column)
    if pa.types.is_struct(cells.type):
        return {field.name for field in cells.type} == {"bytes", "path"}
    if cells.type in (pa.binary(), pa.large_binary()):
        for cell in cells[:_CELLS_TO_TRY].to_pylist():
            with suppress(OSError, Image.DecompressionBombError), Image.open(io.BytesIO(cell)):
                return True
    return False


def pictures_in(table: Table, column: int) -> list[HeldPicture | str]:
    """A cell without bytes gives its path, which is empty if it has none."""
    found: list[HeldPicture | str] = []
    for row, cell in enumerate(table.cells.column(column).to_pylist()):
        content, path = (cell["bytes"], cell["path"]) if isinstance(cell, dict) else (cell, None)
        found.append(HeldPicture(table.place(row), content) if content else path or "")
    return found


class FileFinder:
    """Finds files by path, or images by id, in the folder that has one of the `first` cells'."""

    def __init__(
        self, first: Sequence[Any], options: ReadOptions, file: Path | None, what: str = "image"
    ) -> None:
        self._images_by_stem, self._file, self.what = cache(_images_by_stem), file, what
        self._suffixes = readable_suffixes() if what == "image" else RECORDING_SUFFIXES
        self.start = options.folder or (file.parent if file else Path())
        # The working folder could hold anything, so only that of a table or --data-dir is searched.
        self._may_search = bool(file or options.folder) and self.start.is_dir()
        written = (cell for cell in first[:_CELLS_TO_TRY] if cell and isinstance(cell, str))
        found = next(filter(None, map(self._folder_of, written)), None)
        self.folder, self.has_found = found or self.start, found is not None

    def find(self, cell: Any, place: str) -> Any:
        """The cell's file, or the error that says why there is none."""
        found = self._files(self.folder, cell) if isinstance(cell, str) else [cell]
        if not found:
            return FileNotFoundError(
                f"{place} names {cell!r:.200}, but there is no such {self.what} in "
                f"{self.folder.absolute()}. Paths start there, or at --data-dir (`data_dir=`)."
            )
        if len(found) > 1:
            return InputError(f"{place} may name {found[0]} or {found[1]}. Add the suffix.")
        return found[0]

    def find_all(self, cells: Sequence[Any], place: Place) -> list[Any]:
        found = [self.find(cell, place(row)) for row, cell in enumerate(cells)]
        if error := next((x for x in found if isinstance(x, Exception)), None):
            raise error
        return found

    def _files(self, folder: Path, name: str) -> list[Path]:
        path = folder / name.replace("\\", "/")
        if os.path.isfile(path):  # noqa: PTH113 - Path.is_file raises on a long text.
            return [path] if not path.suffix or path.suffix.lower() in self._suffixes else []
        return self._images_by_stem(path.parent).get(path.name, [])

    def _folder_of(self, name: str) -> Path | None:
        """`start`, or else the one folder in it that has the file."""
        if self._files(self.start, name):
            return self.start
        inner = visible_entries(self.start) if self._may_search else []
        found = [entry for entry in inner if self._files(entry, name)]
        # `train.csv` and `test.csv` may use the same ids, for `train/` and `test/`.
        if self._file and (split := split_in(self._file.stem)):
            found = [f for f in found if (split_in(f.name) or split)[0] == split[0]]
        if len(found) > 1:
            raise InputError(
                f"The {self.what} {name!r} is in each of {abridged([f.name for f in found])} in "
                f"{self.start}. Choose the folder with --data-dir (`data_dir=`)."
            )
        return found[0] if found else None


def _images_by_stem(folder: Path) -> dict[str, list[Path]]:
    images = defaultdict(list)
    with suppress(OSError, ValueError):  # The name is no path, or leads to no folder.
        for entry in sorted(folder.iterdir()):
            if entry.suffix.lower() in IMAGE_SUFFIXES:
                images[entry.stem].append(entry)
    return images
