"""The files of a run folder.

`model.keras` is the best model so far, `run.json` the record, and `checkpoint.npz` the state after
the last epoch, with a copy of the record. A task may add files of its own.

Files are written aside, and moved in only when all are on the disk. The checkpoint moves first and
the record last, so after a kill the checkpoint alone says where training stands.
"""

import json
import shutil
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import numpy as np

from keras_capsules._errors import InputError
from keras_capsules._files import move_in, naming_failure, staging
from keras_capsules.data.writers import write_records
from keras_capsules.training.runs.parsing import damaged
from keras_capsules.training.runs.record import R, Record, parse_record

RESUME_ADVICE = (
    "What was stored before is intact. Free some space or mend the cause, then go on with "
    "--resume (`resume=True`)."
)
_REPLACE_ADVICE = "What was stored before is intact. Free some space or mend the cause, and repeat."


class TrainingState(NamedTuple):
    """What resuming needs beside the record. A part that an earlier format lacks is absent."""

    # By name. Those of the model and its optimiser are `arr`.
    arrays: dict[str, list[np.ndarray]]
    notes: dict[str, Any]


class RunFolder:
    """`task_files` are listed by name, so that replacing a run touches no file of the user's.

    A name that ends in a slash is a cache: a folder of what a task computes from the data.
    """

    def __init__(self, path: Path, task_files: Sequence[str]) -> None:
        self.path, self.task_files = path, task_files
        self.checkpoint_file = path / "checkpoint.npz"
        self.model_file = path / "model.keras"
        self.history_file = path / "history.csv"
        self.record_file = path / "run.json"
        own = [path / name for name in task_files if not name.endswith("/")]
        self.weight_files = (self.checkpoint_file, *own, self.model_file)
        self.files = (*self.weight_files, self.history_file, self.record_file)
        self.lock_file = path / ".lock"
        # Where a replaced run waits: while its files leave, and once they all have.
        self._leaving, self._left = path / ".leaving", path / ".left"

    def at(self, path: Path) -> "RunFolder":
        return RunFolder(path, self.task_files)

    @property
    def can_resume(self) -> bool:
        """A checkpoint alone is what a kill left of a first epoch."""
        return self.model_file.exists() or self.record_file.exists()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other processes out. The system lifts the lock if this one is killed."""
        if self.path.is_file():
            raise FileExistsError(f"{self.path} is a file, but a run is a folder. Choose another.")
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.lock_file).acquire(blocking=False)
        except filelock.Timeout:
            raise FileExistsError(
                f"Another process is training in {self.path}. Wait, or choose another folder."
            ) from None
        with lock:
            self._settle()
            yield

    @contextmanager
    def updating(self) -> Iterator["RunFolder"]:
        """Yields an empty folder, whose files then take the places of their namesakes here."""
        with naming_failure(self.path, RESUME_ADVICE), staging(self.path) as staged:
            yield self.at(staged)
            move_in(staged, (file.name for file in self.files))

    @contextmanager
    def replacing(self) -> Iterator["RunFolder"]:
        """Yields an empty folder, whose run then replaces this one, wholly or not at all."""
        with naming_failure(self.path, _REPLACE_ADVICE), staging(self.path) as staged:
            yield self.at(staged)
            try:
                self._leaving.mkdir()
                for file in filter(Path.exists, reversed(self.files)):
                    with suppress(OSError):  # The new run may have no such file.
                        shutil.copymode(file, staged / file.name)
                    file.rename(self._leaving / file.name)
                self._leaving.rename(self._left)
                move_in(staged, (file.name for file in self.files))
            finally:
                self._settle()

    def _settle(self) -> None:
        """Ends a replacement: it stands if the new record has arrived, and is undone if not."""
        if self._left.exists():
            if self.record_file.exists():
                shutil.rmtree(self._left)
                return
            for file in self.files:
                file.unlink(missing_ok=True)
            self._left.rename(self._leaving)
        if self._leaving.exists():
            for file in self.files:
                with suppress(FileNotFoundError):
                    (self._leaving / file.name).rename(file)
            self._leaving.rmdir()

    def recover_if_idle(self) -> None:
        """Brings back a run that a killed process was replacing."""
        if self._leaving.exists() or self._left.exists():
            with suppress(OSError), self.locked():  # It may be in use, or read-only.
                pass

    def clear_caches(self) -> None:
        """They could give the data away, so they go when the run or its search ends."""
        for name in self.task_files:
            if name.endswith("/"):
                shutil.rmtree(self.path / name, ignore_errors=True)

    def copy_to(self, other: "RunFolder") -> None:
        for file in filter(Path.exists, self.files):
            shutil.copyfile(file, other.path / file.name)

    def write_record(self, record: Record) -> None:
        self.record_file.write_text(json.dumps(record.as_json(), indent=2) + "\n", "ascii")
        write_records(self.history_file, record.history)

    def read_record(self, record_type: type[R]) -> R:
        self.recover_if_idle()
        if not self.record_file.is_file():
            raise FileNotFoundError(
                f"There is no run at {self.path}: it has no run.json. Give the folder that "
                "training wrote to (its --out)."
            )
        return parse_record(self.record_file.read_bytes(), self.record_file, record_type)

    def write_checkpoint(self, state: TrainingState, record: Record) -> None:
        entries: dict[str, Any] = {
            f"{name}_{index}": array
            for name, arrays in state.arrays.items()
            for index, array in enumerate(arrays)
        }
        for name, content in {"record": record.as_json(), "notes": state.notes}.items():
            entries[name] = np.frombuffer(json.dumps(content).encode(), np.uint8)
        np.savez(self.checkpoint_file, **entries)

    def read_checkpoint(self) -> TrainingState:
        if not self.checkpoint_file.is_file():
            raise FileNotFoundError(
                f"{self.checkpoint_file} is missing, so the run cannot be resumed. Restore it, or "
                "train into another folder."
            )
        with opened_arrays(self.checkpoint_file) as entries:
            counts = Counter(name.rpartition("_")[0] for name in entries if "_" in name)
            arrays = {k: [entries[f"{k}_{index}"] for index in range(n)] for k, n in counts.items()}
            notes = json.loads(entries["notes"].tobytes()) if "notes" in entries else {}
        return TrainingState(arrays, notes)

    def record_to_resume(self, record_type: type[R]) -> R | None:
        """The checkpoint's, with the results that only run.json has, since they come later."""
        self.recover_if_idle()
        if not (self.can_resume and self.checkpoint_file.exists()):
            return self.read_record(record_type) if self.record_file.exists() else None
        with opened_arrays(self.checkpoint_file) as arrays:
            text = arrays["record"].tobytes()
        record = parse_record(text, self.checkpoint_file, record_type)
        with suppress(InputError, FileNotFoundError):
            if str((published := self.read_record(record_type)).history) == str(record.history):
                return replace(published, settings=record.settings, trials=record.trials)
        return record


@contextmanager
def opened_arrays(file: Path) -> Iterator[Any]:
    try:
        with np.load(file) as arrays:
            yield arrays
    except (zipfile.BadZipFile, EOFError, KeyError, ValueError) as error:
        raise damaged(file, error) from None
