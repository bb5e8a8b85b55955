"""The choices that define a run, and the check of each."""

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import keras

from keras_capsules._errors import InputError, check_choice, check_integer, check_number
from keras_capsules._tokens import DEFAULT_MAX_LENGTH, check_tokens
from keras_capsules.data.augmentation import check_augment
from keras_capsules.data.vocabulary import DEFAULT_LIMIT
from keras_capsules_options import OPTIONS

# Options by name, as a caller passed them. `None` means not given.
Arguments = Mapping[str, Any]
OWN_MODEL = "custom"


@dataclass(frozen=True, kw_only=True)
class Settings:
    """`OPTIONS` explains most of these. Where a method takes `kind`, that of batches is `None`.

    A field's default also stands for the runs stored before the field existed, so it must never
    change. To give new runs another value, return that from the task's `default_settings`.
    """

    model: str
    start_from: str = ""
    backbone: str = ""
    fine_tune: int | Literal["all"] = 0
    prefix: str | None = None
    routing: str | dict[str, Any] | None = None
    # "auto" leaves it to the builder.
    coupling_gradient: bool | Literal["auto"] = True
    share_weights: bool = False
    reconstruction: bool = False
    augment: list[str | dict[str, Any]] = field(default_factory=list)
    vectors: str = ""
    train_vectors: bool = False
    tokens: str = "words"
    # 0 leaves it to the backbone's files.
    max_length: int = DEFAULT_MAX_LENGTH
    vocabulary_size: int = DEFAULT_LIMIT
    epochs: int
    batch_size: int = 0
    # `None` where the user's optimiser follows a schedule of its own.
    learning_rate: float | None = None
    class_weight: str | dict[str, float] = field(default_factory=dict)
    monitor: str
    mode: Literal["", "max", "min"] = ""
    patience: int = 0
    refit: bool = False
    precision: str = "float32"
    # The builder's further arguments, where the data's size or a search chose them.
    sizes: dict[str, Any] = field(default_factory=dict)
    # For a run on batches, the names of the model's losses.
    losses: list[str] = field(default_factory=list)
    # With `fine_tune`, the epochs that train the head alone, before those of `epochs`.
    head_epochs: int = 0
    # The share of a text's stored features that each training step hides.
    token_dropout: float = 0.0

    @property
    def direction(self) -> str:
        return self.mode or ("min" if self.monitor == "loss" else "max")

    @property
    def given_gradient(self) -> bool | None:
        """`coupling_gradient` as a builder takes it."""
        return None if self.coupling_gradient == "auto" else bool(self.coupling_gradient)

    def as_json(self, kind: str | None) -> dict[str, Any]:
        """Every setting, with `None` for those that do not apply."""
        return {k: None if self._objection(k, kind) else v for k, v in asdict(self).items()}

    def with_arguments(self, arguments: Arguments, kind: str | None) -> "Settings":
        """These settings, changed where an argument differs. One with no effect is refused."""
        given = check_arguments(arguments)
        stored = {name: _brought_up_to_date(getattr(self, name), arguments[name]) for name in given}
        changed = replace(self, **{k: value for k, value in given.items() if value != stored[k]})
        for name, value in given.items():
            if value and (objection := changed._objection(name, kind)):
                raise InputError(f"`{name}` {objection}")
        return changed

    def _objection(self, name: str, kind: str | None) -> str | None:
        """Why a setting does not apply, if it does not."""
        if (option := OPTIONS.get(name)) is None:
            return None
        if option.loaded not in (None, kind is not None):
            source = "load" if option.loaded else "from_batches"
            return f"applies only to data from `kc.data.{source}`. Leave it out."
        if option.backbone and not self.backbone:
            return "applies only with a `backbone`. Give one, or leave it out."
        if option.backbone is False and self.backbone:
            return "applies only without a `backbone`. Leave one of them out."
        is_own = self.model == OWN_MODEL
        if option.kind not in (None, kind) or (option.builds and is_own):
            return f"does not apply to {'your own model of ' * is_own}{kind}s. Leave it out."
        return None


def _check_text(name: str, text: Any) -> str:
    if not isinstance(text, str):
        raise InputError(f"`{name}` must be a string. Received: {name}={text!r}")
    return text


def _described(layer: Any) -> Any:
    """A layer as the JSON of its settings, and anything else as it is."""
    if not isinstance(layer, keras.Layer):
        return layer
    config = {k: v for k, v in layer.get_config().items() if k not in ("name", "dtype")}
    described = {"class_name": type(layer).__name__, **config}
    return json.loads(json.dumps(described, default=keras.saving.serialize_keras_object))


def _check_augment(_: str, augment: Any) -> list[Any]:
    return [_without_incidentals(_described(step)) for step in check_augment(augment)]


def _without_incidentals(config: Any) -> Any:
    """Names and seeds are drawn anew in each process, and the run's seed replaces a layer's."""
    if isinstance(config, dict):
        kept = config.keys() - {"name", "dtype", "seed", "build_config", "shared_object_id"}
        return {key: _without_incidentals(value) for key, value in config.items() if key in kept}
    return list(map(_without_incidentals, config)) if isinstance(config, list) else config


def _describe_vectors(_: str, vectors: Any) -> str:
    return Path(vectors).name if isinstance(vectors, str | os.PathLike) else type(vectors).__name__


def _check_backbone(name: str, backbone: Any) -> str:
    if not isinstance(backbone, str | os.PathLike) or not os.fspath(backbone):
        raise InputError(
            f"`{name}` must be a name or a folder. For a Keras model, pass `model=kc.models."
            f"backbone_capsnet(base, classes)`. Received: {name}={backbone!r}"
        )
    folder = Path(backbone).expanduser()
    return str(folder.absolute()) if folder.is_dir() else os.fspath(backbone)


def _check_run(name: str, run: Any) -> str:
    path = getattr(run, "path", run)
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise InputError(f"`{name}` must be a run or its folder. Received: {name}={run!r}")
    return str(Path(path).expanduser().resolve())


def _check_fine_tune(name: str, layers: Any) -> int | str:
    """`True` is not stored as it is, since it would equal one layer."""
    return "all" if layers is True else check_integer(name, layers or 0, 0)


def _check_class_weight(name: str, weights: Any) -> Any:
    if isinstance(weights, Mapping):
        return {str(label): check_number(name, weight) for label, weight in weights.items()}
    if not isinstance(weights, str) or weights not in ("balanced", "none"):
        raise InputError(
            f"`{name}` must be 'balanced', 'none', or weights by class name. "
            f"Received: {name}={weights!r}"
        )
    return {} if weights == "none" else weights


# From an option's name and an argument to the JSON value that a run stores.
_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    "model": lambda _, model: OWN_MODEL if isinstance(model, keras.Model) else model,
    "start_from": _check_run,
    "backbone": _check_backbone,
    "fine_tune": _check_fine_tune,
    "prefix": _check_text,
    "routing": lambda _, routing: _described(routing),
    "augment": _check_augment,
    "vectors": _describe_vectors,
    "tokens": lambda _, tokens: check_tokens(tokens),
    "learning_rate": check_number,
    "class_weight": _check_class_weight,
    # It is always measured on validation data, so Keras's name for that means the same.
    "monitor": lambda name, monitor: _check_text(name, monitor).removeprefix("val_"),
    "mode": partial(check_choice, choices=("max", "min")),
    "precision": partial(check_choice, choices=("float32", "mixed_float16", "mixed_bfloat16")),
    **{name: check_integer for name, option in OPTIONS.items() if option.flag is int},
    **{name: lambda _, on: bool(on) for name, option in OPTIONS.items() if option.flag is bool},
}


def check_arguments(arguments: Arguments) -> dict[str, Any]:
    """The arguments that were given, checked and in the form that is stored."""
    given = {name: value for name, value in arguments.items() if value is not None}
    return {k: _CHECKS[k](k, v) if k in OPTIONS else v for k, v in given.items()}


def _brought_up_to_date(stored: Any, given: Any) -> Any:
    """A stored layer, with the config keys that its class has gained since at their defaults."""
    if isinstance(stored, list):
        steps = check_augment(given)
        return _without_incidentals(
            [*map(_brought_up_to_date, stored, steps), *stored[len(steps) :]]
        )
    if isinstance(stored, dict) and stored.get("class_name") == type(given).__name__:
        return _described(_rebuilt(type(given), stored))
    return stored


def _rebuilt(layer_class: type[keras.Layer], described: dict[str, Any]) -> keras.Layer:
    return layer_class.from_config({k: v for k, v in described.items() if k != "class_name"})


def augmentation_of(settings: Settings, arguments: Arguments) -> list[str | keras.Layer]:
    """The augmentation as it was given or, for a resumed run that was given none, as stored."""
    if arguments.get("augment") is not None:
        return check_augment(arguments["augment"])
    steps: list[str | keras.Layer] = []
    for step in settings.augment:
        if isinstance(step, str):
            steps.append(step)
        elif layer_class := getattr(keras.layers, step["class_name"], None):
            steps.append(_rebuilt(layer_class, step))
        else:
            raise InputError(
                f"The run augments with a layer of your own, {step['class_name']}. To resume it, "
                "pass the same `augment` again."
            )
    return steps
