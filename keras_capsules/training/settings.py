"""The choices that define a run."""

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras

from keras_capsules._errors import InputError, check_choice, check_integer, check_number
from keras_capsules._tokens import check_tokens
from keras_capsules.data.pipelines import check_augment
from keras_capsules.training.scoring import MONITORS

OWN_MODEL = "custom"
# These say how to build a named model.
BUILDER_SETTINGS = (
    "routing",
    "vectors",
    "train_vectors",
    "tokens",
    "max_length",
    "vocabulary_size",
    "precision",
)
_PRECISIONS = ("float32", "mixed_float16", "mixed_bfloat16")


@dataclass(frozen=True)
class Settings:
    """As stored in `run.json`. `None` is a default not yet filled in, or one that is moot."""

    model: str | None = None
    routing: Any = None
    reconstruction: bool | None = None
    augment: list[str] | None = None
    vectors: str | None = None
    train_vectors: bool | None = None
    tokens: str | None = None
    max_length: int | None = None
    vocabulary_size: int | None = None
    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    class_weight: Any = None
    monitor: str | None = None
    patience: int | None = None
    precision: str | None = None
    # The builder's further arguments, where a search chose them.
    sizes: dict[str, Any] | None = None


def check_settings(**arguments: Any) -> Settings:
    """`kc.train`'s arguments, checked and in the form that is stored."""
    given = {name: value for name, value in arguments.items() if value is not None}
    return Settings(**{name: _CHECKS[name](name, value) for name, value in given.items()})


def _describe_routing(_: str, routing: Any) -> Any:
    """A name as it is, and a layer as the JSON of its settings."""
    if not isinstance(routing, keras.Layer):
        return routing
    config = {k: v for k, v in routing.get_config().items() if k not in ("name", "dtype")}
    return json.loads(json.dumps({"class_name": type(routing).__name__, **config}))


def _describe_vectors(_: str, vectors: Any) -> str:
    return Path(vectors).name if isinstance(vectors, str | os.PathLike) else type(vectors).__name__


def _check_class_weight(name: str, weights: Any) -> Any:
    if isinstance(weights, Mapping):
        return {str(label): check_number(name, weight) for label, weight in weights.items()}
    if not isinstance(weights, str) or weights != "balanced":
        raise InputError(
            f"`{name}` must be 'balanced', or weights by class name. Received: {name}={weights!r}"
        )
    return weights


_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    "model": lambda _, model: OWN_MODEL if isinstance(model, keras.Model) else model,
    "routing": _describe_routing,
    "reconstruction": lambda _, flag: bool(flag),
    "augment": lambda _, names: check_augment(names),
    "vectors": _describe_vectors,
    "train_vectors": lambda _, flag: bool(flag),
    "tokens": lambda _, tokens: check_tokens(tokens),
    "max_length": check_integer,
    "vocabulary_size": check_integer,
    "epochs": check_integer,
    "batch_size": check_integer,
    "learning_rate": check_number,
    "class_weight": _check_class_weight,
    "monitor": lambda name, monitor: check_choice(name, monitor, MONITORS),
    "patience": check_integer,
    "precision": lambda name, precision: check_choice(name, precision, _PRECISIONS),
}
