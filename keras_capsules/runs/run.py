"""A trained model with its record."""

import os
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_capsules.data.examples import Data, Examples
from keras_capsules.data.options import ReadOptions
from keras_capsules.data.sources import read
from keras_capsules.modalities import MODALITIES, modality_of
from keras_capsules.runs.assessment import assess, held_out
from keras_capsules.runs.decision import Decision
from keras_capsules.runs.folder import RunFolder
from keras_capsules.runs.record import Record
from keras_capsules.runs.stored import damaged


class Run:
    """A run folder, opened. `kc.train`, `kc.tune` and `kc.load_run` return one.

    Attributes:
        path: The folder.
        kind: What the model takes: `"image"`, `"signal"` or `"text"`.
        class_names: In the order of the scores.
        examples: The counts of `train`, `validation` and `test` examples.
        metrics: The best epoch's `validation_accuracy`, `test_accuracy` and more.
        reports: What `evaluate` gave for `validation` and `test` when training ended.
        rivals: For those splits, the `name` and the measures of an ordinary model that learnt from
            the same rows: a linear probe on a backbone's features, or else TF-IDF for texts.
        thresholds: For multi-label data, the score above which each class is present; or `None`.
        history: The loss and the metrics of each epoch.
        trials: The leaderboard of the search that chose this run, if one did.
    """

    def __init__(self, path: str | os.PathLike[str], *, _record: Record | None = None) -> None:
        self.path = Path(path).expanduser()
        self._folder = RunFolder(self.path)
        # A worker is given the chief's record, since it may not see the chief's folder.
        self._record = record = _record or self._folder.read_record()
        self.kind: str = record.kind
        self.class_names: list[str] = record.class_names
        self.examples: dict[str, int] = record.examples
        self.metrics: dict[str, Any] = record.metrics
        self.history: list[dict[str, float]] = record.history
        self.reports: dict[str, Any] = record.reports
        self.rivals: dict[str, Any] = record.rivals
        self.thresholds: list[float] | None = record.thresholds
        self.trials: list[Any] = record.trials
        self._modality = type(MODALITIES[self.kind])(record.reading)

    def __repr__(self) -> str:
        return f"<Run at {self.path}>"

    @property
    def _decision(self) -> Decision:
        """From the public attributes, so that a caller's own thresholds take effect."""
        return replace(
            self._record.decision, class_names=self.class_names, thresholds=self.thresholds
        )

    @cached_property
    def model(self) -> keras.Model:
        """The best epoch's classifier, not compiled."""
        model, file = self._folder.read_model(), self._folder.record_file
        if (kind := modality_of(model).kind) != self.kind:
            raise damaged(file, f"its `kind` is {self.kind!r}, but the model takes {kind}s")
        if (count := model.output_shape[-1]) != len(self.class_names):
            named = len(self.class_names)
            raise damaged(file, f"it has {named} `class_names`, but the model scores {count}")
        return model

    def predict(self, inputs: Any) -> dict[str, Any]:
        """Returns `scores`, `(n, classes)`, and `label`, the best class's name, as an export does.

        For multi-label data it adds `labels`: for each input, the list of the classes present.

        Args:
            inputs: Strings for a text model. For an image model, paths of files or pixels in
                0..255, which are resized, and converted between grey and RGB, to suit it.
                For a signal model, an array, or the path of an `.npy` or `.npz` file.
        """
        scores = self._modality.scores(self.model, self._modality.read_inputs(self.model, inputs))
        return self._decision.answer_in_python(scores)

    def evaluate(self, data: Any, **options: Any) -> dict[str, Any]:
        """Returns a report on the model. Classes are matched by name.

        It holds `examples`, `accuracy`, `balanced_accuracy`, `macro_f1`, `micro_f1`,
        `majority_baseline`, `by_class` and `confusion_matrix`, whose rows are the true classes.

        Args:
            data: `Examples`; or `Data`, of which the test split is used, or else the validation
                split; or a source, of which the test split is used, or else every example.
            **options: How to read a source, as in `kc.data.load`.
        """
        return dict(assess(self.model, self._decision, self._examples_in(data, options)).report)

    def _examples_in(self, data: Any, options: dict[str, Any]) -> Examples:
        if isinstance(data, Data | Examples):
            return self._modality.read_alike(held_out(data))
        if self._has_indices(data):
            options = {"class_names": self.class_names, **options}
        options = {"kind": self.kind, **options}
        splits = read(data, ReadOptions(**options, like=self._record.reading))
        return splits.test or splits.train

    def _has_indices(self, source: Any) -> bool:
        """Numeric labels are indices or columns, unless the classes are named by numbers."""
        if isinstance(source, tf.data.Dataset) and not hasattr(source, "class_names"):
            # A batch of indices looks like a row of columns, so each is taken as one number.
            first = np.ravel(tf.nest.flatten(next(iter(source), None))[-1])[:1]
        elif isinstance(source, tuple | list) and len(source) > 1:
            first = np.asarray(next(iter(source[1]), None))
        else:
            return False
        is_numeric = first.size > 0 and first.dtype.kind in "uif"
        return is_numeric and (first.size > 1 or not all(map(str.isdecimal, self.class_names)))


def load_run(path: str | os.PathLike[str]) -> Run:
    """Opens the folder that `kc.train` or `kc.tune` wrote."""
    return Run(path)
