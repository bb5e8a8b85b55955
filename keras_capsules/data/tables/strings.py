"""Strings to inputs: they are texts, or they name image files."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from keras_capsules._console import say
from keras_capsules._errors import InputError
from keras_capsules.data.examples import abridged
from keras_capsules.data.image_files import IMAGE_SUFFIXES, check_image_files, readable_suffixes
from keras_capsules.data.labels import Place
from keras_capsules.data.options import ReadOptions
from keras_capsules.data.pictures import PictureSource
from keras_capsules.data.split_names import split_in
from keras_capsules.data.tables.forms import are_image_names, usual_form
from keras_capsules.data.texts import check_texts
from keras_capsules.data.walking import visible_entries

_CELLS_TO_TRY = 20
_HERE = Path()


def read_strings(
    strings: Sequence[str], options: ReadOptions, file: Path | None, what: str, place: Place
) -> tuple[str, Any]:
    """Returns (the kind, the inputs). `file` lists the strings, and `what` names them."""
    if options.kind == "text":
        return "text", check_texts(strings)
    are_images, form = are_image_names(strings), usual_form(strings)
    if not (are_images or form or options.kind == "image"):
        return "text", check_texts(strings)
    names = [string.replace("\\", "/") for string in strings]
    finder = _Finder()
    start = _start(options, file)
    folder = finder.folder_of(names[0], start, file)
    if not are_images and not finder.files(folder, names[0]):
        if not form:
            return "text", check_texts(strings)
        raise InputError(
            f"{what} holds {form}, such as {strings[0]!r:.40}, and not texts. If they name images, "
            "give their folder with --data-dir (`data_dir=`). To read them as texts, pass "
            '--kind text (`kind="text"`).'
        )
    paths = []
    for row, string in enumerate(strings):
        if isinstance(found := finder.image(folder, string, place(row)), Exception):
            raise found
        paths.append(found)
    if folder != start:
        say(f"The images of {file or 'the list'} are read from {folder}.")
    return "image", check_image_files(paths)


def image_finder(
    first: Sequence[Any], options: ReadOptions, file: Path | None
) -> Callable[[Any, str], PictureSource | Exception]:
    """From a cell and its place to its image, or to why there is none. `first` are some cells."""
    finder, start = _Finder(), _start(options, file)
    names = (
        cell.replace("\\", "/") for cell in first[:_CELLS_TO_TRY] if cell and isinstance(cell, str)
    )
    folders = ((finder.folder_of(name, start, file), name) for name in names)
    folder = next((folder for folder, name in folders if finder.files(folder, name)), start)
    return lambda cell, place: finder.image(folder, cell, place) if isinstance(cell, str) else cell


def first_to_name_an_image(
    names: Sequence[str], options: ReadOptions, file: Path | None
) -> int | None:
    """The position of the first of a table's cells that is the path or the id of an image."""
    finder, start = _Finder(), _start(options, file)
    for position, written in enumerate(names):
        name = written.replace("\\", "/")
        if name and finder.files(finder.folder_of(name, start, file), name):
            return position
    return None


def _start(options: ReadOptions, file: Path | None) -> Path:
    return options.folder or (file.parent if file else _HERE)


class _Finder:
    """Finds images by path or by id, listing each folder once."""

    def __init__(self) -> None:
        self._images_by_stem = cache(_images_by_stem)

    def files(self, folder: Path, name: str) -> list[Path]:
        path = folder / name
        if os.path.isfile(path):  # noqa: PTH113 - Path.is_file raises on a long text.
            return [path] if _may_be_image(path) else []
        return self._images_by_stem(path.parent).get(path.name, [])

    def image(self, folder: Path, written: str, place: str) -> Path | Exception:
        found = self.files(folder, written.replace("\\", "/"))
        if not found:
            return FileNotFoundError(
                f"{place} names {written!r:.200}, but there is no such image in "
                f"{folder.absolute()}. Paths start there, or at --data-dir (`data_dir=`)."
            )
        if len(found) > 1:
            return InputError(f"{place} may name {found[0]} or {found[1]}. Add the suffix.")
        return found[0]

    def folder_of(self, name: str, start: Path, file: Path | None) -> Path:
        """`start`, or else the one folder in it that has the image."""
        # The working folder could hold anything, so only that of a table or --data-dir is searched.
        if self.files(start, name) or not start.is_dir() or (file is None and start is _HERE):
            return start
        found = [entry for entry in visible_entries(start) if self.files(entry, name)]
        # `train.csv` and `test.csv` may use the same ids, for `train/` and `test/`.
        if file and (split := split_in(file.stem)):
            found = [f for f in found if (split_in(f.name) or split)[0] == split[0]]
        if len(found) > 1:
            raise InputError(
                f"The image {name!r} is in each of {abridged([f.name for f in found])} in {start}. "
                "Choose the folder with --data-dir (`data_dir=`)."
            )
        return found[0] if found else start


def _may_be_image(path: Path) -> bool:
    return not path.suffix or path.suffix.lower() in readable_suffixes()


def _images_by_stem(folder: Path) -> dict[str, list[Path]]:
    images = defaultdict(list)
    with suppress(OSError, ValueError):  # The name is no path, or leads to no folder.
        for entry in sorted(folder.iterdir()):
            if entry.suffix.lower() in IMAGE_SUFFIXES:
                images[entry.stem].append(entry)
    return images
