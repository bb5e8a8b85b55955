"""The trainer for a pretrained backbone: a head on its stored features, then any fine-tuning."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import keras
import numpy as np

from keras_capsules._errors import InputError
from keras_capsules.classification import baselines
from keras_capsules.classification.baselines import Baseline
from keras_capsules.classification.classifier import Classifier
from keras_capsules.classification.familiarity import References, references_of
from keras_capsules.classification.features import FeatureStore
from keras_capsules.classification.measures import BaselineScore
from keras_capsules.classification.modalities.base import Builder, default_epochs
from keras_capsules.classification.outputs import Outputs
from keras_capsules.classification.record import ClassifierRecord
from keras_capsules.classification.settings import ClassifierSettings
from keras_capsules.classification.stage import StageConfig
from keras_capsules.classification.trainer import Trainer
from keras_capsules.data.examples import Examples
from keras_capsules.models.backbones import feature_capsnet
from keras_capsules.models.controls import start_pooled
from keras_capsules.models.names import BACKBONE_MODEL
from keras_capsules.models.pretrained.head import parts_of, set_trainable, start_as_linear
from keras_capsules.models.pretrained.loading import load_backbone
from keras_capsules.models.pretrained.presets import pinned
from keras_capsules.training.fitting import precision_of
from keras_capsules.training.settings import Arguments

_MANY_CLASSES, _FEW_A_CLASS = 20, 40
_FOR_FEW_TEXTS_A_CLASS = {"token_dropout": 0.5, "learning_rate": 1e-3}
# Fine-tuning's share of the head's rate, at this width of the features. Wider models need less.
_SHARE_OF_RATE, _AT_WIDTH = 1 / 40, 384


class BackboneTrainer(Trainer):
    _store: FeatureStore | None = None

    def defaults(self, given: Arguments) -> dict[str, Any]:
        if given.get("model", BACKBONE_MODEL) != BACKBONE_MODEL:
            raise InputError("A `backbone` has a model of its own. Leave out `model`.")
        train = self.data.train
        batch_size = given.get("batch_size", int(np.clip(len(train) // 4, 8, 32)))
        steps = math.ceil(len(train) / batch_size)
        epochs = default_epochs(steps, usual=15, fewest_steps=100, most_steps=2400)
        found = {"model": BACKBONE_MODEL, "backbone": given["backbone"], "max_length": 0}
        found |= {"batch_size": batch_size, "epochs": epochs}
        classes = len(train.class_names)
        are_few = classes >= _MANY_CLASSES and len(train) <= _FEW_A_CLASS * classes
        if are_few and self.modality.is_sequence:
            # The head would memorise their tokens. With few classes, each token is worth too much.
            found |= _FOR_FEW_TEXTS_A_CLASS
        if given.get("fine_tune"):
            later = default_epochs(steps, usual=4, fewest_steps=1, most_steps=4000)
            found |= {"head_epochs": epochs, "epochs": later}
        return found

    def builder(self, settings: ClassifierSettings) -> Builder:
        data = self.data
        suited = self.modality.backbone_arguments(data, settings)

        def build(**options: Any) -> keras.Model:
            # Loaded anew each time, since fine-tuning changes it.
            backbone = load_backbone(settings.backbone, data.kind)
            model = feature_capsnet(backbone, len(data.class_names), **suited, **options)
            model.revision = backbone.revision
            return model

        return build

    def stages(
        self, model: keras.Model, record: ClassifierRecord, kept: list[bool] | None
    ) -> Iterator[StageConfig]:
        settings, parts, done = record.settings, parts_of(model), len(record.history)
        rate, head_epochs = self._rate(settings), settings.head_epochs or settings.epochs
        if revision := getattr(model, "revision", None):
            record.versions["backbone"] = revision
        if not settings.fine_tune or done <= head_epochs:
            _free(parts.backbone, False, record.seed)
            store = self._features_of(model)
            if not done:
                self._start(model, store, record, kept)
            stored = store.head(settings.batch_size, settings.token_dropout)
            submodel = self._on_raw_inputs(model, settings) if settings.augment else stored
            yield StageConfig(range(head_epochs), rate, submodel, stored)
        if settings.fine_tune:
            layers = True if settings.fine_tune == "all" else settings.fine_tune
            _free(parts.backbone, layers, record.seed)
            submodel = self._on_raw_inputs(model, settings)
            rate *= _SHARE_OF_RATE * min(1, _AT_WIDTH / parts.primary.width)
            count = sum(math.prod(weight.shape) for weight in submodel.model.trainable_weights)
            opening = f"Fine-tuning {count:,} weights, at a learning rate of {rate:.2g}."
            yield StageConfig(
                range(head_epochs, head_epochs + settings.epochs), rate, submodel, submodel, opening
            )

    def _start(
        self, model: keras.Model, store: FeatureStore, record: ClassifierRecord, kept: Any
    ) -> None:
        """The head starts as a linear model, but for the classes that are kept."""
        settings, neutral_sum = record.settings, record.labelling.neutral_sum
        if kept:
            probe = baselines.quick_probe(store, self.data.train, settings)
        else:
            probe = baselines.linear_probe(store, self.data, settings)
        if not settings.pooled:
            start_as_linear(store.parts.routing, *probe, neutral_sum, record.seed, kept or [False])
        elif not kept:
            start_pooled(model, *probe)

    def _features_of(self, model: keras.Model) -> FeatureStore:
        return FeatureStore(self.cache, model, self.verbose, self.pool)

    def _frozen(self, run: Classifier) -> FeatureStore | None:
        """The features of the stored model's backbone, unless fine-tuning has changed that."""
        settings = run.record.settings
        is_tuned = settings.fine_tune and run.record.best_epoch > settings.head_epochs
        if not (self._store or is_tuned):
            self._store = self._features_of(run.model)
        return self._store

    def outputs(self, run: Classifier, examples: Examples, role: str) -> Outputs:
        store = self._frozen(run)
        return store.outputs(examples, role) if store else super().outputs(run, examples, role)

    def references(self, run: Classifier) -> References:
        store, train = self._frozen(run), self.data.train
        if store is None:
            return super().references(run)
        return references_of(store.outputs(train, "training"), train)

    def baseline(self, settings: ClassifierSettings) -> Baseline:
        with precision_of(settings.precision):
            untuned = self.builder(settings)()
        return baselines.probe(self._features_of(untuned), self.data, settings)

    def rivals(self, run: Classifier, is_asked_for: bool) -> dict[str, BaselineScore]:
        settings, store = run.record.settings, self._frozen(run)
        if store:
            return baselines.probe(store, self.data, settings).scores(self.data, settings.monitor)
        name = pinned(settings.backbone, run.record.versions.get("backbone"))
        try:
            probe = self.baseline(replace(settings, backbone=name))
        except (InputError, FileNotFoundError) as error:
            warnings.warn(f"The run is whole, but has no probe beside it. {error}", stacklevel=2)
            return {}
        return probe.scores(self.data, settings.monitor)


def _free(backbone: keras.Model, layers: bool | int, seed: int) -> None:
    set_trainable(backbone, layers)
    # The head's checkpoint lacks these, and a resumed run must drop what an unbroken one does.
    for index, variable in enumerate(backbone.variables):
        if variable.name == "seed_generator_state":
            variable.assign([(seed + index) % 2**31, 0])
