"""For signals: a head on stored primary capsules, which starts as a ridge regression."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import keras
import numpy as np

from keras_capsules.classification import baselines
from keras_capsules.classification.baselines import Baseline, Linear
from keras_capsules.classification.classifier import Classifier
from keras_capsules.classification.familiarity import MOST_REFERENCES, References, references_of
from keras_capsules.classification.kernel_features import KernelFeatures
from keras_capsules.classification.measures import BaselineScore
from keras_capsules.classification.modalities.base import Builder
from keras_capsules.classification.outputs import Outputs
from keras_capsules.classification.record import ClassifierRecord
from keras_capsules.classification.ridge import ridge
from keras_capsules.classification.settings import ClassifierSettings
from keras_capsules.classification.stage import StageConfig, Submodel
from keras_capsules.classification.trainer import Trainer
from keras_capsules.data.batching.batcher import Batcher
from keras_capsules.data.examples import Examples, subset
from keras_capsules.data.loaded import on_every_row
from keras_capsules.data.signals import lengths_of
from keras_capsules.data.splitting import balanced_sample
from keras_capsules.models.controls import start_pooled
from keras_capsules.models.rocket.builder import (
    after_kernels,
    can_start_as_linear,
    needs_projection,
    rocket_of,
    start_as_linear,
    start_divisor,
)
from keras_capsules.models.rocket.kernels import RocketCapsules
from keras_capsules.models.rocket.projection import (
    linear_of,
    share_of,
    start_projection,
    with_projection,
)
from keras_capsules.training.adapting import first_layers, in_memory
from keras_capsules.training.settings import OWN_MODEL, Arguments

# A signal's capsules take 24 kB, and the time of a ridge grows with the cube of the rows.
_MOST_ROWS_BY_DEFAULT, _MOST_STORED_ROWS = 4000, 5000
# Larger steps lose more of the ridge's margins than they gain.
AFTER_RIDGE = {"epochs": 3, "learning_rate": 1e-4}
_MOST_STEPS_FOR_A_BASELINE = 10**7
# A ridge aims at ±1, which as logits would be far less sure than its answers are.
_LOGITS_A_MARGIN = 3


class RocketTrainer(Trainer):
    def defaults(self, given: Arguments) -> dict[str, Any]:
        train = self.data.train
        splits = filter(None, (train, self.data.validation))
        are_alike = all((lengths_of(x.inputs) == train.inputs.shape[1]).all() for x in splits)
        if len(train) > _MOST_ROWS_BY_DEFAULT and are_alike:
            given = {"model": "signal_capsnet", **given}
        found = super().defaults(given)
        if found["model"] != self.modality.default_model:
            return found
        if not self.arguments.get("start_from"):
            found |= AFTER_RIDGE
        # A share that the user asked to hold out stays so.
        is_ours = self.data._is_drawn and "validation_split" not in self.data.arguments
        refit = bool(is_ours and self.data.validation)
        return found | {"refit": refit}

    def builder(self, settings: ClassifierSettings) -> Builder:
        named = super().builder(settings)

        def build(**options: Any) -> keras.Model:
            model = named(**options)
            is_needed = rocket_of(model) and needs_projection(model.get_layer("class_capsules"))
            return with_projection(model) if is_needed and not settings.pooled else model

        return build

    def adapt(self, classifier: keras.Model) -> None:
        if (rocket := rocket_of(classifier)) and rocket in first_layers(classifier):
            self._adapt(rocket)
        super().adapt(classifier)

    def _adapt(self, rocket: RocketCapsules) -> None:
        if not rocket.is_adapted:
            rocket.adapt(in_memory(self.data.train.inputs), self._features(rocket).of)

    def stages(
        self, model: keras.Model, record: ClassifierRecord, kept: list[bool] | None
    ) -> Iterator[StageConfig]:
        settings, rocket = record.settings, self._rocket(model, record.settings)
        submodel, rate = self._on_raw_inputs(model, settings), self._rate(settings)
        if rocket and settings.pooled:
            if not record.history and not kept:
                start_pooled(model, *(_LOGITS_A_MARGIN * x for x in self._ridge(rocket, settings)))
        elif rocket and (share_of(model) or can_start_as_linear(model.get_layer("class_capsules"))):
            # Or the first steps would swamp the smaller weights.
            rate /= self._start(model, rocket, record, kept or [False])
        if rocket and len(self.data.train) <= _MOST_STORED_ROWS:

            def batcher(examples: Examples, training: bool) -> Batcher:
                capsules = self._capsules(rocket, examples)
                return Batcher(capsules, examples.labels, settings.batch_size, (), training)

            submodel = Submodel(after_kernels(model), batcher)
        yield StageConfig(range(settings.epochs), rate, submodel, submodel)

    def _start(
        self, model: keras.Model, rocket: RocketCapsules, record: ClassifierRecord, kept: list[bool]
    ) -> float:
        """Starts a new run's head as the ridge. Returns how much smaller than usual that is."""
        settings, rows = record.settings, self._ridge_rows
        kernel, bias = self._ridge(rocket, settings)
        capsules, neutral = self._capsules(rocket, rows), record.labelling.neutral_sum
        divisor = start_divisor(kernel, capsules)
        if not record.history and share_of(model):
            linear = np.zeros((1, 1, 1))
            if any(kept):  # Those classes keep what they know, and the ridge adds what that lacks.
                linear = linear_of(model) * kept
                known = np.tensordot(capsules, linear, 2)
                kernel, bias = ridge(capsules, rows, settings.class_weight, known)
            linear = linear + kernel.reshape(*capsules.shape[1:], -1)
            linear[:, -1] += bias / len(linear)
            start_projection(model, linear, capsules, neutral**2 / (1 + neutral**2), record.seed)
        elif not record.history:
            start = kernel / divisor, bias / divisor, neutral
            start_as_linear(model.get_layer("class_capsules"), *start, record.seed, kept)
        return divisor / (share_of(model) or 1)

    def outputs(self, run: Classifier, examples: Examples, role: str) -> Outputs:
        """The baseline reads the same primary capsules."""
        rocket = self._rocket(run.model, run.record.settings)
        if not rocket or len(examples) > _MOST_STORED_ROWS:
            return super().outputs(run, examples, role)
        parts = self._features(rocket).capsules_in_parts(examples.inputs)
        if run.record.settings.pooled:
            return {"scores": np.concatenate(list(map(after_kernels(run.model), parts)))}
        routed = after_kernels(run.model, "class_capsules")
        capsules = np.concatenate(list(map(routed, parts))).astype("float32")
        scores = np.asarray(run.model.get_layer("scores")(capsules))
        return {"scores": scores, "capsules": capsules}

    def references(self, run: Classifier) -> References:
        sample = subset(self.data.train, balanced_sample(self.data.train, MOST_REFERENCES))
        return references_of(self.outputs(run, sample, "training"), sample)

    def rivals(self, run: Classifier, is_asked_for: bool) -> dict[str, BaselineScore]:
        data, settings = self.data, run.record.settings
        if not (rocket := self._rocket(run.model, settings)):
            splits = filter(None, (self._ridge_rows, data.validation, data.test))
            steps = sum(lengths_of(split.inputs).sum() for split in splits)
            if steps > _MOST_STEPS_FOR_A_BASELINE and not is_asked_for:
                return self._skipped(baselines.RIDGE)
        return self._baseline(settings, rocket or self._kernels()).scores(data, settings.monitor)

    def baseline(self, settings: ClassifierSettings) -> Baseline:
        """With `refit` it learns from the validation data too, and on the same kernels as a run."""
        data = on_every_row(self.data) if settings.refit else self.data
        return replace(self, data=data)._baseline(settings, self._kernels())

    def _kernels(self) -> RocketCapsules:
        shape = self.data.train.inputs.shape
        (rocket := RocketCapsules(shape[1])).build(shape)
        self._adapt(rocket)
        return rocket

    def _baseline(self, settings: ClassifierSettings, rocket: RocketCapsules) -> Baseline:
        linear = self._ridge(rocket, settings)

        def logits(examples: Examples, _: str) -> np.ndarray:
            parts = self._features(rocket).capsules_in_parts(
                examples.inputs, len(examples) <= _MOST_STORED_ROWS
            )
            return np.concatenate([linear.logits(x.reshape(len(x), -1)) for x in parts])

        return Baseline(baselines.RIDGE, logits, linear.size)

    def _ridge(self, rocket: RocketCapsules, settings: ClassifierSettings) -> Linear:
        """It is solved once for these capsules and these labels, in whichever model."""
        rows, weight = self._ridge_rows, settings.class_weight
        features = tuple(map(id, self._features(rocket).of(rows.inputs)))  # `memory` keeps them.
        scales = rocket.feature_moments.numpy().tobytes()
        key = features, scales, rows.labels.tobytes(), repr((rows.class_names, weight))
        if key not in self.memory:
            self.memory[key] = ridge(self._capsules(rocket, rows), rows, weight)
        return self.memory[key]

    def _rocket(self, model: keras.Model, settings: ClassifierSettings) -> RocketCapsules | None:
        return None if settings.model == OWN_MODEL else rocket_of(model)

    @cached_property
    def _ridge_rows(self) -> Examples:
        train = self.data.train
        if len(train) <= _MOST_STORED_ROWS:
            return train
        return subset(train, balanced_sample(train, _MOST_STORED_ROWS))

    def _capsules(self, rocket: RocketCapsules, examples: Examples) -> np.ndarray:
        return self._features(rocket).capsules(examples.inputs)

    def _features(self, rocket: RocketCapsules) -> KernelFeatures:
        return KernelFeatures(rocket, self.memory)
