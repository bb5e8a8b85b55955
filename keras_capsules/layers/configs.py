"""Saving, copying and naming layers, whose classes may be a user's."""

import inspect
import json
from itertools import takewhile
from typing import Any, TypeVar

import keras

from keras_capsules._errors import InputError
from keras_capsules.layers.options import Options

_Layer = TypeVar("_Layer", bound=keras.Layer)
# Keras's own, and those that a search sets in each trial.
_NOT_IN_A_LABEL = (
    *("name", "trainable", "dtype", "return_coupling"),
    *("num_capsules", "capsule_dim", "iterations", "leaky"),
)


def is_ours(layer_class: type) -> bool:
    return layer_class.__module__.startswith("keras_capsules.")


def _argument_names(owner_class: Any) -> list[str]:
    _, *parameters = inspect.signature(owner_class.__init__).parameters.values()
    return [p.name for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]


def default_of(layer: keras.Layer, argument: str) -> Any:
    """In the nearest of our classes that names it."""
    ours = (each for each in type(layer).__mro__ if is_ours(each))
    named = (inspect.signature(each.__init__).parameters for each in ours)  # type: ignore[misc]
    return next(each[argument].default for each in named if argument in each)


def serialized(value: Any) -> Any:
    """Initialisers, regularisers, constraints, layers and squashes are all callable."""
    return keras.saving.serialize_keras_object(value) if callable(value) else value


def arguments(owner: Any, owner_class: type, **given: Any) -> dict[str, Any]:
    """A config of that class's own arguments: those `given`, or else the attributes so named."""
    names = _argument_names(owner_class)
    return {x: serialized(given[x] if x in given else getattr(owner, x)) for x in names}


def added_arguments(layer: keras.Layer, config: dict[str, Any]) -> dict[str, Any]:
    """The arguments beyond `config`: of our subclasses, and of a user's without `get_config`."""
    classes, names = type(layer).__mro__, []
    unsaved = list(takewhile(lambda each: "get_config" not in vars(each), classes))
    for subclass in classes:
        if "__init__" in vars(subclass) and (is_ours(subclass) or subclass in unsaved):
            known = {*config, *(Options._fields if is_ours(subclass) else ())}
            names += [name for name in _argument_names(subclass) if name not in known]
    if lost := [name for name in names if not hasattr(layer, name)]:
        raise InputError(
            f"{type(layer).__name__} cannot be saved or copied without its argument `{lost[0]}`. "
            f"Keep it as `self.{lost[0]}`, or write `get_config`."
        )
    return {name: getattr(layer, name) for name in names}


def copy_of(routing: _Layer, **changes: Any) -> _Layer:
    """A new, unbuilt layer for another layer or a builder to hold."""
    for argument in ("return_coupling", "return_activations"):
        if getattr(routing, argument) and not changes.get(argument):
            raise InputError(
                f"`routing` has `{argument}=True`, but a layer or a builder that holds a routing "
                "passes on only its capsules. Leave that out, or call the routing layer yourself."
            )
    return rebuilt(routing, **changes)


def rebuilt(routing: _Layer, **changes: Any) -> _Layer:
    """A new, unbuilt layer with the same arguments."""
    try:
        return type(routing).from_config(routing.get_config() | changes)
    except TypeError as error:
        if isinstance(error.__context__, InputError):  # Keras has wrapped the layer's own refusal.
            raise error.__context__ from None
        raise InputError(
            f"{type(routing).__name__} cannot be rebuilt from its config. Its `__init__` must "
            "take `num_capsules`, `capsule_dim` and `**kwargs`, and pass them on to Routing."
        ) from error


def label_of(routing: keras.Layer) -> str:
    """Such as `Mine(temperature=2.0)`: what tells it from the other layers of a search."""
    config = json.loads(
        json.dumps(routing.get_config(), default=keras.saving.serialize_keras_object)
    )
    # A search stores its labels, so those of routings without these options must stay.
    usual = {name: default_of(routing, name) for name in Options._fields}
    is_set = {
        k: v
        for k, v in config.items()
        if (v != usual[k] if k in usual else v is not None and v is not False)
    }
    # Unlike the other switches, this one is usually on.
    is_set |= {} if is_set.pop("coupling_gradient", False) else {"coupling_gradient": False}
    options = (f"{k}={v!r}" for k, v in is_set.items() if k not in _NOT_IN_A_LABEL)
    return f"{type(routing).__name__}({', '.join(options)})"
