"""Turning a trial's hyperparameters into a training job."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import keras
import keras_tuner

from keras_capsules._errors import InputError
from keras_capsules.data.examples import Data
from keras_capsules.training.assembly import check_model_fits
from keras_capsules.training.folder import RunFolder
from keras_capsules.training.job import Job
from keras_capsules.training.modalities import MODALITIES
from keras_capsules.training.records import new_settings
from keras_capsules.training.settings import BUILDER_SETTINGS, OWN_MODEL, Settings, check_settings
from keras_capsules.tuning.hypermodels import CapsuleHyperModel
from keras_capsules.tuning.space import sizes_of


@dataclass(frozen=True)
class Trials:
    """What every trial of a search shares. `data` has no test split."""

    data: Data
    hypermodel: keras_tuner.HyperModel
    given: Settings
    seed: int

    @property
    def settings(self) -> Settings:
        return new_settings(self.given, self.data)

    def job(self, hp: keras_tuner.HyperParameters, folder: RunFolder) -> Job:
        hypermodel, data = self.hypermodel, self.data
        given = replace(self.given, epochs=hp.values.get("tuner/epochs", self.given.epochs))
        if given.model == OWN_MODEL:
            keras.utils.set_random_seed(self.seed)
            model = hypermodel.build(hp)
            return Job(data, folder, given, self.seed, lambda _: model, model, verbose=False)
        values = hypermodel._space.declare(hp)
        given = replace(
            given,
            routing=check_settings(routing=hypermodel._space.routing(values)).routing,
            learning_rate=values["learning_rate"],
            sizes=sizes_of(values),
        )

        def build(_: Settings) -> keras.Model:
            model = hypermodel._classifier(values)
            hypermodel._adapt(model, data.train.inputs)
            return model

        return Job(data, folder, given, self.seed, build, verbose=False)


def plan_trials(
    data: Data, hypermodel: Any, space: Mapping[str, Any] | None, options: dict[str, Any], seed: int
) -> Trials:
    """Checks everything that would make every trial fail."""
    data, given = replace(data, test=None), check_settings(**options)
    if hypermodel is None:
        builder = MODALITIES[data.kind].builder(
            data, new_settings(given, data), options.get("vectors")
        )
        classes, multi_label = len(data.class_names), data.train.multi_label
        hypermodel = CapsuleHyperModel(data.kind, builder, classes, space, multi_label)
        return Trials(data, hypermodel, given, seed)

    is_stock = getattr(type(hypermodel), "build", None) is CapsuleHyperModel.build
    moot = [name for name in BUILDER_SETTINGS if options.get(name) is not None]
    if moot := ["space"] if space else [n for n in moot if not (is_stock and n == "precision")]:
        raise InputError(
            f"`{moot[0]}` applies only to the default hypermodel. Set it in your `hypermodel`."
        )
    stock_fits = (keras_tuner.HyperModel.fit, CapsuleHyperModel.fit)
    if isinstance(hypermodel, keras_tuner.HyperModel) and type(hypermodel).fit not in stock_fits:
        raise InputError(
            "kc.tune trains each trial itself, and would skip your hypermodel's `fit`. "
            "Give it to one of KerasTuner's own tuners."
        )
    if is_stock:
        check_model_fits(hypermodel._classifier(hypermodel._space.defaults), data)
    elif not isinstance(hypermodel, keras_tuner.HyperModel):
        if not callable(hypermodel) or isinstance(hypermodel, keras.Model | type):
            raise InputError(
                "`hypermodel` must be a KerasTuner HyperModel, or a function from `hp` to a model. "
                f"Received: {hypermodel!r}"
            )
        build, hypermodel = hypermodel, keras_tuner.HyperModel()
        hypermodel.build = build
    return Trials(data, hypermodel, given if is_stock else replace(given, model=OWN_MODEL), seed)
