"""The choices that define a classifier's run, and the check of each."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Literal

import keras

from keras_capsules._errors import InputError, check_choice, check_integer, check_number
from keras_capsules._tokens import DEFAULT_MAX_LENGTH, check_tokens
from keras_capsules.data.batching.augmentation import check_augment
from keras_capsules.data.words.vocabulary import DEFAULT_LIMIT
from keras_capsules.training.settings import OWN_MODEL, Arguments, Checks, Settings, check_text
from keras_capsules_options import OPTIONS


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


@dataclass(frozen=True, kw_only=True)
class ClassifierSettings(Settings):
    start_from: str = ""
    backbone: str = ""
    fine_tune: int | Literal["all"] = 0
    prefix: str | None = None
    routing: str | dict[str, Any] | None = None
    # 0 leaves it to the routing.
    iterations: int = 0
    pooled: bool = False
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
    batch_size: int = 0
    # `None` where the user's optimiser follows a schedule of its own.
    learning_rate: float | None = None
    class_weight: str | dict[str, float] = field(default_factory=dict)
    refit: bool = False
    precision: str = "float32"
    # The builder's further arguments, where the data's size or a search chose them.
    sizes: dict[str, Any] = field(default_factory=dict)
    # With `fine_tune`, the epochs that train the head alone, before those of `epochs`.
    head_epochs: int = 0
    # The share of a text's stored features that each training step hides.
    token_dropout: float = 0.0

    elsewhere = "applies only to data from `kc.data.from_batches`. Leave it out."
    checks: ClassVar[Checks] = Settings.checks | {
        "start_from": _check_run,
        "backbone": _check_backbone,
        "fine_tune": _check_fine_tune,
        "prefix": check_text,
        "routing": lambda _, routing: _described(routing),
        "augment": _check_augment,
        "vectors": _describe_vectors,
        "tokens": lambda _, tokens: check_tokens(tokens),
        "learning_rate": check_number,
        "class_weight": _check_class_weight,
        "precision": partial(check_choice, choices=("float32", "mixed_float16", "mixed_bfloat16")),
    }

    @property
    def given_gradient(self) -> bool | None:
        """`coupling_gradient` as a builder takes it."""
        return None if self.coupling_gradient == "auto" else bool(self.coupling_gradient)

    def _comparable(self, name: str, argument: Any) -> Any:
        return _brought_up_to_date(getattr(self, name), argument)

    def _objection(self, name: str, kind: str | None) -> str | None:
        if (option := OPTIONS.get(name)) is None:
            return None
        if option.backbone and not self.backbone:
            return "applies only with a `backbone`. Give one, or leave it out."
        if option.backbone is False and self.backbone:
            return "applies only without a `backbone`. Leave one of them out."
        is_own = self.model == OWN_MODEL
        if (option.kinds and kind not in option.kinds) or (option.builds and is_own):
            return f"does not apply to {'your own model of ' * is_own}{kind}s. Leave it out."
        return None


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


def augmentation_of(settings: ClassifierSettings, arguments: Arguments) -> list[str | keras.Layer]:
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
