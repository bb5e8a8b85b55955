"""Writing files so that a kill or a full disk loses nothing that was there."""

import os
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

# Version 0.1 took no lock, and named the folder after its process, which /proc lists while it runs.
_STAGED = re.compile(r"\.partial-([0-9a-f]{32}|\d+)")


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
def staging(folder: Path) -> Iterator[Path]:
    """Yields a new, empty folder inside `folder`, and removes it with whatever is left in it.

    It first removes those that killed processes left there.
    """
    for other in folder.glob(".partial-*"):
        if (name := _STAGED.fullmatch(other.name)) and not Path("/proc", name[1]).exists():
            with suppress(OSError), _owning(other):  # It may be in use, or another user's.
                pass
    with _owning(staged := folder / f".partial-{uuid.uuid4().hex}"):
        staged.mkdir(0o700)  # What it holds may be about to replace a private file.
        yield staged


@contextmanager
def _owning(staged: Path) -> Iterator[None]:
    """Locks a staging folder, then removes it. The system lifts the lock of a killed process."""
    lock_file = staged.with_name(f"{staged.name}.lock")
    lock = filelock.FileLock(lock_file)
    lock.acquire(blocking=False)
    try:
        yield
    finally:
        shutil.rmtree(staged, ignore_errors=True)
        lock.release()
        with suppress(OSError):
            lock_file.unlink()


def move_in(staged: Path, names: Iterable[str], overwrite: bool = True) -> None:
    """Moves those of `names` that were staged into the folder above, once all are on the disk.

    Each keeps the mode of the file that it replaces and, where that is allowed, its owner.
    """
    moves = [(staged / name, staged.parent / name) for name in names if (staged / name).exists()]
    for new, old in moves:
        with new.open("rb+") as opened:
            os.fsync(opened.fileno())
        with suppress(OSError):  # There may be no such file, or no modes on this disk.
            shutil.copymode(old, new)
            if hasattr(os, "chown"):
                os.chown(new, old.stat().st_uid, old.stat().st_gid)
    for new, old in moves:
        if overwrite:
            new.replace(old)
            continue
        try:
            old.hardlink_to(new)  # Unlike renaming, this fails if the name is taken.
        except OSError:
            old.touch(exist_ok=False)  # So does this, on a disk that has no hard links.
            new.replace(old)


def check_replaceable(file: Path, overwrite: bool) -> None:
    if file.is_dir():
        raise FileExistsError(f"{file} is a folder. Give a file to write.")
    if file.exists() and not overwrite:
        raise FileExistsError(
            f"{file} already exists. Choose another file, or pass --overwrite to replace it "
            "(`overwrite=True`)."
        ) from None


@contextmanager
def writing_whole(file: Path, overwrite: bool = True) -> Iterator[Path]:
    """Yields a path to write, which then takes the place of `file`."""
    check_replaceable(file, overwrite)
    target = file.resolve()
    try:
        with naming_failure(file, "Any earlier file is intact. Free some space or mend the cause."):
            target.parent.mkdir(parents=True, exist_ok=True)
            with staging(target.parent) as staged:
                yield staged / target.name
                move_in(staged, [target.name], overwrite)
    except FileExistsError:
        check_replaceable(file, overwrite)  # It may have appeared meanwhile.
        raise
