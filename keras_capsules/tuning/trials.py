"""Turning a trial's hyperparameters into a training job."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import keras
import keras_tuner

from keras_capsules._errors import InputError
from keras_capsules.data.examples import Data
from keras_capsules.models.names import named_model
from keras_capsules.runs.folder import RunFolder
from keras_capsules.settings import OPTIONS, OWN_MODEL, Arguments, Settings
from keras_capsules.tasks import task_of
from keras_capsules.training.assembly import builder_for, check_model_fits
from keras_capsules.training.job import Job
from keras_capsules.tuning.hypermodels import CapsuleHyperModel


@dataclass(frozen=True)
class Trials:
    """What every trial of a search shares. `data` has no test split."""

    data: Data
    hypermodel: keras_tuner.HyperModel
    settings: Settings
    arguments: Arguments
    seed: int

    def default_classifier(self, _: Settings) -> keras.Model:
        return self.hypermodel._classifier(self.hypermodel._space.defaults)

    def job(self, hp: keras_tuner.HyperParameters, folder: RunFolder) -> Job:
        hypermodel = self.hypermodel
        arguments = {**self.arguments, "epochs": hp.values.get("tuner/epochs")}
        if self.settings.model == OWN_MODEL:
            keras.utils.set_random_seed(self.seed)
            model = arguments["model"] = hypermodel.build(hp)
            return Job(self.data, folder, arguments, self.seed, lambda _: model, self.settings)
        values = hypermodel._space.declare(hp)
        arguments |= {
            "routing": hypermodel._space.routing(values),
            "learning_rate": values["learning_rate"],
            "sizes": hypermodel._space.sizes(values),
        }

        def build(_: Settings) -> keras.Model:
            return hypermodel._classifier(values)

        return Job(self.data, folder, arguments, self.seed, build, self.settings)


def is_stock(hypermodel: Any) -> bool:
    """Whether it builds as those of `kc.tuning` do, so that its trials are named models."""
    return getattr(type(hypermodel), "build", None) is CapsuleHyperModel.build


def default_hypermodel(
    data: Data, settings: Settings, arguments: Arguments, space: Mapping[str, Any] | None
) -> CapsuleHyperModel:
    builder, model = builder_for(data, settings, arguments), named_model(settings.model, data.kind)
    model = model._replace(learning_rate=settings.learning_rate or model.learning_rate)
    classes, multi_label = len(data.class_names), task_of(data.train).multi_label
    if settings.backbone:
        builder()  # A backbone that cannot be loaded would fail every trial.
    return CapsuleHyperModel(model, builder, classes, space, multi_label, settings.sizes)


def checked_hypermodel(
    hypermodel: Any, data: Data, arguments: Arguments, space: Mapping[str, Any] | None
) -> keras_tuner.HyperModel:
    """A user's hypermodel, checked for all that would make every trial fail or be ignored."""
    moot = ["space"] if space else []
    moot += [name for name in arguments if name == "model" or OPTIONS[name].builds]
    if moot := [name for name in moot if not (name == "precision" and is_stock(hypermodel))]:
        raise InputError(
            f"`{moot[0]}` applies only to the default hypermodel. Set it in your `hypermodel`."
        )
    if not isinstance(hypermodel, keras_tuner.HyperModel):
        if not callable(hypermodel) or isinstance(hypermodel, keras.Model | type):
            raise InputError(
                "`hypermodel` must be a KerasTuner HyperModel, or a function from `hp` to a model. "
                f"Received: {hypermodel!r}"
            )
        build, hypermodel = hypermodel, keras_tuner.HyperModel()
        hypermodel.build = build
    if type(hypermodel).fit not in (keras_tuner.HyperModel.fit, CapsuleHyperModel.fit):
        raise InputError(
            "kc.tune trains each trial itself, and would skip your hypermodel's `fit`. "
            "Give it to one of KerasTuner's own tuners."
        )
    if is_stock(hypermodel):
        check_model_fits(hypermodel._classifier(hypermodel._space.defaults), data)
    return hypermodel
