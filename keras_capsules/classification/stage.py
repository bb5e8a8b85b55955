"""Fitting a classifier: its loss and optimiser, and its validation."""

import math
import shutil
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from keras.losses import CategoricalCrossentropy
from keras.metrics import CategoricalAccuracy, SparseCategoricalAccuracy

from keras_capsules.classification.assessment import are_blank
from keras_capsules.classification.labelling import predicted_labels
from keras_capsules.classification.measures import MONITORS, measures
from keras_capsules.classification.record import (
    DECODER_FILE,
    VALIDATED_FILE,
    ClassifierRecord,
    Seen,
    write_rows,
)
from keras_capsules.classification.weighting import weighted
from keras_capsules.data.batching.batcher import Batcher
from keras_capsules.data.examples import Examples
from keras_capsules.data.loaded import Data, rows_of
from keras_capsules.losses import LengthCrossentropy, MarginLoss, SparseMarginLoss
from keras_capsules.models.controls import is_pooled, ordinary_loss
from keras_capsules.models.ngram_layers import reads_ngrams
from keras_capsules.models.ngrams import FEW_CLASSES
from keras_capsules.models.parts import classifier_of, decoder_of
from keras_capsules.models.pretrained.head import has_feature_head
from keras_capsules.training.distribute.strategies import Strategy
from keras_capsules.training.optimizers import default_optimizer, users_optimizer
from keras_capsules.training.runs.folder import RunFolder
from keras_capsules.training.runs.model_files import compiled_objects, custom_objects
from keras_capsules.training.statistics import sample_size
from keras_capsules.training.steps import Logs, prediction_step
from keras_capsules.training.task import Stage

_SMOOTHING = 0.2


class Submodel(NamedTuple):
    """A model on the classifier's weights, and how examples become its batches."""

    model: keras.Model
    # From examples, and whether they are to be trained on.
    batcher: Callable[[Examples, bool], Batcher]


class StageConfig(NamedTuple):
    """What tells one stage of a classifier from another. `opening` is for its first epoch."""

    epochs: range
    rate: float
    training: Submodel
    validation: Submodel
    opening: str = ""


class ClassifierStage(Stage):
    def __init__(
        self,
        whole: keras.Model,
        config: StageConfig,
        data: Data,
        record: ClassifierRecord,
        seen: Seen,
        strategy: Strategy,
    ) -> None:
        """`whole` is the model as it was built or given, from raw inputs to scores."""
        self.whole, self.config, self.data, self.record = whole, config, data, record
        self.model, self.epochs, self.strategy = config.training.model, config.epochs, strategy
        self.batcher = config.training.batcher(data.train, True)
        self.steps, self.thresholds = self.batcher.steps, record.thresholds
        self.start_from_epoch = record.settings.head_epochs
        self.unwritten: Seen | None = seen
        self.users_metrics = _users_metrics(whole)
        # A model that was compiled for one-hot targets gets those, as its metrics expect.
        own_loss = getattr(whole, "loss", None)
        has_many = len(data.class_names) > FEW_CLASSES and not record.labelling.multi_label
        self.is_smoothed = has_many and reads_ngrams(self.model) and not own_loss
        self.is_one_hot = type(own_loss) is MarginLoss or (self.is_smoothed and is_pooled(whole))
        steps = self.batcher.steps * len(self.epochs)
        with strategy.scope():
            self._compile(users_optimizer(whole) or default_optimizer(config.rate, steps))
        # One stream holds all the epochs, so the next one's batches are ready when it begins.
        first = min(len(record.history), self.epochs.stop - 1)
        self.epochs_left = self._epochs_from(first, self.epochs.stop)
        self.spec = self.epochs_left.element_spec
        self.stream: Iterator[Any] | None = None
        if data.validation:
            # Batches may come in another order, so each says which rows it holds.
            numbered = replace(data.validation, labels=np.arange(len(data.validation)))
            held_out = config.validation.batcher(numbered, False)
            # Starting a stream takes longer than validating a small run, so one serves each epoch.
            self.held_out, self.held_out_steps = iter(held_out.passes().repeat()), held_out.steps
            self.blank = are_blank(data.validation)
            spec = self.held_out.element_spec[0]
            self.predict = prediction_step(config.validation.model, spec, strategy)

    def _compile(self, optimizer: keras.Optimizer) -> None:
        """A user's loss is kept, though a sparse margin loss is made to suit the labels."""
        labelling, loss = self.record.labelling, getattr(self.whole, "loss", None)
        if loss and type(loss) is SparseMarginLoss:
            loss = labelling.loss.from_config(loss.get_config())
        usual = labelling.feature_loss if has_feature_head(self.model) else labelling.loss
        if self.is_smoothed:
            kind = CategoricalCrossentropy if is_pooled(self.model) else LengthCrossentropy
            loss = kind(label_smoothing=_SMOOTHING)
        if not loss and is_pooled(self.model):
            loss = ordinary_loss(self.model, labelling.crossentropy)
        accuracy = CategoricalAccuracy if self.is_one_hot else SparseCategoricalAccuracy
        # Several labels would need the thresholds, which are fitted after each epoch.
        logged = [] if labelling.multi_label else [accuracy("accuracy")]
        self.model.compile(
            optimizer,
            loss or usual(),
            metrics=logged + self.users_metrics["metrics"],
            weighted_metrics=self.users_metrics["weighted_metrics"] or None,
            # XLA slows convolutions on a CPU, and compiles anew for each length of text.
            jit_compile=False,
        )

    def release(self) -> None:
        """Leaves a user's model fit to train on: our schedule is spent once the run has ended."""
        if self.model is self.whole and users_optimizer(self.whole) is None:
            with self.strategy.scope():
                self._compile(default_optimizer(self.config.rate))

    def batches(self, epoch: int) -> Generator[Any, None, None]:
        self.stream = self.stream or iter(self.epochs_left)
        yield from islice(self.stream, self.steps)

    @cached_property
    def first_epoch(self) -> tf.data.Dataset:
        return self._epochs_from(0, 1)

    def _epochs_from(self, first: int, stop: int) -> tf.data.Dataset:
        batches = self.batcher.epochs(first, stop, self.record.seed)
        batches = weighted(batches, self.record.settings.class_weight, self.data.train)
        if self.is_one_hot:
            batches = batches.map(lambda x, y, *weights: (x, self._targets(y), *weights))
        return batches

    def first_batch(self) -> Any:
        return next(iter(self.first_epoch))

    def _targets(self, labels: Any) -> tf.Tensor:
        is_converted = self.is_one_hot and len(labels.shape) == 1
        return (
            tf.one_hot(labels, len(self.data.class_names)) if is_converted else tf.identity(labels)
        )

    def sample(self) -> tf.data.Dataset:
        return self.first_epoch.take(sample_size(self.batcher.batch_size, self.batcher.steps))

    def validate(self) -> Logs:
        """Keras's own validation cannot fit thresholds, or weigh the classes alike."""
        if not self.data.validation:
            return {}
        batches = islice(self.held_out, self.held_out_steps)
        found = [(np.asarray(self.predict(x), "float32"), y.numpy()) for x, y in batches]
        scores, rows = map(np.concatenate, zip(*found, strict=True))
        labels, blank = self.data.validation.labels[rows], self.blank[rows]
        if not np.isfinite(scores).all():
            return {"loss": math.nan}
        labelling, targets, logs = self.record.labelling, self._targets(labels), {}
        if any(self.users_metrics.values()):
            with self.strategy.scope(), keras.StatelessScope():
                self.model.reset_metrics()
                logs = self.model.compute_metrics(None, targets, tf.constant(scores))
        monitor = self.record.settings.monitor
        self.thresholds = labelling.fit_thresholds(labels[~blank], scores[~blank], monitor)
        predicted = predicted_labels(scores, self.thresholds, blank)
        loss = np.mean(keras.losses.get(self.model.loss)(targets, scores))
        return logs | measures(labels, predicted) | {"loss": loss}

    def note_best(self) -> None:
        self.record.thresholds = self.thresholds

    def write(self, staged: RunFolder, is_best: bool) -> None:
        if self.unwritten:
            self.unwritten.write(staged)
            write_rows(staged, rows_of(self.data))
            self.unwritten = None
        if is_best:
            self._store(staged)

    def _store(self, staged: RunFolder) -> None:
        refit = self.record.settings.refit
        first = staged.path / VALIDATED_FILE if refit else staged.model_file
        classifier_of(self.whole).save(first)
        if refit and not self.record.reports:  # Or the refit is there already.
            shutil.copyfile(first, staged.model_file)
        if decoder := decoder_of(self.model):
            decoder.save(staged.path / DECODER_FILE)

    def describe(self, first_epoch: int, devices: str) -> str:
        data, classifier = self.data, classifier_of(self.whole)
        if first_epoch == self.epochs.start and self.config.opening:
            return self.config.opening
        is_balanced = self.record.settings.class_weight == "balanced"
        return (
            f"{'Resuming' if first_epoch else 'Training'} {classifier.name} "
            f"({classifier.count_params():,} weights) on {devices}: {len(data.train):,} training "
            f"and {len(data.validation or ()):,} validation examples, {len(data.class_names)} "
            f"classes{', weighted to count alike' * is_balanced}."
        )


class RefitStage(ClassifierStage):
    """A refit is never resumed, so its last sound weights need no file."""

    weights: list[np.ndarray] | None = None

    def _store(self, staged: RunFolder) -> None:
        self.weights = self.whole.get_weights()

    def release(self) -> None:
        if self.weights:
            self.whole.set_weights(self.weights)


def _users_metrics(model: keras.Model) -> dict[str, list[Any]]:
    """Those that it was compiled with, but for the ones that a run measures anyway."""
    config = (model.compiled and model.get_compile_config()) or {}
    # The objects themselves where there are any, since a config may lack their arguments.
    given = {each.name: each for each in compiled_objects(model) if isinstance(each, keras.Metric)}
    found: dict[str, list[Any]] = {"metrics": [], "weighted_metrics": []}
    for key, kept in found.items():
        made = keras.saving.deserialize_keras_object(config.get(key), custom_objects(model), False)
        for metric in filter(None, keras.tree.flatten(made)):
            if (name := getattr(metric, "name", metric)) not in MONITORS:
                kept.append(given[name] if isinstance(metric, keras.Metric) else metric)
    return found
