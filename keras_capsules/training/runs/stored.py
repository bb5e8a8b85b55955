"""A run folder, opened. `Run` wraps one, and each task says what its runs answer."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, ClassVar

import keras

from keras_capsules._errors import InputError
from keras_capsules.training.runs.folder import RunFolder
from keras_capsules.training.runs.model_files import load_model
from keras_capsules.training.runs.record import Record


class StoredRun(ABC):
    record_type: ClassVar[type[Record]] = Record
    # What the task adds to the folder, as `RunFolder` takes it.
    files: ClassVar[tuple[str, ...]] = ()

    def __init__(self, folder: RunFolder, record: Record | None = None) -> None:
        self.folder, self.record = folder, record or folder.read_record(self.record_type)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Files are read when they are first needed, and by then may be those of another run."""
        yield
        if _identity(self.folder.read_record(Record)) != _identity(self.record):
            raise InputError(
                f"{self.folder.path} has changed since it was opened. Open it again with "
                "`kc.load_run`."
            )

    @cached_property
    def model(self) -> keras.Model:
        with self.reading():
            return load_model(self.folder.model_file)

    def write_results(self, staged: RunFolder) -> None:
        """Stores what the task's `finish` found."""
        staged.write_record(self.record)

    @abstractmethod
    def predict(self, inputs: Any) -> dict[str, Any]: ...

    @abstractmethod
    def evaluate(self, data: Any, options: dict[str, Any]) -> dict[str, Any]: ...


def _identity(record: Record) -> str:
    """It tells the stored model from any other. As text, a NaN in it equals itself."""
    return repr((record.data_fingerprint, record.history[: record.best_epoch]))
