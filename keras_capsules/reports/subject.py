"""A run or a bare model, seen alike."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import keras
import numpy as np

from keras_capsules._errors import InputError
from keras_capsules.classification.assessment import Assessment, ShownExamples, held_out, matched
from keras_capsules.classification.classifier import Classifier
from keras_capsules.classification.decision import Decision, decision_for
from keras_capsules.classification.labelling import labelling_for
from keras_capsules.classification.measures import Report
from keras_capsules.classification.modalities import modality_of
from keras_capsules.classification.modalities.attributor import Attributor
from keras_capsules.classification.modalities.base import once_a_layer
from keras_capsules.classification.own_split import with_own_split
from keras_capsules.classification.record import EXAMPLES_FILE
from keras_capsules.classification.streamed import StreamedClassifier
from keras_capsules.data.examples import Examples, abridged
from keras_capsules.data.loaded import Data
from keras_capsules.data.loading import quietly, read_pool
from keras_capsules.models.parts import classifier_of, decoder_of
from keras_capsules.run import Run, classifier_in, opened
from keras_capsules.training.runs.folder import opened_arrays

NO_EXAMPLES = (
    "There are no labelled examples to show: a run stores none, and finds its validation data only "
    "where it was. To see the mistakes, give some with --data (`data=`)."
)
_attributor_of = once_a_layer(Attributor)


class Subject:
    def __init__(self, source: Classifier | keras.Model, names: Sequence[str] | None = None):
        self.run = run = source if isinstance(source, Classifier) else None
        self.model = run.model if run else classifier_of(source)
        self.decoder = run.decoder if run else decoder_of(source)
        self.modality = run.modality if run else modality_of(self.model)
        self.decision = run.decision if run else decision_for(self.model, names)
        self.class_names = self.decision.class_names

    @property
    def attributor(self) -> Attributor:
        return _attributor_of(self.model)

    def read(self, inputs: Any, most: int) -> np.ndarray:
        """What `Run.predict` takes, as the model takes it."""
        inputs = self.modality.read(self.model, inputs)
        if not 0 < len(inputs) <= most:
            wanted = "one input" if most == 1 else f"from 1 to {most} inputs"
            raise InputError(f"Give {wanted} to show. Received {len(inputs):,}.")
        return self.fitted(inputs)

    def fitted(self, inputs: Any) -> np.ndarray:
        return self.modality.fitted(self.model, inputs)

    def scores(self, inputs: Any) -> np.ndarray:
        return self.modality.scores(self.model, inputs)

    def class_index(self, label: str | int) -> int:
        if isinstance(label, int | np.integer) and 0 <= label < len(self.class_names):
            return int(label)
        if label not in self.class_names:
            raise InputError(f"There is no class {label!r}. They are {abridged(self.class_names)}.")
        return self.class_names.index(str(label))

    def report(self, data: Any) -> Report | None:
        """On `data` or, without it, the one that the run stored for its validation data."""
        if data is not None:
            return self.assess(data).report()
        return self.run.record.reports.get("validation") if self.run else None

    def assess(self, data: Any, **options: Any) -> Assessment:
        if self.run:
            examples, decision = self.run.examples_in(data, options), self.decision
        elif isinstance(data, Data | Examples):
            labelling = labelling_for(held_out(data).multi_label)
            thresholds = labelling.neutral_thresholds(len(self.class_names))
            decision = Decision(self.class_names, labelling, thresholds)
            examples = matched(held_out(data), self.modality.kind, decision)
        else:
            raise InputError("With a bare model, `data` must be what `kc.data.load` returned.")
        examples = self.modality.read_alike(examples)
        return Assessment(decision, examples, self.scores(examples.inputs))

    @cached_property
    def validated(self) -> "Subject":
        """With the model that never saw the validation data."""
        if not self.run or self.run.validated is self.run:
            return self
        return Subject(self.run.validated)

    def validation_examples(self) -> ShownExamples | None:
        """Some of a run's own, from its source, if that still holds what it was trained on."""
        if not self.run or not self.run.record.examples["validation"]:
            return None
        record, data = self.run.record, None
        if (file := self.run.folder.path / EXAMPLES_FILE).is_file():
            with self.run.reading(), opened_arrays(file) as arrays:
                x = arrays["inputs"]
                x = x if x.ndim else np.array(json.loads(x.item()), object)
                return ShownExamples(x, arrays["labels"], int(arrays["mistakes"]))
        with suppress(InputError, OSError, ImportError), quietly():
            loading = {name: value for name, value in record.loading.items() if name != "test"}
            pool = read_pool(
                record.source, loading | {"schema": record.reading, "kind": record.kind}
            )
            data = with_own_split(pool, record.data_fingerprint, self.run.folder, record)
        return self.validated.assess(data.validation).shown() if data else None


def subject_of(source: Any, class_names: Sequence[str] | None = None, data: Any = None) -> Subject:
    if isinstance(source, Subject):
        return source
    if keras.config.backend() != "tensorflow":
        raise InputError("Reports need the TensorFlow backend. Set KERAS_BACKEND=tensorflow.")
    if isinstance(source, Run | str | os.PathLike):
        if class_names is not None:
            raise InputError("A run has its own class names. Leave out `class_names`.")
        return Subject(classifier_in(source, "This report"))
    if not isinstance(source, keras.Model):
        raise InputError(f"Give a run, its folder or a Keras model. Received: {source!r}")
    if class_names is None:
        class_names = getattr(data, "class_names", None)
    return Subject(source, class_names)


def report_of(source: Any, class_names: Sequence[str] | None, data: Any) -> Any:
    """`Subject.report`, also of a classifier on batches, whose inputs no subject can read."""
    run = opened(source) if isinstance(source, Run | str | os.PathLike) else None
    if not isinstance(run, StreamedClassifier):
        return subject_of(source, class_names, data).report(data)
    return run.record.reports.get("validation") if data is None else run.evaluate(data, {})
