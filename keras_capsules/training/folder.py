"""The files of a run folder.

`model.keras` is the best classifier so far, `run.json` the record, and `checkpoint.npz` the last
epoch's variables with a copy of the record. An epoch is stored in the order checkpoint, model,
record, each atomically, so the checkpoint alone says where training stands.
"""

import csv
import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
import keras
import numpy as np

from keras_capsules._errors import InputError
from keras_capsules._files import replacing

FORMAT_VERSION = 1
Record = dict[str, Any]


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.model_file = path / "model.keras"
        self.record_file = path / "run.json"
        self.checkpoint_file = path / "checkpoint.npz"
        self.history_file = path / "history.csv"

    @property
    def files(self) -> tuple[Path, ...]:
        return self.model_file, self.record_file, self.checkpoint_file, self.history_file

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other processes out. The system lifts the lock if this one is killed."""
        if self.path.is_file():
            raise FileExistsError(f"{self.path} is a file, but a run is a folder. Choose another.")
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.path / ".lock").acquire(blocking=False)
        except filelock.Timeout:
            raise FileExistsError(
                f"Another process is training in {self.path}. Wait, or choose another folder."
            ) from None
        with lock:
            yield

    def clear(self) -> None:
        for file in self.files:
            file.unlink(missing_ok=True)

    def write_model(self, model: keras.Model) -> None:
        with replacing(self.model_file) as partial:
            model.save(partial)

    def read_model(self) -> keras.Model:
        if not self.model_file.is_file():
            raise FileNotFoundError(f"{self.model_file} is missing. Restore it, or train again.")
        if not zipfile.is_zipfile(self.model_file):
            raise _damaged(self.model_file, "it is not a whole zip file")
        try:
            return keras.saving.load_model(self.model_file, compile=False)
        except zipfile.BadZipFile as error:
            raise _damaged(self.model_file, error) from None

    def write_record(self, record: Record) -> None:
        with replacing(self.record_file) as partial:
            partial.write_text(json.dumps(record, indent=2) + "\n", encoding="ascii")
        with replacing(self.history_file) as partial, partial.open("w", newline="") as file:
            writer = csv.DictWriter(file, list(record["history"][0]))
            writer.writeheader()
            writer.writerows(record["history"])

    def read_record(self) -> Record:
        if not self.record_file.is_file():
            raise FileNotFoundError(
                f"There is no run at {self.path}: it has no run.json. Give the folder that "
                "training wrote to (its --out)."
            )
        return _parse_record(self.record_file.read_bytes(), self.record_file)

    def write_checkpoint(self, variables: list[keras.Variable], record: Record) -> None:
        with replacing(self.checkpoint_file) as partial:
            values = [variable.numpy() for variable in variables]
            np.savez(partial, *values, record=np.frombuffer(json.dumps(record).encode(), np.uint8))

    def read_checkpoint(self) -> tuple[list[np.ndarray], Record]:
        if not self.checkpoint_file.is_file():
            raise FileNotFoundError(
                f"{self.checkpoint_file} is missing, so the run cannot be resumed. Restore it, or "
                "train into another folder."
            )
        try:
            with np.load(self.checkpoint_file) as arrays:
                values = [arrays[f"arr_{index}"] for index in range(len(arrays) - 1)]
                text = arrays["record"].tobytes()
        except (zipfile.BadZipFile, EOFError, KeyError, ValueError) as error:
            raise _damaged(self.checkpoint_file, error) from None
        return values, _parse_record(text, self.checkpoint_file)


def _parse_record(text: bytes, file: Path) -> Record:
    try:
        record = json.loads(text)
        is_newer = record["format_version"] > FORMAT_VERSION
    except (ValueError, KeyError, TypeError) as error:
        raise _damaged(file, repr(error)) from None
    if is_newer:
        raise InputError(
            f"{file} has format version {record['format_version']}, but this release reads up to "
            f"{FORMAT_VERSION}. Upgrade keras-capsules."
        )
    if missing := {"kind", "class_names", "examples", "metrics", "settings"} - record.keys():
        raise _damaged(file, f"it lacks {', '.join(sorted(missing))}")
    return record


def _damaged(file: Path, cause: object) -> InputError:
    return InputError(f"{file} is damaged ({cause}). Restore it from a copy, or train again.")
