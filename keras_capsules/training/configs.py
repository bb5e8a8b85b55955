"""How a user's model was built and compiled, so that no run is resumed with another."""

import hashlib
import json
import warnings
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import keras

from keras_capsules._errors import InputError
from keras_capsules._sublayers import attributes
from keras_capsules.training.optimizers import leaves, users_optimizer
from keras_capsules.training.runs.folder import RunFolder
from keras_capsules.training.runs.model_files import custom_objects, load_model
from keras_capsules.training.runs.record import Record

# From a place, such as `loss.delta`, to its value.
Config = dict[str, Any]
# These differ between processes, or have no effect on training that is under way.
_INCIDENTAL = (
    *("name", "seed", "dtype", "initializer", "module", "inbound_nodes", "input_layers"),
    *("output_layers", "run_eagerly", "steps_per_execution", "jit_compile", "shared_object_id"),
)
_LONGEST_VALUE, _MOST_NAMED = 80, 4
# For a model in memory, the places that training has changed, with their values before and after.
_CHANGED: weakref.WeakKeyDictionary[keras.Model, Config] = weakref.WeakKeyDictionary()


def config_of(model: keras.Model) -> Config:
    """As the user made it, without what a callback has changed since, such as a learning rate."""
    found, changed = _current(model), _CHANGED.get(model, {})
    return found | {k: before for k, (before, after) in changed.items() if found.get(k) == after}


@contextmanager
def noting_changes(model: keras.Model | None) -> Iterator[Config]:
    """Yields the config of a model that is about to be trained."""
    before = {} if model is None else config_of(model)
    try:
        yield before
    finally:
        if model is not None:
            after = _current(model)
            _CHANGED[model] = {k: (v, after[k]) for k, v in before.items() if after.get(k, v) != v}


def in_format_6(
    model: keras.Model, folder: RunFolder, record: Record, has_callbacks: bool
) -> Config:
    """What is known of a model whose run stored no config. Callbacks may have changed numbers."""
    if record.kind:  # Its stored model is not compiled.
        rate = record.settings.as_json(record.kind)["learning_rate"]
        return {"optimizer.learning_rate": rate} if rate and not has_callbacks else {}
    with warnings.catch_warnings(action="ignore"):  # About a `compile` of the user's own.
        stored = load_model(folder.model_file, custom_objects(model))
    return {
        place: value
        for place, value in (config_of(stored) if stored.compiled else {}).items()
        if place.startswith(("loss", "optimizer")) and (type(value) is str or not has_callbacks)
    }


def check_unchanged(then: Config, now: Config, path: Path) -> None:
    """A place that only one config has is no difference, since Keras's configs gain keys."""
    changes = [f"{k} was {v!r} and is {now[k]!r}" for k, v in then.items() if now.get(k, v) != v]
    if changes:
        raise InputError(
            f"Cannot resume {path}: {'; '.join(changes[:_MOST_NAMED])}. Resume with the original "
            "settings and model, or train into another folder."
        )


def _current(model: keras.Model) -> Config:
    parts: dict[str, Any] = {"optimizer": None}
    if optimizer := users_optimizer(model):
        compiled = model.get_compile_config() or {}
        # A `compile` of the user's own keeps its arguments in attributes.
        held = attributes(model, keras.Optimizer | keras.Loss)
        own = leaves(optimizer)
        parts = held | compiled | {"optimizer": own[0] if len(own) == 1 else optimizer}
    parts |= {"model": model.get_config()}
    found: Config = {"loss": "a dict"} if isinstance(parts.get("loss"), dict) else {}
    for name, part in parts.items():
        if name not in _INCIDENTAL:
            _add(found, name, keras.saving.serialize_keras_object(part))
    return json.loads(json.dumps(found))


def _add(found: Config, place: str, config: Any) -> None:
    if isinstance(config, dict) and "class_name" in config:
        found[place] = config["class_name"]
        config = config.get("config")
    if isinstance(config, dict):
        for key, value in config.items():
            if not key.endswith(_INCIDENTAL):
                _add(found, f"{place}.{key}", value)
    elif isinstance(config, list | tuple) and any(isinstance(x, dict) for x in config):
        found[place] = f"a list of {len(config)}"
        for index, value in enumerate(config):
            _add(found, f"{place}[{index}]", value)
    elif len(text := json.dumps(config)) > _LONGEST_VALUE:
        found[place] = f"{text[:20]}... ({hashlib.sha256(text.encode()).hexdigest()[:8]})"
    else:
        # An optimiser keeps its rate in float32.
        found[place] = float(f"{config:.7g}") if isinstance(config, float) else config
