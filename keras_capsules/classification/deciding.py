"""What every stored run that has classes shares: its calibration, and its answers to outputs."""

from abc import abstractmethod
from functools import cached_property
from typing import Any

import keras
import numpy as np

from keras_capsules._errors import InputError, check_number
from keras_capsules.classification.calibration import Calibration
from keras_capsules.classification.decision import Decision
from keras_capsules.classification.measures import Report
from keras_capsules.classification.modalities.base import Modality
from keras_capsules.classification.outputs import Outputs, with_capsules
from keras_capsules.classification.record import CALIBRATION_FILE
from keras_capsules.models.parts import classifier_of
from keras_capsules.training.runs.folder import RunFolder, opened_arrays
from keras_capsules.training.runs.record import Record
from keras_capsules.training.runs.stored import StoredRun

NOT_CALIBRATED = (
    "The run is not calibrated. Give labelled examples that it was not trained on to "
    "`keras-capsules calibrate` (`run.calibrate`)."
)


class DecidingRun(StoredRun):
    """Its record has `class_names`, `labelling` and `thresholds`."""

    record: Any
    # `None` where the inputs are whatever the user's model takes.
    modality: Modality | None = None
    # Of the test data, if this process has just trained the run. They are not stored.
    test_scores: np.ndarray | None = None
    _decision: Decision | None = None

    @cached_property
    def calibration(self) -> Calibration | None:
        """`None` also if a later epoch has replaced the model that was calibrated."""
        with self.reading():
            if not (file := self.folder.path / CALIBRATION_FILE).is_file():
                return None
            with opened_arrays(file) as arrays:
                found = Calibration.from_arrays(arrays)
        return found if found.epoch == self.record.best_epoch else None

    @property
    def decision(self) -> Decision:
        """The same one until the run changes, since each traces its own answer."""
        record = self.record
        now = Decision(record.class_names, record.labelling, record.thresholds, self.calibration)
        self._decision = self._decision if self._decision and now == self._decision else now
        return self._decision

    @cached_property
    def _with_capsules(self) -> keras.Model:
        return with_capsules(classifier_of(self.model))

    def write_results(self, staged: RunFolder) -> None:
        super().write_results(staged)
        if self.calibration:
            np.savez(staged.path / CALIBRATION_FILE, **self.calibration.as_arrays())  # type: ignore[arg-type]

    def predict(self, inputs: Any, min_confidence: float | None = None) -> dict[str, Any]:
        self.check_min_confidence(min_confidence)
        return self.decision.answer_in_python(self.outputs_to_answer(inputs), min_confidence)

    def check_min_confidence(self, min_confidence: float | None) -> None:
        if min_confidence is not None:
            check_number("min_confidence", min_confidence, 0, 1)
            if not self.calibration:
                raise InputError(f"`min_confidence` needs a confidence. {NOT_CALIBRATED}")

    def calibrate(self, data: Any, options: dict[str, Any]) -> dict[str, Any]:
        with self.folder.locked():
            if self.folder.read_record(Record).history != self.record.history:
                raise InputError(
                    f"{self.folder.path} has changed since it was opened. Load it again."
                )
            found = self.fit_calibration(data, options)
            for report in self.record.reports.values():  # These would now be untrue.
                for name in ("calibration_error", "reliability", "coverage"):
                    report.pop(name, None)
            with self.folder.updating() as staged:
                self.write_results(staged)
        return dict(found)

    @abstractmethod
    def outputs_to_answer(self, inputs: Any) -> Outputs:
        """Of what a user passed to `predict`."""

    @abstractmethod
    def fit_calibration(self, data: Any, options: dict[str, Any]) -> Report:
        """Replaces `calibration`, and returns the report on the examples that it used."""
