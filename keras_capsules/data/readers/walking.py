"""Finding the files below a folder, for training and for prediction."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from keras_capsules._console import say
from keras_capsules._errors import InputError
from keras_capsules.data.examples import abridged
from keras_capsules.data.image_files import readable_suffixes
from keras_capsules.data.labels import natural_order

MAX_DEPTH = 50
_LEFT_BY_PROGRAMS = re.compile(
    r"\._.*|~\$.*|\.~lock.*|__MACOSX|@eaDir|Thumbs\.db|desktop\.ini|Icon\r|\.DS_Store|\.directory"
    r"|\.git.*|\.svn|\.hg|\.dvc|\.ipynb_checkpoints|\.cache|\.idea|\.vscode|\.venv|\.keep"
    r"|\.Trash.*|\.Spotlight.*|\.fseventsd|\.thumbnails",
    re.I | re.S,
)


def entries(folder: Path) -> list[Path]:
    """In natural order, without what operating systems and editors leave behind."""
    names = [e.name for e in folder.iterdir() if not _LEFT_BY_PROGRAMS.fullmatch(e.name)]
    return [folder / name for name in sorted(names, key=natural_order)]


def is_hidden(path: Path) -> bool:
    return path.name.startswith(".")


def visible_entries(folder: Path) -> list[Path]:
    return [entry for entry in entries(folder) if not is_hidden(entry)]


def files_below(folder: Path) -> tuple[list[Path], list[Path]]:
    """Returns (the files, what was passed over as hidden or as a link to a folder seen before)."""
    files: list[Path] = []
    passed: list[Path] = []
    real = folder.resolve()
    seen = {real, *real.parents, folder.parent.resolve()}

    def walk(here: Path, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise InputError(
                f"{folder} has folders nested deeper than the limit of {MAX_DEPTH}. Flatten them."
            )
        for entry in entries(here):
            is_folder = entry.is_dir()
            if is_hidden(entry) or (is_folder and entry.resolve() in seen):
                passed.append(entry)
            elif is_folder:
                seen.add(entry.resolve())
                walk(entry, depth + 1)
            else:
                files.append(entry)

    walk(folder, 0)
    return files, passed


def relative_names(paths: Iterable[Path], folder: Path, most: int = 5) -> str:
    return abridged([os.path.relpath(path, folder) for path in sorted(paths)], most)


def find_images(folder: str | os.PathLike[str]) -> list[Path]:
    """Returns the image files at any depth below a folder, sorted by path.

    Hidden files, and files that are not images, are left out and named in a note.
    """
    folder = Path(folder).expanduser()
    if not folder.is_dir():
        raise FileNotFoundError(f"There is no folder {folder}. Check the path.")
    files, passed = files_below(folder)
    images = sorted(file for file in files if file.suffix.lower() in readable_suffixes())
    if not images:
        raise InputError(f"There are no image files in {folder}. Check the path.")
    if skipped := {*files, *passed}.difference(images):
        say(f"{folder}: {relative_names(skipped, folder)} is hidden or no image, and is not read.")
    return images
