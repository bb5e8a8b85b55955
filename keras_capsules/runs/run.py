"""A trained model with its record."""

import os
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TextIO

import keras
import numpy as np
import tensorflow as tf

from keras_capsules._console import say
from keras_capsules._errors import InputError, check_number
from keras_capsules.data.examples import Data, Examples, Splits
from keras_capsules.data.options import ReadOptions
from keras_capsules.data.readers.inputs import open_inputs
from keras_capsules.data.sources import read
from keras_capsules.modalities import MODALITIES, modality_of
from keras_capsules.runs.answering import Answering, checked_out
from keras_capsules.runs.assessment import assess, held_out, matched
from keras_capsules.runs.calibrating import calibrate_later, uncalibrated
from keras_capsules.runs.calibration import Calibration
from keras_capsules.runs.decision import Decision
from keras_capsules.runs.folder import Results, RunFolder
from keras_capsules.runs.provenance import learnt_marks
from keras_capsules.runs.record import Record
from keras_capsules.runs.stored import damaged
from keras_capsules.runs.traits import Traits, with_traits

_ANSWERING_OPTIONS = ("text_column", "header", "encoding", "data_dir")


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
        self._described: tuple[keras.Model, keras.Model] | None = None

    def __repr__(self) -> str:
        return f"<Run at {self.path}>"

    @property
    def _decision(self) -> Decision:
        """From the public attributes, so that a caller's own thresholds take effect."""
        stored = replace(self._record.decision, calibration=self._calibration)
        return Decision(self.class_names, self.thresholds).with_calibration_of(stored)

    @cached_property
    def _calibration(self) -> Calibration | None:
        return self._folder.read_calibration(self._record)

    @property
    def calibrated(self) -> bool:
        """Whether its answers hold `confidence` and `unfamiliar`."""
        return self._decision.calibration is not None

    def _traits(self, inputs: Any) -> Traits:
        if self._described is None or self._described[0] is not self.model:
            self._described = self.model, with_traits(self.model)
        return self._modality.scores(self._described[1], inputs)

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

    def predict(self, inputs: Any, *, min_confidence: float | None = None) -> dict[str, Any]:
        """Returns `scores`, `(n, classes)`, and `label`, the best class's name, as an export does.

        A calibrated run adds `confidence`, the probability that the label is right, and
        `unfamiliar`, the share of validation inputs that looked more like the training data.

        For multi-label data it adds `labels`: for each input, the list of the classes present.
        `confidence` is then `(n, classes)`, the probability that each class is present.

        Args:
            inputs: Strings for a text model. For an image model, paths of files or pixels in
                0..255, which are resized, and converted between grey and RGB, to suit it.
                For a signal model, an array, or the path of an `.npy` or `.npz` file.
            min_confidence: An input that is less sure than this gets `""` as its label. With
                several labels, it gets none unless the decision on every class is this sure.
                A further field, `doubtful`, is true for those inputs.
        """
        self._check_threshold(min_confidence)
        traits = self._traits(self._modality.read_inputs(self.model, inputs))
        return self._decision.answer_in_python(traits, min_confidence)

    def predict_rows(
        self, source: Any, *, min_confidence: float | None = None, **options: Any
    ) -> Iterator[dict[str, Any]]:
        """Yields a record for each row of a source, which is read a little at a time.

        A record holds `input`, `score`, and the row's part of what `predict` returns, with the
        scores by class name. A row without an input has only `input` and an empty `label`, and an
        image that cannot be read adds `error` to those.

        Args:
            source: The path of a table, a folder, a file of lines or an array; or any iterable of
                texts or of images' paths.
            min_confidence: As in `predict`.
            **options: `text_column`, `header`, `encoding` or `data_dir`, as in `kc.data.load`.
        """
        return self._answering(source, min_confidence, options).records()

    def predict_table(
        self,
        source: Any,
        out: str | os.PathLike[str] | TextIO,
        *,
        min_confidence: float | None = None,
        overwrite: bool = False,
        verbose: bool = True,
        **options: Any,
    ) -> dict[str, int]:
        """Writes a source's own columns to `out`, and then each row's answer.

        Returns the counts of `rows`, of those that were `labelled`, and of images that `failed`.
        With `min_confidence`, it also counts the `doubtful` rows.

        Args:
            source: As in `predict_rows`.
            out: A `.csv`, `.jsonl` or `.parquet` file, which appears once it is whole; or an open
                text stream, which gets CSV.
            min_confidence: As in `predict`. It adds the column `doubtful`.
            overwrite: Replace `out` if it exists.
            verbose: Show progress on standard error.
            **options: As in `predict_rows`.
        """
        target = checked_out(source, out, overwrite)
        answering = self._answering(source, min_confidence, options)
        if verbose and not self.calibrated:
            say(f"`confidence` and `unfamiliar` stay empty. {self._not_calibrated}")
        return answering.write(target, overwrite, verbose)

    def _answering(self, source: Any, least: float | None, options: dict[str, Any]) -> Answering:
        self._check_threshold(least)
        if unknown := sorted(options.keys() - set(_ANSWERING_OPTIONS)):
            raise InputError(
                f"`{unknown[0]}` does not apply here. The options are "
                f"{', '.join(_ANSWERING_OPTIONS)}."
            )
        reading, as_batch = self._record.reading, partial(self._modality.read_inputs, self.model)
        stream = open_inputs(source, ReadOptions(self.kind, **options, like=reading), as_batch)
        return Answering(stream, self.predict, least, self._decision, reading)

    def _check_threshold(self, min_confidence: float | None) -> None:
        if min_confidence is not None:
            check_number("min_confidence", min_confidence, 0, 1)
            if not self.calibrated:
                raise InputError(f"`min_confidence` needs a confidence. {self._not_calibrated}")

    @property
    def _not_calibrated(self) -> str:
        return (
            "The run is not calibrated. With labelled examples that it was not trained on, run: "
            f"keras-capsules calibrate {shlex.quote(str(self.path))} SOURCE"
        )

    def calibrate(self, data: Any, **options: Any) -> dict[str, Any]:
        """Fits `confidence` and `unfamiliar` anew, and stores them. The model does not change.

        Returns what `evaluate` would for the examples that were used.

        Args:
            data: Labelled examples: a source, `Data` or `Examples`. A test split is left out, and
                so is every example that the run was trained on.
            **options: How to read a source, as in `kc.data.load`.
        """
        record = self._record
        options = {k: v for k, v in options.items() if v is not None}
        with self._folder.locked():
            if self._folder.read_record().history != record.history:
                raise InputError(f"{self.path} has changed since it was opened. Load it again.")
            found = [data] if isinstance(data, Examples) else self._splits_in(data, options)[:2]
            splits = [matched(self.model, record.decision, each) for each in found if each]
            stored = None
            with suppress(InputError):  # A damaged one is replaced.
                stored = self._calibration
            calibration, examples, traits = calibrate_later(
                record,
                splits,
                learnt_marks(self._folder, record, data),
                stored,
                lambda some: self._traits(self._modality.read_alike(some).inputs),
            )
            with self._folder.updating() as staged:
                staged.write_results(Results(uncalibrated(record), None, calibration))
        self._calibration, self._record = calibration, uncalibrated(record)
        self.reports = self._record.reports
        return dict(assess(self.model, self._decision, examples, traits["scores"]).report)

    def evaluate(self, data: Any, **options: Any) -> dict[str, Any]:
        """Returns a report on the model. Classes are matched by name.

        It holds `examples`, `accuracy`, `balanced_accuracy`, `macro_f1`, `micro_f1`,
        `majority_baseline`, `by_class` and `confusion_matrix`, whose rows are the true classes.
        A calibrated run adds `calibration_error`, `reliability` and `coverage`.

        Args:
            data: `Examples`; or `Data`, of which the test split is used, or else the validation
                split; or a source, of which the test split is used, or else every example.
            **options: How to read a source, as in `kc.data.load`.
        """
        return dict(assess(self.model, self._decision, self._examples_in(data, options)).report)

    def _examples_in(self, data: Any, options: dict[str, Any]) -> Examples:
        if isinstance(data, Data | Examples):
            return self._modality.read_alike(held_out(data))
        splits = self._read(data, options)
        return splits.test or splits.train

    def _splits_in(self, data: Any, options: dict[str, Any]) -> Splits:
        """Images are at the size that training read them at, by which they are known again."""
        if isinstance(data, Data):
            return Splits(data.train, data.validation, data.test)
        loading = self._record.loading
        kept = ["image_size", *["data_dir", "encoding"] * (str(data) == self._record.source)]
        return self._read(data, {name: loading[name] for name in kept if name in loading} | options)

    def _read(self, source: Any, options: dict[str, Any]) -> Splits:
        if self._has_indices(source):
            options = {"class_names": self.class_names, **options}
        options = {"kind": self.kind, **options}
        return read(source, ReadOptions(**options, like=self._record.reading))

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
