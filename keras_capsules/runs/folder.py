"""The files of a run folder.

`model.keras` is the best classifier so far, `decoder.keras` its decoder if it has one, `run.json`
the record, and `checkpoint.npz` the last epoch's variables with a copy of the record.
`seen.npz` marks the inputs that were trained on. Once training has ended, `specimens.npz` holds a
few validation examples, and `calibration.npz` what `confidence` and `unfamiliar` need.

Files are written aside, and moved in only when all are on the disk. The checkpoint moves first and
the record last, so after a kill the checkpoint alone says where training stands.
"""

import csv
import json
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import keras
import numpy as np

from keras_capsules._errors import InputError
from keras_capsules._files import move_in, naming_failure, staging
from keras_capsules.runs.calibration import Calibration
from keras_capsules.runs.model_files import load_model
from keras_capsules.runs.record import Record, parse_record
from keras_capsules.runs.specimens import Specimens
from keras_capsules.runs.stored import damaged

RESUME_ADVICE = (
    "What was stored before is intact. Free some space or mend the cause, then go on with "
    "--resume (`resume=True`)."
)
_REPLACE_ADVICE = "What was stored before is intact. Free some space or mend the cause, and repeat."


class Seen(NamedTuple):
    """The marks of a run's training inputs, and of those of the runs that it started from."""

    own: np.ndarray
    inherited: np.ndarray


class Results(NamedTuple):
    """What is stored when training ends."""

    record: Record
    specimens: Specimens | None
    calibration: Calibration | None


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoint_file = path / "checkpoint.npz"
        self.decoder_file = path / "decoder.keras"
        self.model_file = path / "model.keras"
        self.specimens_file = path / "specimens.npz"
        self.calibration_file = path / "calibration.npz"
        self.seen_file = path / "seen.npz"
        self.history_file = path / "history.csv"
        self.record_file = path / "run.json"
        self.features_folder = path / "backbone-features"
        self.lock_file = path / ".lock"
        # Where a replaced run waits: while its files leave, and once they all have.
        self._leaving, self._left = path / ".leaving", path / ".left"

    @property
    def weight_files(self) -> tuple[Path, ...]:
        trained = self.checkpoint_file, self.seen_file, self.decoder_file, self.model_file
        return *trained, self.specimens_file, self.calibration_file

    @property
    def files(self) -> tuple[Path, ...]:
        return *self.weight_files, self.history_file, self.record_file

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
            yield (new := RunFolder(staged))
            has_new_model = new.model_file.exists()
            move_in(staged, (file.name for file in self.files))
            if has_new_model:
                self.specimens_file.unlink(missing_ok=True)  # They were the last model's mistakes.

    @contextmanager
    def replacing(self) -> Iterator["RunFolder"]:
        """Yields an empty folder, whose run then replaces this one, wholly or not at all."""
        with naming_failure(self.path, _REPLACE_ADVICE), staging(self.path) as staged:
            yield RunFolder(staged)
            try:
                self._leaving.mkdir()
                for file in filter(Path.exists, reversed(self.files)):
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

    def write_model(self, classifier: keras.Model, decoder: keras.Model | None) -> None:
        classifier.save(self.model_file)
        if decoder is not None:
            decoder.save(self.decoder_file)

    def read_model(self) -> keras.Model:
        if not self.model_file.is_file():
            raise FileNotFoundError(f"{self.model_file} is missing. Restore it, or train again.")
        return load_model(self.model_file)

    def read_decoder(self) -> keras.Model | None:
        return load_model(self.decoder_file) if self.decoder_file.is_file() else None

    def write_results(self, results: Results) -> None:
        record, specimens, calibration = results
        self.write_record(record)
        if calibration is not None:
            np.savez(self.calibration_file, **calibration.as_arrays())  # type: ignore[arg-type]
        if specimens is None:
            return
        inputs = specimens.inputs
        if inputs.dtype == object:  # As JSON, since NumPy would pickle them.
            inputs = np.array(json.dumps(inputs.tolist()))
        np.savez_compressed(
            self.specimens_file, inputs=inputs, labels=specimens.labels, mistakes=specimens.mistakes
        )

    def read_specimens(self) -> Specimens | None:
        if not self.specimens_file.is_file():
            return None
        with _opened_arrays(self.specimens_file) as arrays:
            inputs = arrays["inputs"]
            if inputs.ndim == 0:
                inputs = np.array(json.loads(inputs.item()), object)
            return Specimens(inputs, arrays["labels"], int(arrays["mistakes"]))

    def read_calibration(self, record: Record) -> Calibration | None:
        """`None` also if a later epoch has replaced the model that was calibrated."""
        if not self.calibration_file.is_file():
            return None
        with _opened_arrays(self.calibration_file) as arrays:
            calibration = Calibration.from_arrays(arrays)
        return calibration if calibration.epoch == record.best_epoch else None

    def write_seen(self, seen: Seen) -> None:
        np.savez(self.seen_file, **seen._asdict())

    def read_seen(self) -> Seen | None:
        if not self.seen_file.is_file():
            return None
        with _opened_arrays(self.seen_file) as arrays:
            return Seen(arrays["own"], arrays["inherited"])

    def write_record(self, record: Record) -> None:
        self.record_file.write_text(json.dumps(record.as_json(), indent=2) + "\n", "ascii")
        with self.history_file.open("w", newline="") as file:
            writer = csv.DictWriter(file, list(record.history[0]))
            writer.writeheader()
            writer.writerows(record.history)

    def read_record(self) -> Record:
        self.recover_if_idle()
        if not self.record_file.is_file():
            raise FileNotFoundError(
                f"There is no run at {self.path}: it has no run.json. Give the folder that "
                "training wrote to (its --out)."
            )
        return parse_record(self.record_file.read_bytes(), self.record_file)

    def write_checkpoint(self, variables: list[keras.Variable], record: Record) -> None:
        values = [variable.numpy() for variable in variables]
        text = np.frombuffer(json.dumps(record.as_json()).encode(), np.uint8)
        np.savez(self.checkpoint_file, *values, record=text)

    def read_checkpoint(self) -> tuple[list[np.ndarray], Record]:
        if not self.checkpoint_file.is_file():
            raise FileNotFoundError(
                f"{self.checkpoint_file} is missing, so the run cannot be resumed. Restore it, or "
                "train into another folder."
            )
        with _opened_arrays(self.checkpoint_file) as arrays:
            values = [arrays[f"arr_{index}"] for index in range(len(arrays) - 1)]
        record = self.read_checkpoint_record()
        # The reports are made after the last checkpoint, so only run.json has them.
        with suppress(InputError, FileNotFoundError):
            if (published := self.read_record()).history == record.history:
                record.reports, record.metrics = published.reports, published.metrics
                record.rivals = published.rivals
                record.examples, record.duplicates = published.examples, published.duplicates
        return values, record

    def read_checkpoint_record(self) -> Record:
        with _opened_arrays(self.checkpoint_file) as arrays:
            text = arrays["record"].tobytes()
        return parse_record(text, self.checkpoint_file)


@contextmanager
def _opened_arrays(file: Path) -> Iterator[Any]:
    try:
        with np.load(file) as arrays:
            yield arrays
    except (zipfile.BadZipFile, EOFError, KeyError, ValueError) as error:
        raise damaged(file, error) from None
