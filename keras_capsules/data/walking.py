"""Finding the files below a folder, for training and for prediction."""

import os
import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

from keras_capsules._console import say
from keras_capsules._errors import InputError
from keras_capsules.data.examples import abridged
from keras_capsules.data.images.files import readable_suffixes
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
    return [folder / name for name in sorted(_names_in(folder), key=natural_order)]


def _names_in(folder: Path) -> Iterator[str]:
    with os.scandir(folder) as found:
        yield from (entry.name for entry in found if not _LEFT_BY_PROGRAMS.fullmatch(entry.name))


def visible_entries(folder: Path) -> list[Path]:
    return [entry for entry in entries(folder) if not entry.name.startswith(".")]


def subfolders(folder: Path) -> list[Path]:
    return [entry for entry in visible_entries(folder) if entry.is_dir()] if folder.is_dir() else []


def walk(folder: Path, order: Callable[[str], Any] | None = None) -> Iterator[tuple[Path, bool]]:
    """Each path, and whether it is a file to read: not hidden, nor a link to a folder seen before.

    Only the open folders' names are in memory.
    """
    real = folder.resolve()
    seen = {real, *real.parents, folder.parent.resolve()}

    def below(here: Path, depth: int) -> Iterator[tuple[Path, bool]]:
        if depth > MAX_DEPTH:
            raise InputError(f"{folder} nests beyond the limit of {MAX_DEPTH} levels. Flatten it.")
        for entry in map(here.joinpath, sorted(_names_in(here), key=order)):
            is_folder, is_hidden = entry.is_dir(), entry.name.startswith(".")
            if is_folder and not is_hidden and entry.resolve() not in seen:
                seen.add(entry.resolve())
                yield from below(entry, depth + 1)
            else:
                yield entry, not (is_folder or is_hidden)

    return below(folder, 0)


def files_ending_in(folder: Path, suffixes: Collection[str]) -> Iterator[Path]:
    """At any depth, sorted by path."""
    return (p for p, is_read in walk(folder) if is_read and p.suffix.lower() in suffixes)


def count_files(folder: Path, suffixes: Collection[str], kind: str) -> int:
    """How many `files_ending_in` finds. Says what it leaves out, and refuses a folder of none."""
    count, skipped = 0, []
    for path, is_read in walk(folder):
        if is_read and path.suffix.lower() in suffixes:
            count += 1
        else:
            skipped.append(os.path.relpath(path, folder))
    if not count:
        raise InputError(f"There are no {kind} files in {folder}. Check the path.")
    if skipped:
        say(f"{folder}: {abridged(skipped, 5)} is hidden or no {kind}, and is not read.")
    return count


def find_images(folder: str | os.PathLike[str]) -> list[Path]:
    """Returns the image files at any depth below a folder, sorted by path.

    Hidden files, and files that are not images, are left out and named in a note.

    Examples:
        >>> import os
        >>> os.makedirs("photos/cats")
        >>> keras.utils.save_img("photos/cats/tom.png", np.zeros((8, 8, 3)))
        >>> [os.path.basename(file) for file in kc.data.find_images("photos")]
        ['tom.png']
    """
    folder = Path(folder).expanduser()
    if not folder.is_dir():
        raise FileNotFoundError(f"There is no folder {folder}. Check the path.")
    count_files(folder, readable_suffixes(), "image")
    return list(files_ending_in(folder, readable_suffixes()))
