"""Writing files so that a kill or a full disk loses nothing that was there."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def naming_failure(target: Path, advice: str) -> Iterator[None]:
    """Reports a failed write by the path that the user knows, not by a temporary one."""
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        message = f"Could not write {target} ({cause}). {advice}"
        raise (OSError(error.errno, message) if error.errno else OSError(message)) from None


@contextmanager
def staging(folder: Path, name: str = ".partial") -> Iterator[Path]:
    """Yields an empty folder inside `folder`, and removes it with whatever is left in it."""
    staged = folder / name
    shutil.rmtree(staged, ignore_errors=True)  # A killed process may have left one.
    staged.mkdir()
    try:
        yield staged
    finally:
        shutil.rmtree(staged, ignore_errors=True)


def move_in(staged: Path, names: Iterable[str]) -> None:
    """Moves those of `names` that were staged into the folder above, once all are on the disk."""
    files = [staged / name for name in names if (staged / name).exists()]
    for file in files:
        with file.open("rb+") as opened:
            os.fsync(opened.fileno())
    for file in files:
        file.replace(staged.parent / file.name)


@contextmanager
def writing_whole(file: Path) -> Iterator[Path]:
    """Yields a path to write, which then takes the place of `file`."""
    file = file.resolve()
    with naming_failure(file, "Any earlier file is intact. Free some space or mend the cause."):
        file.parent.mkdir(parents=True, exist_ok=True)
        with staging(file.parent, f".partial-{os.getpid()}") as staged:
            yield staged / file.name
            move_in(staged, [file.name])
