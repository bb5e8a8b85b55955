"""What a classifier adds to a run's record and folder."""

from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import AfterValidator, FiniteFloat

from keras_capsules._errors import check_choice
from keras_capsules.classification.labelling import Labelling, OneLabel, SeveralLabels
from keras_capsules.classification.measures import MONITORS, BaselineScore, Report
from keras_capsules.classification.modalities import MODALITIES
from keras_capsules.classification.settings import ClassifierSettings
from keras_capsules.data.loaded import Rows
from keras_capsules.data.loading import StoredArguments
from keras_capsules.data.schema import Schema
from keras_capsules.training.runs.folder import RunFolder, opened_arrays
from keras_capsules.training.runs.record import Record
from keras_capsules.training.settings import Stored

# By the name of the task.
LABELLINGS: dict[str, Labelling] = {"classification": OneLabel(), "multi_label": SeveralLabels()}
CALIBRATION_FILE, DECODER_FILE = "calibration.npz", "decoder.keras"
_SEEN_FILE, _SPLIT_FILE, FEATURES_FOLDER = "seen.npz", "split.npz", "backbone-features/"
# With `refit`, the model that was trained without the validation data.
VALIDATED_FILE = "validated.keras"
# Up to format 5, a run stored some validation examples to show in reports.
EXAMPLES_FILE = "specimens.npz"
FILES = (
    *(_SEEN_FILE, _SPLIT_FILE, DECODER_FILE, EXAMPLES_FILE),
    *(CALIBRATION_FILE, VALIDATED_FILE, FEATURES_FOLDER),
)


@dataclass(kw_only=True)
class ClassifierRecord(Record):
    kind: Annotated[str, AfterValidator(lambda kind: check_choice("kind", kind, MODALITIES))]
    loading: StoredArguments
    settings: Stored[ClassifierSettings]
    class_names: list[str]
    # How the training data was read, and so how all other data is.
    reading: Schema
    duplicates: dict[str, int]
    thresholds: list[FiniteFloat] | None
    reports: dict[str, Report]
    rivals: dict[str, BaselineScore]

    @property
    def labelling(self) -> Labelling:
        return LABELLINGS[self.task]

    def contradiction(self) -> str | None:
        classes = len(self.class_names)
        if len(set(self.class_names)) < max(classes, 2):
            return "`class_names` must be two or more distinct names"
        if len(self.thresholds or ()) != len(self.labelling.neutral_thresholds(classes) or ()):
            return "`thresholds` does not suit `task` and `class_names`"
        if self.settings.batch_size < 1 or self.settings.monitor not in MONITORS:
            return "`settings` lacks a classifier's `batch_size` or `monitor`"
        return super().contradiction()


class Seen(NamedTuple):
    """The hashes of a run's training examples, and of those of the runs that it started from."""

    own: np.ndarray
    inherited: np.ndarray

    def write(self, folder: RunFolder) -> None:
        np.savez(folder.path / _SEEN_FILE, **self._asdict())

    @classmethod
    def read(cls, folder: RunFolder) -> "Seen | None":
        if not (file := folder.path / _SEEN_FILE).is_file():
            return None
        with opened_arrays(file) as arrays:
            return cls(arrays["own"], arrays["inherited"])

    @classmethod
    def inherited_in(cls, folder: RunFolder) -> np.ndarray:
        return seen.inherited if (seen := cls.read(folder)) else np.empty(0, "u8")


def write_rows(folder: RunFolder, rows: Rows) -> None:
    arrays: dict[str, Any] = {role: x.astype("uint32") for role, x in rows._asdict().items()}
    np.savez_compressed(folder.path / _SPLIT_FILE, **arrays)


def read_rows(folder: RunFolder) -> Rows | None:
    """`None` for a run up to format 6."""
    if not (file := folder.path / _SPLIT_FILE).is_file():
        return None
    with opened_arrays(file) as arrays:
        return Rows(*(arrays[role].astype(int) for role in Rows._fields))
