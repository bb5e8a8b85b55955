"""Settling what a search is: from its arguments and, when it is resumed, from its folder."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import keras
import keras_tuner

from keras_capsules._errors import InputError, check_choice
from keras_capsules.classification.record import ClassifierRecord
from keras_capsules.classification.task import Classification
from keras_capsules.models.names import named_model
from keras_capsules.training.configs import check_unchanged, config_of
from keras_capsules.training.runs.search_record import SearchRecord
from keras_capsules.training.settings import OWN_MODEL, Arguments
from keras_capsules.training.task import Task
from keras_capsules.tuning.folder import SearchFolder
from keras_capsules.tuning.hypermodels import CapsuleHyperModel
from keras_capsules.tuning.oracles import ALGORITHMS
from keras_capsules.tuning.search import Search
from keras_capsules.tuning.space import Space, stored_spans
from keras_capsules_options import OPTIONS

_DEFAULTS = {"algorithm": "random", "trials": 20, "seed": 0}


def plan_search(
    task: Task, folder: SearchFolder, resume: bool, hypermodel: Any, space: Any, chosen: Arguments
) -> Search:
    """`chosen` has the keys of `_DEFAULTS`, with `None` for what was not given."""
    stored = folder.read() if resume else None
    arguments = {name: value for name, value in task.arguments.items() if value is not None}
    if is_own := hypermodel is not None:
        hypermodel, model = _checked_hypermodel(hypermodel, task, arguments, space)
        arguments |= {"model": model, "share_weights": False}  # No default changes its models.
    elif not isinstance(task, Classification):
        raise InputError(
            "A search on batches needs a `hypermodel`: a function from `hp` to a compiled model, "
            "or a KerasTuner HyperModel."
        )
    elif stored:
        arguments = _what_trials_need(stored, arguments) | arguments
        space = _resumed_space(stored, space)
    task.arguments, task.home = arguments, folder.path
    if stored:
        task.match(folder.any_run(), stored.data_fingerprint)
        folder.kind = task.kind  # The data may have been read again, as the search read it.
    described = task.describe_data()
    defaults: Any = stored.settings if stored else task.default_settings(folder.path)
    if isinstance(task, Classification) and not stored:
        defaults = replace(defaults, refit=False)  # A search keeps the very model that won it.
    settings = defaults.with_arguments(arguments, task.kind)
    if not is_own and isinstance(task, Classification):
        hypermodel = _default_hypermodel(task, settings, space)
    if stored and settings.model != OWN_MODEL:
        hypermodel._space.earlier_gradients = _gradients_of_trials(stored, folder)
    vectors = arguments.get("vectors")
    file = Path(vectors).expanduser().absolute() if isinstance(vectors, str | os.PathLike) else None
    earlier = {name: getattr(stored, name) for name in _DEFAULTS} if stored else _DEFAULTS
    chosen = {**earlier, **{name: value for name, value in chosen.items() if value is not None}}
    check_choice("algorithm", chosen["algorithm"], ALGORITHMS)
    record = SearchRecord(
        data_fingerprint=described["data_fingerprint"],
        loading=described["loading"],
        settings=settings,
        vectors_file=str(file) if file else None,
        has_own_hypermodel=is_own,
        space=[],  # The oracle fills in this and the state.
        state={"oracle": {}, "trials": []},
        **chosen,
    )
    search = Search(task, hypermodel, record, folder)
    if is_own:
        _check_first_trial(search, stored)
    return search


def _default_hypermodel(task: Classification, settings: Any, given: Any) -> CapsuleHyperModel:
    builder = task.trainer(settings.backbone).builder(settings)
    if settings.backbone:
        builder()  # A backbone that cannot be loaded would fail every trial.
    model = named_model(settings.model, task.data.kind)
    model = model._replace(learning_rate=settings.learning_rate or model.learning_rate)
    sizes = model.sizes(settings.share_weights) | settings.sizes
    space = Space(model, len(task.data.class_names), given, sizes, settings.given_gradient)
    space.defaults["batch_size"] = settings.batch_size
    return CapsuleHyperModel(builder, space, task.labelling.multi_label)


def _checked_hypermodel(
    hypermodel: Any, task: Task, arguments: Arguments, space: Any
) -> tuple[keras_tuner.HyperModel, str]:
    """A user's hypermodel, checked for all that would be ignored, and the name of its model."""
    build = getattr(type(hypermodel), "build", None)
    is_stock = isinstance(task, Classification) and build is CapsuleHyperModel.build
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
    return hypermodel, hypermodel._space.builder if is_stock else OWN_MODEL


def _check_first_trial(search: Search, stored: SearchRecord | None) -> None:
    """Refuses what would fail every trial, or would score new ones by another loss than the old."""
    hp, settings, folder = keras_tuner.HyperParameters(), search.record.settings, search.folder
    if stored and stored.state["trials"]:
        hp = hp.from_config(stored.state["trials"][0]["hyperparameters"])
    task = search.task_of(hp)
    task.check(task.model_for(settings), settings)
    if stored and task.own_model and folder.trial(0).checkpoint_file.exists():
        then = folder.trial(0).read_checkpoint().notes.get("config", {})
        check_unchanged(then, config_of(task.own_model), folder.path)


def _gradients_of_trials(stored: SearchRecord, folder: SearchFolder) -> dict[str, bool]:
    """Later trials of a routing must train as its earlier ones did, whatever the default is now."""
    found = {}
    for trial in stored.state["trials"]:
        with suppress(InputError, FileNotFoundError):  # A trial that failed may have no record.
            record = folder.trial(trial["trial_id"]).read_record(ClassifierRecord)
            routing: Any = record.settings.routing
            name = trial["hyperparameters"]["values"]["routing"]
            found[name] = routing.get("coupling_gradient", True)
    return found


def _what_trials_need(stored: SearchRecord, arguments: Arguments) -> dict[str, Any]:
    """The arguments that the settings only name."""
    if stored.has_own_hypermodel:
        raise InputError("The search has a hypermodel of your own. Pass it again as `hypermodel`.")
    if not stored.settings.vectors or "vectors" in arguments:
        return {}
    if stored.vectors_file is None or not Path(stored.vectors_file).is_file():
        raise InputError(
            f"The search uses the word vectors {stored.settings.vectors!r}, which its folder does "
            "not hold. Give them again with --vectors (`vectors=`)."
        )
    return {"vectors": stored.vectors_file}


def _resumed_space(stored: SearchRecord, given: Any) -> Any:
    spans = stored_spans(stored.space)
    layers = [name for name in spans.get("routing", ()) if name.endswith(")")]
    if layers and not (isinstance(given, Mapping) and "routing" in given):
        raise InputError(
            f"The search tries a routing layer, {layers[0]}, which its folder does not hold. Give "
            "the same `space` again."
        )
    return spans | dict(given or {}) if isinstance(given, Mapping | None) else given
