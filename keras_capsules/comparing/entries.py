"""The models of a comparison, each as the settings of `kc.train` that make it."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import keras
import numpy as np

from keras_capsules._errors import InputError
from keras_capsules.classification.settings import ClassifierSettings
from keras_capsules.layers.names import ROUTINGS, named_routing
from keras_capsules.models.names import MODELS
from keras_capsules.training.runs.parsing import Json
from keras_capsules_options import OPTIONS

# `model` may also be a function from a fold's data to a new model.
Entry = dict[str, Any]

USUAL: dict[str, Entry] = {
    "capsules": {},
    "one-pass": {"iterations": 1},
    "pooled": {"pooled": True},
    "baseline": {"baseline": True},
}
# The arguments of `kc.train` that are passed on beside its settings.
OF_JOBS = ("strategy", "callbacks", "tensorboard")
_OF_A_BASELINE = ("baseline", "class_weight", "monitor", "refit")
_OF_A_PROBE = ("backbone", "prefix", "max_length", "precision")
# In a record, it marks a value that JSON cannot hold, and that resuming must be given again.
_GIVEN = "given in Python"
_INSTEAD = {
    "seed": "Give `seeds`: their number, or a list of them.",
    "rival": 'The baseline is one of the `models`, named "baseline".',
}


def entries_of(models: Any) -> dict[str, Entry]:
    if isinstance(models, list | tuple) and all(isinstance(name, str) for name in models):
        pairs = [(name, name) for name in models]
    else:
        pairs = list(models.items()) if isinstance(models, Mapping) else []
    if not pairs or not all(isinstance(name, str) and name.strip() for name, _ in pairs):
        raise InputError(
            "`models` must be a list of names, or a dict from each name to settings of `kc.train` "
            f"or to a function that builds a model. Received: {models=}"
        )
    check_distinct([name for name, _ in pairs])
    found = {name: _entry(model) for name, model in pairs}
    if any("refit" in entry for entry in found.values()):
        raise InputError(
            "Either every model refits or none does. Give `refit` to `compare` itself."
        )
    return found


def check_distinct(names: list[str]) -> None:
    """Some systems would give two names one folder if they differ only in case."""
    folded = [name.casefold() for name in names]
    if twice := [name for name in names if folded.count(name.casefold()) > 1]:
        raise InputError(f"Two models are named {twice[0]!r}. Give each a name of its own.")


def _entry(model: Any) -> Entry:
    if not isinstance(model, str):
        is_settings = isinstance(model, Mapping)
        return checked_settings(model if is_settings else {"model": model}, "baseline")
    if model in USUAL or model in MODELS:
        return USUAL.get(model, {"model": model})
    with suppress(InputError):
        return {"routing": named_routing(model) and model}
    raise InputError(
        f"There is no model named {model!r}. The names are {', '.join(USUAL)}; the routings "
        f"{', '.join(ROUTINGS)}; and the builders {', '.join(MODELS)}."
    )


def checked_settings(settings: Mapping[str, Any], *further: str) -> Entry:
    given = {name: value for name, value in settings.items() if value is not None}
    if unknown := sorted(given.keys() - {*OPTIONS, *OF_JOBS, *further}):
        remedy = _INSTEAD.get(unknown[0], f"The settings are {', '.join(OPTIONS)}.")
        raise InputError(f"A comparison takes no `{unknown[0]}`. {remedy}")
    model = given.get("model", "")
    if isinstance(model, keras.Layer) or not (isinstance(model, str) or callable(model)):
        raise InputError(
            "Each fold needs a new model, so give a function that takes the fold's data and builds "
            f"one, such as `lambda data: build()`. Received a {type(model).__name__}."
        )
    return given


def merged(settings: Entry, own: Entry) -> Entry:
    """A model's own settings, over those of all the models. Few of them apply to a baseline."""
    entry = settings | own
    if not entry.get("baseline"):
        return entry
    names = (*_OF_A_BASELINE, *_OF_A_PROBE * ("backbone" in entry))
    return {name: entry[name] for name in names if name in entry}


def described(entry: Entry) -> Json:
    """As a record holds it. Describing that changes nothing."""
    return {name: _described(name, value) for name, value in entry.items()}


def _described(name: str, value: Any) -> Any:
    def plain(other: Any) -> Any:
        return other.item() if isinstance(other, np.generic) else os.fspath(other)

    with suppress(TypeError):
        return json.loads(json.dumps(value, default=plain))
    is_setting = name in OPTIONS and name != "model"
    return {_GIVEN: ClassifierSettings.checked({name: value})[name] if is_setting else name}


def check_given(name: str, entry: Entry) -> None:
    """Refuses to train a stored model whose function or layers this call was not given."""
    if lost := [k for k, v in entry.items() if isinstance(v, dict) and _GIVEN in v]:
        raise InputError(
            f"{name!r} has runs left to do, and its `{lost[0]}` was given in Python. Pass that to "
            "`kc.compare` again."
        )
