"""The files of a run folder.

`model.keras` is the best classifier so far, `decoder.keras` its decoder if it has one, `run.json`
the record, and `checkpoint.npz` the last epoch's variables with a copy of the record. An epoch is
stored in the order checkpoint, models, record, each atomically, so the checkpoint alone says where
training stands. `specimens.npz` holds a few validation examples, once training has ended.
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
from keras_capsules.training.settings import OWN_MODEL
from keras_capsules.training.specimens import Specimens

FORMAT_VERSION = 2
Record = dict[str, Any]


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.model_file = path / "model.keras"
        self.record_file = path / "run.json"
        self.checkpoint_file = path / "checkpoint.npz"
        self.history_file = path / "history.csv"
        self.decoder_file = path / "decoder.keras"
        self.specimens_file = path / "specimens.npz"
        self.lock_file = path / ".lock"

    @property
    def files(self) -> tuple[Path, ...]:
        stored = self.model_file, self.decoder_file, self.checkpoint_file, self.specimens_file
        return *stored, self.history_file, self.record_file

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
            yield

    def clear(self) -> None:
        for file in self.files:
            file.unlink(missing_ok=True)

    def write_model(self, model: keras.Model, decoder: keras.Model | None) -> None:
        self.specimens_file.unlink(missing_ok=True)  # They were the last model's mistakes.
        if decoder is not None:
            with replacing(self.decoder_file) as partial:
                decoder.save(partial)
        with replacing(self.model_file) as partial:
            model.save(partial)

    def read_model(self) -> keras.Model:
        if not self.model_file.is_file():
            raise FileNotFoundError(f"{self.model_file} is missing. Restore it, or train again.")
        return _load_model(self.model_file)

    def read_decoder(self) -> keras.Model | None:
        return _load_model(self.decoder_file) if self.decoder_file.is_file() else None

    def write_specimens(self, specimens: Specimens) -> None:
        inputs = specimens.inputs
        if inputs.dtype == object:  # As JSON, since NumPy would pickle them.
            inputs = np.array(json.dumps(inputs.tolist()))
        with replacing(self.specimens_file) as partial:
            np.savez_compressed(
                partial, inputs=inputs, labels=specimens.labels, mistakes=specimens.mistakes
            )

    def read_specimens(self) -> Specimens | None:
        if not self.specimens_file.is_file():
            return None
        with _opened_arrays(self.specimens_file) as arrays:
            inputs = arrays["inputs"]
            if inputs.ndim == 0:
                inputs = np.array(json.loads(inputs.item()), object)
            return Specimens(inputs, arrays["labels"], int(arrays["mistakes"]))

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
        with _opened_arrays(self.checkpoint_file) as arrays:
            values = [arrays[f"arr_{index}"] for index in range(len(arrays) - 1)]
            text = arrays["record"].tobytes()
        return values, _parse_record(text, self.checkpoint_file)


def _load_model(file: Path) -> keras.Model:
    if not zipfile.is_zipfile(file):
        raise damaged(file, "it is not a whole zip file")
    try:
        return keras.saving.load_model(file, compile=False)
    except zipfile.BadZipFile as error:
        raise damaged(file, error) from None


@contextmanager
def _opened_arrays(file: Path) -> Iterator[Any]:
    try:
        with np.load(file) as arrays:
            yield arrays
    except (zipfile.BadZipFile, EOFError, KeyError, ValueError) as error:
        raise damaged(file, error) from None


def read_versioned(text: bytes, file: Path, newest: int) -> dict[str, Any]:
    try:
        content = json.loads(text)
        is_newer = content["format_version"] > newest
    except (ValueError, KeyError, TypeError) as error:
        raise damaged(file, repr(error)) from None
    if is_newer:
        raise InputError(
            f"{file} has format version {content['format_version']}, but this release reads up to "
            f"{newest}. Upgrade keras-capsules."
        )
    return content


def _parse_record(text: bytes, file: Path) -> Record:
    record = read_versioned(text, file, FORMAT_VERSION)
    if missing := {"kind", "class_names", "examples", "metrics", "settings"} - record.keys():
        raise damaged(file, f"it lacks {', '.join(sorted(missing))}")
    return _from_format_1(record) if record["format_version"] == 1 else record


def _from_format_1(record: Record) -> Record:
    precision = None if record["settings"].get("model") == OWN_MODEL else "float32"
    settings = {**record["settings"], "precision": precision, "sizes": {}}
    return {**record, "format_version": 2, "settings": settings, "trials": []}


def damaged(file: Path, cause: object) -> InputError:
    return InputError(f"{file} is damaged ({cause}). Restore it from a copy, or train again.")
