"""A stored classifier: what it answers, and how it is scored and calibrated."""

import os
import warnings
from contextlib import suppress
from functools import cached_property
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_capsules._errors import InputError
from keras_capsules.classification.assessment import Assessment, answerable, held_out, matched
from keras_capsules.classification.calibration import FEWEST_EXAMPLES, Calibration
from keras_capsules.classification.deciding import DecidingRun
from keras_capsules.classification.decision import Decision
from keras_capsules.classification.familiarity import MOST_REFERENCES, References, references_of
from keras_capsules.classification.measures import Report
from keras_capsules.classification.modalities import MODALITIES, modality_of
from keras_capsules.classification.modalities.base import Modality
from keras_capsules.classification.outputs import Outputs
from keras_capsules.classification.record import (
    DECODER_FILE,
    FILES,
    VALIDATED_FILE,
    ClassifierRecord,
    Seen,
)
from keras_capsules.data.examples import Examples, Splits, joined, subset
from keras_capsules.data.loaded import Data
from keras_capsules.data.options import ReadOptions
from keras_capsules.data.seen import is_seen, without_copies
from keras_capsules.data.sources import read
from keras_capsules.data.splitting import balanced_sample
from keras_capsules.models.parts import input_shape
from keras_capsules.training.runs.folder import RunFolder
from keras_capsules.training.runs.model_files import load_model
from keras_capsules.training.runs.parsing import damaged
from keras_capsules.training.runs.record import Record
from keras_capsules.training.settings import OWN_MODEL

# The arguments of `kc.data.load` that say how its own source was saved.
OF_ONE_SOURCE = ["header", "delimiter", "quotes", "encoding", "data_dir"]


class Classifier(DecidingRun):
    record_type, files = ClassifierRecord, FILES
    record: ClassifierRecord
    modality: Modality
    # Whether `model` has just been trained on every row, and is not stored yet.
    is_refitted = False

    def __init__(self, folder: RunFolder, record: Record | None = None) -> None:
        super().__init__(folder, record)
        self.class_names = self.record.class_names
        self.modality = type(MODALITIES[self.record.kind])(self.record.reading)

    @cached_property
    def model(self) -> keras.Model:
        model, record, file = super().model, self.record, self.folder.record_file
        if not self.modality.takes(input_shape(model), model.inputs[0].dtype):
            kind = modality_of(model).kind
            raise damaged(file, f"its `kind` is {record.kind!r}, but the model takes {kind}s")
        if (count := model.output_shape[-1]) != (named := len(record.class_names)):
            raise damaged(file, f"it has {named} `class_names`, but the model scores {count}")
        return model

    @cached_property
    def validated(self) -> "Classifier":
        """The run with the model that its validation scores are of, which never saw that data."""
        if not self.record.settings.refit:
            return self
        run = Classifier(self.folder, self.record)
        with self.reading():
            run.model = load_model(self.folder.path / VALIDATED_FILE)
        return run

    @cached_property
    def decoder(self) -> keras.Model | None:
        with self.reading():
            return load_model(file) if (file := self.folder.path / DECODER_FILE).is_file() else None

    @property
    def capsules_reveal(self) -> bool:
        """Whether they give an input away: a decoder draws it, and our models of values invert."""
        is_ours = (
            self.record.kind in ("signal", "array") and self.record.settings.model != OWN_MODEL
        )
        return is_ours or (self.folder.path / DECODER_FILE).is_file()

    @cached_property
    def seen(self) -> Seen | None:
        with self.reading():
            return Seen.read(self.folder)

    @property
    def learnt(self) -> np.ndarray:
        """The hashes of all that it was trained on. Those examples say nothing of new inputs."""
        if self.seen is None:
            raise InputError(
                f"{self.folder.path} does not record what it was trained on. Resume it once with "
                "its own data (--resume, or `resume=True`), which records that."
            )
        return np.union1d(*self.seen)

    def write_results(self, staged: RunFolder) -> None:
        super().write_results(staged)
        if self.is_refitted:
            self.model.save(staged.model_file)

    def outputs(self, inputs: Any) -> Outputs:
        return self.modality.scores(self._with_capsules, inputs)

    def outputs_of(self, examples: Examples) -> Outputs:
        return self.outputs(self.modality.read_alike(examples).inputs)

    def outputs_to_answer(self, inputs: Any) -> Outputs:
        outputs = self.outputs(inputs := self.modality.read(self.model, inputs))
        if (blank := self.modality.is_blank(inputs)) is not None:
            outputs["blank"] = blank.numpy()
        return outputs

    def evaluate(self, data: Any, options: dict[str, Any]) -> dict[str, Any]:
        examples = self.examples_in(data, options)
        report = self.report(examples, self.outputs_of(examples))
        if count := report.get("trained_on"):
            warnings.warn(
                f"The run was trained on {count:,} of these {len(examples):,} examples, which "
                "flatters the scores. Evaluate it on others.",
                stacklevel=3,
            )
        return dict(report)

    def report(self, examples: Examples, outputs: Outputs) -> Report:
        report = Assessment(self.decision, examples, outputs["scores"]).report()
        if self.seen:
            report["trained_on"] = int(is_seen(examples, self.learnt, by_group=False).sum())
        return report

    def references(self, train: Examples) -> References:
        """Runs the model on no more of the training data than is needed."""
        sample = subset(train, balanced_sample(train, MOST_REFERENCES))
        with warnings.catch_warnings(action="ignore"):  # Training has counted the cut texts.
            return references_of(self.outputs_of(sample), sample)

    def fit_calibration(self, data: Any, options: dict[str, Any]) -> Report:
        record = self.record
        decision = Decision(record.class_names, record.labelling, record.thresholds)
        learnt, splits = self.learnt, self._splits_in(data, options)[:2]
        examples = joined([matched(each, record.kind, decision) for each in splits if each])
        is_learnt = is_seen(examples, learnt)
        new = answerable(without_copies(subset(examples, np.flatnonzero(~is_learnt))))
        if len(new) < FEWEST_EXAMPLES:
            raise InputError(
                f"Calibrating needs {FEWEST_EXAMPLES} different labelled examples that the run "
                f"was not trained on, but only {len(new):,} of these {len(examples):,} are. "
                "Give other data. A test split is not used unless it is a source of its own."
            )
        references = None
        with suppress(InputError):  # A damaged calibration is replaced.
            references = self.calibration.references if self.calibration else None
        if not references and 2 * is_learnt.sum() >= record.examples["train"]:
            references = self.references(subset(examples, np.flatnonzero(is_learnt)))
        outputs = self.outputs_of(new)
        self.calibration = Calibration.fit(
            record.best_epoch, new, outputs, references, self.capsules_reveal
        )
        return self.report(new, outputs)

    def examples_in(self, data: Any, options: dict[str, Any]) -> Examples:
        """What `evaluate` scores of its argument."""
        if isinstance(data, Data | Examples):
            examples = held_out(data)
        else:
            splits = self._splits_in(data, options)
            examples = splits.test or splits.train
        return matched(examples, self.record.kind, self.decision)

    def _splits_in(self, data: Any, options: dict[str, Any]) -> Splits:
        """Images are at the size that training read them at, by which they are known again."""
        if isinstance(data, Examples):
            return Splits(data)
        if isinstance(data, Data):
            return Splits(data.train, data.validation, data.test)
        record = self.record
        is_own = isinstance(data, str | os.PathLike) and os.fspath(data) == record.source
        kept = ["image_size", *OF_ONE_SOURCE * is_own]
        stored = {name: record.loading[name] for name in kept if name in record.loading}
        stored |= {"class_names": self.class_names} if self._has_indices(data) else {}
        given = stored | {name: value for name, value in options.items() if value is not None}
        return read(data, ReadOptions(**{"kind": record.kind, **given}, schema=record.reading))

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
