"""Each training option, defined once: its type, its check and its help."""

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import MISSING, asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal

import keras

from keras_capsules._errors import InputError, check_choice, check_integer, check_number
from keras_capsules._tokens import DEFAULT_MAX_LENGTH, check_tokens
from keras_capsules.data.augmentation import check_augment
from keras_capsules.data.vocabulary import DEFAULT_LIMIT

# Options by name, as a caller passed them. `None` means not given.
Arguments = Mapping[str, Any]
OWN_MODEL = "custom"
# Every one but the loss is better when higher.
MONITORS = ("accuracy", "balanced_accuracy", "macro_f1", "micro_f1", "loss")
_PRECISIONS = ("float32", "mixed_float16", "mixed_bfloat16")


@dataclass(frozen=True)
class Option:
    """How a field of `Settings` is given.

    Attributes:
        check: From the option's name and an argument to the JSON value that a run stores.
        help: Its entry in the docstring of `kc.train`.
        kind: The one kind of input that it applies to, if it does not apply to all.
        builds: It says how to build a named model, so it does not apply to a user's own.
        searched: A search varies it, so `kc.tune` takes it in `space`.
        backbone: Whether it applies only with a backbone, or only without one. `None` is both.
    """

    check: Callable[[str, Any], Any]
    help: str
    kind: str | None = None
    builds: bool = False
    searched: bool = False
    backbone: bool | None = None


def _option(check: Callable[[str, Any], Any], help: str, default: Any = MISSING, **how: Any) -> Any:
    metadata = {"option": Option(check, help, **how)}
    if isinstance(default, list | dict):
        return field(default_factory=default.copy, metadata=metadata)
    return field(default=default, metadata=metadata)


def _flag(_: str, flag: Any) -> bool:
    return bool(flag)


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
            f'backbone_capsnet(base, classes, head="features")`. Received: {name}={backbone!r}'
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
class Settings:
    """The choices that define a run.

    A field's default also stands for the runs stored before the field existed, so it must never
    change. To give new runs another value, return that from the modality's `defaults`.
    """

    model: str = _option(
        lambda _, model: OWN_MODEL if isinstance(model, keras.Model) else model,
        "The name of a builder in `kc.models`, or your own Keras model from raw inputs to scores. "
        "If you compiled yours, it keeps its optimiser and its loss.",
    )
    start_from: str = _option(
        _check_run,
        "A run, or its folder, whose weights to start from. The classes are those of the new data, "
        "and each that the run knew keeps its capsule. That run is left as it is.",
        "",
    )
    backbone: str = _option(
        _check_backbone,
        "A pretrained model to put capsules on, for texts or images: a KerasHub preset, "
        "`hf://OWNER/MODEL`, the folder of either, or a name in `keras.applications`.",
        "",
        builds=True,
    )
    fine_tune: int | Literal["all"] = _option(
        _check_fine_tune,
        "Once the head is trained, train the backbone too: all of it, or this many of its last "
        "layers. `epochs` then counts the epochs of that second stage.",
        0,
        builds=True,
        backbone=True,
    )
    routing: str | dict[str, Any] | None = _option(
        lambda _, routing: _described(routing),
        "For a named model, the name of a routing or a configured routing layer.",
        None,
        builds=True,
        searched=True,
    )
    reconstruction: bool = _option(
        _flag,
        "Also train a decoder that redraws each image from its class capsule, as the papers do.",
        False,
        kind="image",
        backbone=False,
    )
    augment: list[str | dict[str, Any]] = _option(
        _check_augment,
        'Random changes to the training images: any of `"shift"`, `"flip"` and Keras\'s '
        "augmentation layers, which are given pixels in 0..255.",
        [],
        kind="image",
    )
    vectors: str = _option(
        _describe_vectors,
        "Pretrained word vectors, as a file or as gensim `KeyedVectors`.",
        "",
        kind="text",
        builds=True,
        backbone=False,
    )
    train_vectors: bool = _option(
        _flag,
        "Train the pretrained vectors too. By default they are frozen.",
        False,
        kind="text",
        builds=True,
        backbone=False,
    )
    tokens: str = _option(
        lambda _, tokens: check_tokens(tokens),
        'How a text is split: into `"words"`, `"characters"`, or k-mers such as `"6-mers"`.',
        "words",
        kind="text",
        builds=True,
        backbone=False,
    )
    max_length: int = _option(
        check_integer,
        "The most tokens that the model reads of a text.",
        DEFAULT_MAX_LENGTH,
        kind="text",
        builds=True,
    )
    vocabulary_size: int = _option(
        check_integer,
        "The most tokens to take from the texts, and the most rows to take from the vectors.",
        DEFAULT_LIMIT,
        kind="text",
        builds=True,
        backbone=False,
    )
    epochs: int = _option(
        check_integer, "The passes over the training data. A resumed run may be given more."
    )
    batch_size: int = _option(check_integer, "The examples in each training step.")
    # `None` where the user's optimiser follows a schedule of its own.
    learning_rate: float | None = _option(
        check_number,
        "The peak of the schedule, which warms up and then decays along a cosine.",
        None,
        searched=True,
    )
    class_weight: str | dict[str, float] = _option(
        _check_class_weight,
        '`"balanced"`, `"none"`, or weights by class name, where a class left out weighs 1. '
        "Small, imbalanced sets of texts are balanced by default.",
        {},
    )
    monitor: str = _option(
        lambda name, monitor: check_choice(name, monitor, MONITORS),
        f"The validation measure that chooses the best epoch: one of {', '.join(MONITORS)}. The "
        "default is accuracy, or micro F1 for multi-label data.",
    )
    patience: int = _option(
        check_integer,
        "Stop after this many epochs without a better one. By default every epoch is run.",
        0,
    )
    precision: str = _option(
        lambda name, precision: check_choice(name, precision, _PRECISIONS),
        f"For a named model, one of {', '.join(_PRECISIONS)}. The default is Keras's own policy.",
        "float32",
        builds=True,
    )
    # The builder's further arguments, where the data's size or a search chose them.
    sizes: dict[str, Any] = field(default_factory=dict)
    # With `fine_tune`, the epochs that train the head alone, before those of `epochs`.
    head_epochs: int = 0
    # The share of a text's stored features that each training step hides.
    token_dropout: float = 0.0

    def applies(self, name: str, kind: str) -> bool:
        option = OPTIONS.get(name)
        if option is None:
            return True
        if option.backbone not in (None, bool(self.backbone)):
            return False
        return option.kind in (None, kind) and not (option.builds and self.model == OWN_MODEL)

    def as_json(self, kind: str) -> dict[str, Any]:
        """Every setting, with `None` for those that do not apply."""
        return {k: v if self.applies(k, kind) else None for k, v in asdict(self).items()}

    def with_arguments(self, arguments: Arguments, kind: str) -> "Settings":
        """These settings, changed where an argument differs. One with no effect is refused."""
        given = check_arguments(arguments)
        stored = {name: _brought_up_to_date(getattr(self, name), arguments[name]) for name in given}
        changed = replace(self, **{k: value for k, value in given.items() if value != stored[k]})
        for name, value in given.items():
            if value and not changed.applies(name, kind):
                if (needs := OPTIONS[name].backbone) not in (None, bool(changed.backbone)):
                    raise InputError(
                        f"`{name}` applies only {'with' if needs else 'without'} a `backbone`. "
                        f"{'Give one, or leave it' if needs else 'Leave one of them'} out."
                    )
                owner = "your own model of " if changed.model == OWN_MODEL else ""
                raise InputError(f"`{name}` does not apply to {owner}{kind}s. Leave it out.")
        return changed


OPTIONS: dict[str, Option] = {f.name: f.metadata["option"] for f in fields(Settings) if f.metadata}


def check_arguments(arguments: Arguments) -> dict[str, Any]:
    """The arguments that were given, checked and in the form that is stored."""
    given = {name: value for name, value in arguments.items() if value is not None}
    return {k: OPTIONS[k].check(k, v) if k in OPTIONS else v for k, v in given.items()}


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
