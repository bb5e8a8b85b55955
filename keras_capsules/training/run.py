"""A trained model with its record."""

import os
from functools import cached_property
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_capsules._errors import InputError
from keras_capsules.data.examples import Data, Examples, describe_splits, relabel
from keras_capsules.data.options import ReadOptions
from keras_capsules.data.sources import read
from keras_capsules.training import scoring
from keras_capsules.training.folder import Record, RunFolder
from keras_capsules.training.modalities import MODALITIES
from keras_capsules.training.specimens import pick_specimens


class Run:
    """A run folder, opened. `kc.train`, `kc.tune` and `kc.load_run` return one.

    Attributes:
        path: The folder.
        kind: What the model takes: `"image"`, `"signal"` or `"text"`.
        class_names: In the order of the scores.
        examples: The counts of `train`, `validation` and `test` examples.
        metrics: The best epoch's `validation_accuracy`, `test_accuracy` and more.
        reports: What `evaluate` gave for `validation` and `test` when training ended.
        thresholds: For multi-label data, the score above which each class is present; or `None`.
        history: The loss and the metrics of each epoch.
        trials: The leaderboard of the search that chose this run, if one did.
    """

    def __init__(self, path: str | os.PathLike[str], *, _record: Record | None = None) -> None:
        self.path = Path(path).expanduser()
        self._folder = RunFolder(self.path)
        # A worker is given the chief's record, since it may not see the chief's folder.
        self._record = _record or self._folder.read_record()
        self.kind: str = self._record["kind"]
        self.class_names: list[str] = self._record["class_names"]
        self.examples: dict[str, int] = self._record["examples"]
        self.metrics: dict[str, Any] = self._record["metrics"]
        self.history: list[dict[str, float]] = self._record["history"]
        self.reports: dict[str, dict[str, Any]] = self._record["reports"]
        self.thresholds: list[float] | None = self._record["thresholds"]
        self.trials: list[dict[str, Any]] = self._record["trials"]
        self._modality = MODALITIES[self.kind]

    def __repr__(self) -> str:
        return f"<Run at {self.path}>"

    @cached_property
    def model(self) -> keras.Model:
        """The best epoch's classifier, not compiled."""
        return self._folder.read_model()

    def predict(self, inputs: Any) -> dict[str, Any]:
        """Returns `scores`, `(n, classes)`, and `label`, the best class's name, as an export does.

        For multi-label data it adds `labels`: for each input, the list of the classes present.

        Args:
            inputs: Strings for a text model. For an image model, paths of files or pixels in
                0..255, which are resized, and converted between grey and RGB, to suit it.
                For a signal model, an array, or the path of an `.npy` or `.npz` file.
        """
        scores = self._modality.scores(self.model, self._modality.read_inputs(self.model, inputs))
        names = np.array(self.class_names, object)
        result: dict[str, Any] = {"scores": scores, "label": names[scores.argmax(axis=1)]}
        if self.thresholds is not None:
            present = scoring.decide(scores, self.thresholds)
            result["labels"] = [names[row == 1].tolist() for row in present]
        return result

    def evaluate(self, data: Any, **options: Any) -> dict[str, Any]:
        """Returns a report on the model. Classes are matched by name.

        It holds `examples`, `accuracy`, `balanced_accuracy`, `macro_f1`, `micro_f1`,
        `majority_baseline`, `by_class` and `confusion_matrix`, whose rows are the true classes.

        Args:
            data: `Examples`; or `Data`, of which the test split is used, or else the validation
                split; or a source, of which the test split is used, or else every example.
            **options: How to read a source, as in `kc.data.load`.
        """
        return self._assess(data, **options)[2]

    def _assess(self, data: Any, **options: Any) -> tuple[Examples, np.ndarray, dict[str, Any]]:
        """Returns (the examples that `evaluate` reads, their scores, its report)."""
        if isinstance(data, Data):
            examples = data.test or data.validation
        elif isinstance(data, Examples):
            examples = data
        else:
            if isinstance(data, tuple | list) and len(data) > 1 and self._are_indices(data[1]):
                options = {"class_names": self.class_names, **options}
            splits = read(
                data, ReadOptions(**{"kind": self.kind, **options}, like=self._record["reading"])
            )
            examples = splits.test or splits.train
        if examples.kind != self.kind:
            raise InputError(
                f"The run classifies {self.kind}s, but the data holds {examples.kind}s."
            )
        examples = relabel(examples, self.class_names, self.thresholds is not None, "evaluation")
        scores = self._modality.scores(self.model, examples.inputs)
        predicted = scoring.decide(scores, self.thresholds)
        return examples, scores, scoring.report(examples.labels, predicted, self.class_names)

    def _are_indices(self, labels: Any) -> bool:
        """Numeric labels are indices or columns, unless the classes are named by numbers."""
        first = np.asarray(next(iter(labels), None))
        is_numeric = first.size > 0 and first.dtype.kind in "uif"
        return is_numeric and (first.size > 1 or not all(map(str.isdecimal, self.class_names)))


def score_and_close(folder: RunFolder, record: Record, data: Data) -> None:
    """Scores the stored model, and completes `record` and the folder."""
    run = Run(folder.path, _record=record)
    examples, scores, report = run._assess(data.validation)
    folder.write_specimens(pick_specimens(examples, scores, run.thresholds))
    record.update(describe_splits(data), reports={"validation": report})
    record["metrics"] = {k: v for k, v in record["metrics"].items() if not k.startswith("test_")}
    if data.test is not None:
        report = record["reports"]["test"] = run.evaluate(data.test)
        record["metrics"] |= {f"test_{k}": report[k] for k in scoring.MONITORS if k in report}
    folder.write_record(record)


def load_run(path: str | os.PathLike[str]) -> Run:
    """Opens the folder that `kc.train` or `kc.tune` wrote."""
    return Run(path)
