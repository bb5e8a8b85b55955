"""What a classifier adds to a run's record and folder."""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import AfterValidator, FiniteFloat

from keras_capsules._errors import check_choice
from keras_capsules.classification.labelling import Labelling, OneLabel, SeveralLabels
from keras_capsules.classification.measures import MONITORS, Report, RivalScore
from keras_capsules.classification.modalities import MODALITIES
from keras_capsules.data.schema import Schema
from keras_capsules.training.runs.folder import RunFolder, opened_arrays
from keras_capsules.training.runs.record import Record

# By the name of the task.
LABELLINGS: dict[str, Labelling] = {"classification": OneLabel(), "multi_label": SeveralLabels()}
CALIBRATION_FILE, DECODER_FILE, _SEEN_FILE = "calibration.npz", "decoder.keras", "seen.npz"
# With `refit`, the model that was trained without the validation data.
VALIDATED_FILE = "validated.keras"
# Up to format 5, a run stored some validation examples to show in reports.
EXAMPLES_FILE = "specimens.npz"


@dataclass(kw_only=True)
class ClassifierRecord(Record):
    kind: Annotated[str, AfterValidator(lambda kind: check_choice("kind", kind, MODALITIES))]
    class_names: list[str]
    # How the training data was read, and so how all other data is.
    reading: Schema
    duplicates: dict[str, int]
    thresholds: list[FiniteFloat] | None
    reports: dict[str, Report]
    rivals: dict[str, RivalScore]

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
