"""How a classifier is built, fitted and judged when it has no pretrained backbone."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras

from keras_capsules._console import say
from keras_capsules._errors import InputError
from keras_capsules.classification import baselines
from keras_capsules.classification.baselines import Baseline
from keras_capsules.classification.classifier import Classifier
from keras_capsules.classification.familiarity import References
from keras_capsules.classification.measures import BaselineScore
from keras_capsules.classification.modalities import MODALITIES
from keras_capsules.classification.modalities.base import Builder, Modality
from keras_capsules.classification.outputs import Outputs
from keras_capsules.classification.record import ClassifierRecord
from keras_capsules.classification.settings import ClassifierSettings, augmentation_of
from keras_capsules.classification.stage import StageConfig, Submodel
from keras_capsules.data.examples import Examples
from keras_capsules.data.loaded import Data
from keras_capsules.models import with_reconstruction
from keras_capsules.models.names import BACKBONE_MODEL
from keras_capsules.models.parts import classifier_of
from keras_capsules.training.settings import OWN_MODEL, Arguments


@dataclass
class Trainer:
    """`cache` is a folder, and `memory` a dict, that last until the run or its search has ended."""

    data: Data
    arguments: Arguments
    verbose: bool
    cache: Path
    memory: dict[Any, Any]
    pool: Examples | None

    @property
    def modality(self) -> Modality:
        return MODALITIES[self.data.kind]

    def defaults(self, given: Arguments) -> dict[str, Any]:
        """`model`, `epochs`, `batch_size`, and any other setting that the data should decide."""
        if (model := given.get("model", self.modality.default_model)) == BACKBONE_MODEL:
            raise InputError(
                "`backbone` names the pretrained model that `backbone_capsnet` is built on. Give "
                "one, or choose another `model`."
            )
        return {"model": model, **self.modality.defaults(self.data.train, given)}

    def builder(self, settings: ClassifierSettings) -> Builder:
        return self.modality.builder(self.data, settings, self.arguments)

    def adapt(self, classifier: keras.Model) -> None:
        self.modality.adapt(classifier, self.data.train.inputs)

    def sized(
        self, classifier: keras.Model, settings: ClassifierSettings, examples: Examples
    ) -> Examples:
        """The examples as a model that was not built for them takes them."""
        is_foreign = settings.start_from or settings.backbone
        return self.modality.sized_for(classifier, examples) if is_foreign else examples

    def stages(
        self, model: keras.Model, record: ClassifierRecord, kept: list[bool] | None
    ) -> Iterator[StageConfig]:
        """Those that are left. `kept` marks the classes that keep the capsules of another run."""
        submodel = self._on_raw_inputs(model, record.settings)
        yield StageConfig(
            range(record.settings.epochs), self._rate(record.settings), submodel, submodel
        )

    def _rate(self, settings: ClassifierSettings) -> float:
        rate = settings.learning_rate
        return self.modality.learning_rate if rate is None else rate

    def _on_raw_inputs(self, model: keras.Model, settings: ClassifierSettings) -> Submodel:
        classifier, augment = classifier_of(model), augmentation_of(settings, self.arguments)
        if settings.model != OWN_MODEL:
            # Compiling a twin keeps the optimiser out of the stored classifier.
            model = keras.Model(model.input, model.output)
        trained = self.modality.trainable_part(model)

        def batcher(examples: Examples, training: bool) -> Any:
            examples, size = self.sized(classifier, settings, examples), settings.batch_size
            return self.modality.batcher(classifier, examples, size, training, augment * training)

        if settings.reconstruction:
            trained = with_reconstruction(trained, pixel_range=(0, 255))
        return Submodel(trained, batcher)

    def outputs(self, run: Classifier, examples: Examples, role: str) -> Outputs:
        return run.outputs(examples.inputs)

    def references(self, run: Classifier) -> References:
        return run.references(self.data.train)

    def baseline(self, settings: ClassifierSettings) -> Baseline:
        """The ordinary tool for this data, fitted to its training examples."""
        if self.modality.has_terms:
            return baselines.tf_idf(self.data, settings.class_weight, settings.monitor)
        return baselines.on_values(self.data, settings.class_weight)

    def rivals(self, run: Classifier, is_asked_for: bool) -> dict[str, BaselineScore]:
        """The scores of the baseline, where that is worth showing beside a single run."""
        if not self.modality.has_terms:
            return {}
        if not (is_asked_for or baselines.is_quick_for_tf_idf(self.data.train)):
            return self._skipped(baselines.TF_IDF)
        weight, monitor = run.record.settings.class_weight, run.record.settings.monitor
        return baselines.tf_idf_scores(self.data, class_weight=weight, monitor=monitor)

    def _skipped(self, name: str) -> dict[str, BaselineScore]:
        if self.verbose:
            say(f"The baseline, {name}, would take long here. To fit it, add --resume --rival.")
        return {}
