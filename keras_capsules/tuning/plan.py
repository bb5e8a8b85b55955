"""Settling what a search is: from its arguments and, when it is resumed, from its folder."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import keras_tuner

from keras_capsules._errors import InputError, check_choice
from keras_capsules.classification.record import ClassifierRecord
from keras_capsules.classification.task import Classification
from keras_capsules.training.configs import check_same_model
from keras_capsules.training.job import OTHER_DATA_ADVICE
from keras_capsules.training.runs.search_record import DEFAULT_TRIALS, SearchRecord
from keras_capsules.training.settings import OWN_MODEL, Arguments
from keras_capsules.training.task import Task
from keras_capsules.tuning.folder import SearchFolder
from keras_capsules.tuning.oracles import ALGORITHMS
from keras_capsules.tuning.space import stored_spans
from keras_capsules.tuning.trials import Trials, checked_hypermodel, default_hypermodel, is_stock


def plan_search(
    task: Task,
    folder: SearchFolder,
    stored: SearchRecord | None,
    hypermodel: Any,
    space: Mapping[str, Any] | None,
    algorithm: str | None,
    count: int | None,
    seed: int | None,
) -> tuple[Trials, SearchRecord]:
    """The record's space and state are left empty, for the oracle to fill in."""
    arguments = {name: value for name, value in task.arguments.items() if value is not None}
    is_own, stock = hypermodel is not None, is_stock(hypermodel, task)
    if is_own:
        hypermodel = checked_hypermodel(hypermodel, arguments, space, stock)
        arguments |= {"model": hypermodel._space.builder if stock else OWN_MODEL}
    elif not isinstance(task, Classification):
        raise InputError(
            "A search on batches needs a `hypermodel`: a function from `hp` to a compiled model, "
            "or a KerasTuner HyperModel."
        )
    elif stored:
        arguments = _what_trials_need(stored, arguments) | arguments
        space = _resumed_space(stored, space)
    task.arguments = arguments
    if stored:
        task.match(folder.any_run(), stored.data_fingerprint)
    described = task.describe_data()
    defaults: Any = stored.settings if stored else task.default_settings(folder.path)
    if isinstance(task, Classification) and not stored:
        defaults = replace(defaults, refit=False)  # A search keeps the very model that won it.
    settings = defaults.with_arguments(arguments, task.kind)
    if not is_own and isinstance(task, Classification):
        hypermodel = default_hypermodel(task, settings, space)
    if stored and settings.model != OWN_MODEL:
        hypermodel._space.earlier_gradients = _gradients_of_trials(stored, folder)
    vectors = arguments.get("vectors")
    file = Path(vectors).expanduser().absolute() if isinstance(vectors, str | os.PathLike) else None
    if algorithm is None:
        algorithm = stored.algorithm if stored else "random"
    record = SearchRecord(
        data_fingerprint=described["data_fingerprint"],
        loading=described["loading"],
        space=[],
        algorithm=check_choice("algorithm", algorithm, ALGORITHMS),
        seed=seed if seed is not None else stored.seed if stored else 0,
        settings=settings,
        trials=count or (stored.trials if stored else DEFAULT_TRIALS),
        vectors_file=str(file) if file else None,
        has_own_hypermodel=is_own,
        state={"oracle": {}, "trials": []},
    )
    trials = Trials(task, hypermodel, settings, record.seed)
    if is_own:  # What would fail every trial is refused now.
        first = trials.task_of(_first_values(stored))
        first.check(first.model_for(settings), settings)
        # Or the new trials' scores could be of another loss than those that are finished.
        default = folder.trial(0)
        if stored and first.own_model and default.checkpoint_file.exists():
            check_same_model(
                first.own_model, default.read_checkpoint().notes.get("config", {}), folder.path
            )
    return trials, record


def _first_values(stored: SearchRecord | None) -> keras_tuner.HyperParameters:
    """Those of the first trial, which are the defaults when a search begins."""
    found = keras_tuner.HyperParameters()
    for trial in stored.state["trials"][:1] if stored else ():
        found = keras_tuner.HyperParameters.from_config(trial["hyperparameters"])
    return found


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


def check_same_search(
    stored: SearchRecord, planned: SearchRecord, kind: str | None, path: Path
) -> None:
    def identity(search: SearchRecord) -> dict[str, Any]:
        # A hyperparameter's default decides only the first trial, which the state holds.
        space = [{**entry["config"], "default": None} for entry in search.space]
        found = {"data": search.data_fingerprint, "space": space, "algorithm": search.algorithm}
        return json.loads(json.dumps(found | {"seed": search.seed} | search.settings.as_json(kind)))

    then, now = identity(stored), identity(planned)
    if differing := [name for name in then if now[name] != then[name]]:
        advice = "Resume with the original ones, which search.json lists, or use another folder."
        raise InputError(
            f"Cannot resume {path}: this search differs in its {', '.join(differing)}. "
            f"{OTHER_DATA_ADVICE if differing == ['data'] else advice}"
        )
