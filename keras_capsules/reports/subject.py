"""A run or a bare model, seen alike."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import keras
import numpy as np

from keras_capsules._errors import InputError
from keras_capsules.data.examples import Data, Examples, abridged, relabel
from keras_capsules.data.image_files import ImageFiles
from keras_capsules.data.labels import check_class_names
from keras_capsules.data.pixels import conform
from keras_capsules.reports.probe import Probe
from keras_capsules.training import scoring
from keras_capsules.training.modalities import MODALITIES
from keras_capsules.training.modality import input_shape, kind_of
from keras_capsules.training.run import Run
from keras_capsules.training.specimens import Specimens, pick_specimens


@dataclass
class Subject:
    model: keras.Model
    class_names: list[str]
    decoder: keras.Model | None
    run: Run | None

    @property
    def kind(self) -> str:
        return kind_of(self.model)

    @property
    def thresholds(self) -> list[float] | None:
        return self.run.thresholds if self.run else None

    @cached_property
    def probe(self) -> Probe:
        return Probe(self.model)

    def read(self, inputs: Any, most: int) -> np.ndarray:
        """What `Run.predict` takes, as the model takes it."""
        inputs = MODALITIES[self.kind].read_inputs(self.model, inputs)
        if not 0 < len(inputs) <= most:
            wanted = "one input" if most == 1 else f"from 1 to {most} inputs"
            raise InputError(f"Give {wanted} to show. Received {len(inputs):,}.")
        return self.fitted(inputs)

    def fitted(self, inputs: Any) -> np.ndarray:
        if self.kind != "image":
            return inputs
        shape = input_shape(self.model)
        if isinstance(inputs, ImageFiles):
            inputs = replace(inputs, image_shape=shape)
        return conform(np.asarray(inputs), shape).numpy()

    def scores(self, inputs: Any) -> np.ndarray:
        return MODALITIES[self.kind].scores(self.model, inputs)

    def class_index(self, label: str | int) -> int:
        if isinstance(label, int | np.integer) and 0 <= label < len(self.class_names):
            return int(label)
        if label not in self.class_names:
            raise InputError(f"There is no class {label!r}. They are {abridged(self.class_names)}.")
        return self.class_names.index(str(label))

    def review(self, data: Any, **options: Any) -> tuple[dict[str, Any] | None, Specimens | None]:
        """The report on `data` and its specimens or, without it, those stored for validation."""
        if self.run and data is None:
            return self.run.reports.get("validation"), self.run._folder.read_specimens()
        if data is None:
            return None, None
        if self.run:
            examples, scores, report = self.run._assess(data, **options)
            return report, pick_specimens(examples, scores, self.thresholds)
        examples = (data.test or data.validation) if isinstance(data, Data) else data
        if not isinstance(examples, Examples):
            raise InputError("With a bare model, `data` must be what `kc.data.load` returned.")
        examples = relabel(examples, self.class_names, examples.multi_label, "given")
        thresholds = [0.5] * len(self.class_names) if examples.multi_label else None
        scores = self.scores(examples.inputs)
        predicted = scoring.decide(scores, thresholds)
        report = scoring.report(examples.labels, predicted, self.class_names)
        return report, pick_specimens(examples, scores, thresholds)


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
    model = getattr(source, "classifier", source)
    kind_of(model)
    count = model.outputs[0].shape[-1]
    if class_names is None:
        class_names = getattr(data, "class_names", list(map(str, range(count))))
    if len(names := check_class_names(class_names)) != count:
        raise InputError(f"The model scores {count} classes, but {len(names)} are named.")
    return Subject(model, names, getattr(source, "decoder", None), None)


@lru_cache(maxsize=1)  # A loop over inputs then builds its probe once.
def _subject_of_run(run: Run) -> Subject:
    return Subject(run.model, run.class_names, run._folder.read_decoder(), run)
