"""Turning a trial's hyperparameters into a task."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import keras
import keras_tuner

from keras_capsules._errors import InputError
from keras_capsules.classification.settings import ClassifierSettings
from keras_capsules.classification.task import Classification
from keras_capsules.models.names import named_model
from keras_capsules.training.fitting import precision_of
from keras_capsules.training.settings import OWN_MODEL, Arguments, Settings
from keras_capsules.training.task import Task
from keras_capsules.tuning.hypermodels import CapsuleHyperModel
from keras_capsules_options import OPTIONS


@dataclass(frozen=True)
class Trials:
    """What every trial of a search shares. `task` is that of the whole search."""

    task: Task
    hypermodel: keras_tuner.HyperModel
    settings: Settings
    seed: int

    def task_of(self, hp: keras_tuner.HyperParameters) -> Task:
        with precision_of(None):  # Puts back the policy, which clearing the session resets.
            keras.utils.clear_session()  # Keras's own names, of metrics too, then start afresh.
        hypermodel = self.hypermodel
        arguments = {**self.task.arguments, "epochs": hp.values.get("tuner/epochs")}
        if self.settings.model == OWN_MODEL:
            keras.utils.set_random_seed(self.seed)
            if not isinstance(model := hypermodel.build(hp), keras.Model):
                raise InputError(f"`hypermodel` must return a Keras model. It returned {model!r}.")
            return replace(self.task, arguments=arguments | {"model": model})
        assert isinstance(self.task, Classification)
        values = hypermodel._space.declare(hp)
        arguments |= {
            "routing": hypermodel._space.routing(values),
            "learning_rate": values["learning_rate"],
            "sizes": hypermodel._space.sizes(values),
        }
        return replace(
            self.task, arguments=arguments, builder=lambda: hypermodel._classifier(values)
        )


def is_stock(hypermodel: Any, task: Task) -> bool:
    """Whether it builds a classifier as those of `kc.tuning` do, so its trials are named models."""
    build = getattr(type(hypermodel), "build", None)
    return isinstance(task, Classification) and build is CapsuleHyperModel.build


def default_hypermodel(
    task: Classification, settings: ClassifierSettings, space: Mapping[str, Any] | None
) -> CapsuleHyperModel:
    builder = task.trainer(settings.backbone).builder(settings)
    model = named_model(settings.model, task.data.kind)
    model = model._replace(learning_rate=settings.learning_rate or model.learning_rate)
    classes, multi_label = len(task.data.class_names), task.labelling.multi_label
    if settings.backbone:
        builder()  # A backbone that cannot be loaded would fail every trial.
    sizes = model.sizes(settings.share_weights) | settings.sizes
    return CapsuleHyperModel(
        model, builder, classes, space, multi_label, sizes, settings.given_gradient
    )


def checked_hypermodel(
    hypermodel: Any, arguments: Arguments, space: Mapping[str, Any] | None, is_stock: bool
) -> keras_tuner.HyperModel:
    """A user's hypermodel, checked for all that would be ignored."""
    moot = ["space"] if space else []
    moot += [name for name in arguments if name == "model" or OPTIONS[name].builds]
    if moot := [name for name in moot if not (name == "precision" and is_stock)]:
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
    return hypermodel
