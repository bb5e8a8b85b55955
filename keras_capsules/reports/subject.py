"""A run or a bare model, seen alike."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import keras
import numpy as np

from keras_capsules._errors import InputError
from keras_capsules.data.examples import Data, Examples, abridged
from keras_capsules.modalities import modality_of
from keras_capsules.modalities.probe import Probe
from keras_capsules.modalities.views import View
from keras_capsules.models.parts import classifier_of, decoder_of
from keras_capsules.runs.assessment import assess, held_out
from keras_capsules.runs.decision import Decision, decision_for
from keras_capsules.runs.run import Run
from keras_capsules.runs.specimens import Specimens
from keras_capsules.tasks import Report, task_of


@dataclass
class Subject:
    model: keras.Model
    decision: Decision
    decoder: keras.Model | None
    run: Run | None

    def __post_init__(self) -> None:
        self.modality = self.run._modality if self.run else modality_of(self.model)

    @property
    def class_names(self) -> list[str]:
        return self.decision.class_names

    @property
    def view(self) -> View:
        return self.modality.view

    @cached_property
    def probe(self) -> Probe:
        return Probe(self.model)

    def read(self, inputs: Any, most: int) -> np.ndarray:
        """What `Run.predict` takes, as the model takes it."""
        inputs = self.modality.read_inputs(self.model, inputs)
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

    def review(self, data: Any, **options: Any) -> tuple[Report | None, Specimens | None]:
        """The report on `data` and its specimens or, without it, those stored for validation."""
        if self.run and data is None:
            return self.run._record.reports.get("validation"), self.run._folder.read_specimens()
        if data is None:
            return None, None
        if self.run:
            examples, decision = self.run._examples_in(data, options), self.decision
        elif isinstance(data, Data | Examples):
            examples = held_out(data)
            thresholds = task_of(examples).neutral_thresholds(len(self.class_names))
            decision = replace(self.decision, thresholds=thresholds)
        else:
            raise InputError("With a bare model, `data` must be what `kc.data.load` returned.")
        found = assess(self.model, decision, examples)
        return found.report, found.specimens()


def subject_of(source: Any, class_names: Sequence[str] | None = None, data: Any = None) -> Subject:
    if isinstance(source, Subject):
        return source
    if keras.config.backend() != "tensorflow":
        raise InputError("Reports need the TensorFlow backend. Set KERAS_BACKEND=tensorflow.")
    run = Run(source) if isinstance(source, str | os.PathLike) else source
    if isinstance(run, Run):
        if class_names is not None:
            raise InputError("A run has its own class names. Leave out `class_names`.")
        return _subject_of_run(run)
    if not isinstance(source, keras.Model):
        raise InputError(f"Give a run, its folder or a Keras model. Received: {source!r}")
    model = classifier_of(source)
    modality_of(model)  # Refuses a model that has no one input.
    if class_names is None:
        class_names = getattr(data, "class_names", None)
    return Subject(model, decision_for(model, class_names), decoder_of(source), None)


@lru_cache(maxsize=1)  # A loop over inputs then builds its probe once.
def _subject_of_run(run: Run) -> Subject:
    return Subject(run.model, run._decision, run._folder.read_decoder(), run)
