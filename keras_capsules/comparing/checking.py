"""Refusing, before any training, what would fail in every run or make the comparison unfair."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import keras

from keras_capsules._errors import InputError
from keras_capsules.classification.task import Classification
from keras_capsules.comparing.entries import check_given
from keras_capsules.comparing.fitting import Fit
from keras_capsules.comparing.folder import Key, Outcome
from keras_capsules.data.loading import quietly
from keras_capsules.data.seen import is_seen
from keras_capsules.training.configs import check_unchanged, config_of
from keras_capsules.training.custom import CustomSettings
from keras_capsules.training.randomness import keeping_callers_generators


class _FunctionFailed(Exception):
    """It may fail on this fold alone, so its runs are left to list the error."""


@keeping_callers_generators()
def check_models(fits: list[Fit], done: dict[Key, Outcome], metric: str, direction: Any) -> None:
    """Builds and tries the model of each. `done` holds the runs that there are already."""
    losses = set()
    for fit in fits:
        check_given(fit.key.model, fit.entry)
        data = fit.folds.data(fit.key.fold, fit.key.seed)
        with _naming(fit.key.model), quietly():
            if fit.entry.get("baseline"):
                fit.baseline_task(data)
                continue
            fit = _guarded(fit)
            task = (job := fit.job(data)).task
            settings = job.new_settings()
            task.check(model := task.model_for(settings), settings)
            if task.own_model:
                _check_function(fit, model, done)
            if isinstance(task, Classification):
                _check_start(task, fit)
            elif isinstance(settings, CustomSettings) and not data.class_names:
                losses.add(repr(keras.saving.serialize_keras_object(model.loss)))
                if metric != settings.monitor:
                    task.check(model, replace(settings, monitor=metric, mode=direction))
    if metric == "loss" and len(losses) > 1:
        raise InputError(
            "The models have different losses, which cannot be compared. Compile them with one "
            "metric, and name it as `metric` or `monitor`."
        )


@contextmanager
def _naming(model: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"The model {model!r} cannot be compared: {error}") from None
    except _FunctionFailed:
        pass


def _guarded(fit: Fit) -> Fit:
    if not callable(function := fit.entry.get("model")):
        return fit
    if not _takes_one_argument(function):
        raise InputError("Its function must take one argument, the fold's data.")

    def build(data: Any) -> Any:
        try:
            return function(data)
        except Exception as error:
            raise _FunctionFailed from error

    return replace(fit, entry=fit.entry | {"model": build})


def _takes_one_argument(function: Any) -> bool:
    try:
        return bool(inspect.signature(function).bind(None))
    except TypeError:
        return False


def _check_function(fit: Fit, model: keras.Model, done: dict[Key, Outcome]) -> None:
    """Called again, it must give a new model, and the kind that it gave for a finished run."""
    finished = (key for key in done if key.model == fit.key.model and not done[key].error)
    key = next(finished, fit.key)
    other: Any = replace(fit, key=key).job(fit.folds.data(key.fold, key.seed)).task.own_model
    if other is model or {*map(id, other.trainable_weights)} & {*map(id, model.weights)}:
        raise InputError(
            "Its function returns the same weights each time, so each fold would learn from the "
            "others. Make the model and all its trainable layers inside the function."
        )
    check_unchanged(done.get(key, Outcome()).config, config_of(other), fit.home)


def _check_start(task: Classification, fit: Fit) -> None:
    held_out = fit.folds.pool or task.data.test
    if held_out and len(task.inherited) and (count := is_seen(held_out, task.inherited).sum()):
        raise InputError(
            f"The run in `start_from` was trained on {count:,} of the examples that are to be held "
            "out, or on their groups. Start from a run of other data."
        )
