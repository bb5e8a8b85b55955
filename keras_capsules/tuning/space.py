"""The search space of the default models, and the layers that a point in it stands for."""

from collections.abc import Callable, Mapping
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

from keras_capsules._errors import InputError, check_choice, check_integer, check_number
from keras_capsules.classification.modalities import MODALITIES
from keras_capsules.layers.configs import copy_of, label_of
from keras_capsules.layers.names import named_routing
from keras_capsules.layers.routing import Routing
from keras_capsules.models.head import CLASS_CAPSULE_DIM, gradient_option
from keras_capsules.models.names import NamedModel
from keras_capsules.regularizers import HyperplaneOrthogonality

Values = dict[str, Any]
SIZES = ("primary_capsules", "primary_dim", "dropout")
# Consistency by component stores every vote, many times over.
_MOST_CLASSES_BY_COMPONENT = 20


def _check_flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise InputError(f"`{name}` must be True or False. Received: {name}={value!r}")
    return value


class _Dimension(NamedTuple):
    # A list of choices, or a (low, high) range. Without any, only `space` has it searched.
    span: list[Any] | tuple[Any, Any]
    check: Callable[[str, Any], Any]
    default: Any = None
    routing: str | None = None


def _one_of(choices: list[str], routing: str) -> _Dimension:
    return _Dimension(choices, partial(check_choice, choices=choices), choices[0], routing)


def _check_routing(_: str, routing: Any) -> str:
    if isinstance(routing, Routing):
        copy_of(routing)  # Or every trial would be refused.
        return label_of(routing)
    named_routing(routing)
    return routing


_check_width = partial(check_integer, minimum=2)  # In one dimension a hyperplane is a point.
_check_positive = partial(check_number, low=1e-12)
_DIMENSIONS = {
    # Spelt out, so that a new routing is searched only where a user asks for it.
    "routing": _Dimension(["dynamic", "consistency", "hyperplane"], _check_routing),
    "iterations": _Dimension([1, 2, 3, 4], check_integer, 3),
    "leaky": _Dimension([False, True], _check_flag, False),
    "coupling_gradient": _Dimension([], _check_flag),
    "logits": _one_of(["length", "component"], "consistency"),
    "clip": _Dimension([0.5, 1.0, 2.0], _check_positive, 1.0, "consistency"),
    "project": _one_of(["input", "vote"], "hyperplane"),
    "orthogonality": _Dimension([0.0, 0.001, 0.01, 0.1], check_number, 0.01, "hyperplane"),
    "primary_capsules": _Dimension([4, 8, 16], check_integer),
    "primary_dim": _Dimension([4, 8, 16], _check_width),
    "capsule_dim": _Dimension([8, 16, 32], _check_width, CLASS_CAPSULE_DIM),
    "dropout": _Dimension([0.0, 0.1, 0.2, 0.3, 0.4, 0.5], partial(check_number, high=0.99)),
    "learning_rate": _Dimension((1e-3, 2e-2), _check_positive),
    "batch_size": _Dimension([], check_integer, 32),  # The default of Keras's `fit`.
}


class Space:
    """Every value is checked here, and any may go with any other, so no trial is impossible."""

    def __init__(
        self,
        model: NamedModel,
        num_classes: int,
        given: Mapping[str, Any] | None,
        default_sizes: Values | None = None,
        coupling_gradient: bool | None = None,
    ) -> None:
        self.modality = modality = MODALITIES[model.kind]
        self.num_classes = check_integer("num_classes", num_classes, 2)
        self.builder, self.routing_arguments = model.build.__name__, model.routing_arguments
        own = {name: value for name, value in model.defaults.items() if name in ("routing", *SIZES)}
        own |= default_sizes or {}
        own |= {k: v for k, v in model.routing_arguments.items() if k in _DIMENSIONS}
        self.dimensions = {k: v for k, v in _DIMENSIONS.items() if k in own or k not in SIZES}
        self.defaults = {name: dimension.default for name, dimension in self.dimensions.items()}
        self.defaults |= own | {"learning_rate": model.learning_rate or modality.learning_rate}
        self.defaults["coupling_gradient"] = coupling_gradient
        # By routing, the `coupling_gradient` of a resumed search's earlier trials.
        self.earlier_gradients: dict[str, bool] = {}
        self.spans = {k: v.span for k, v in self.dimensions.items() if v.span} | dict(model.spans)
        for name, default in own.items():  # The first trial is the default model.
            self.spans[name] = list(dict.fromkeys([*self.spans[name], default]))
        rates = *self.spans["learning_rate"], self.defaults["learning_rate"]
        self.spans["learning_rate"] = min(rates), max(rates)
        if not modality.has_few_votes or num_classes > _MOST_CLASSES_BY_COMPONENT:
            self.spans["logits"] = ["length"]
        if not isinstance(given, Mapping | None):
            raise InputError(f"`space` must map names to values. Received: space={given!r}")
        for name, span in (given or {}).items():
            if name not in self.dimensions:
                raise InputError(f"The space has no {name!r}. It has {', '.join(self.dimensions)}.")
            self.spans[name] = _checked_span(name, span)
        offered = _entries((given or {}).get("routing"))
        self.layers = {label_of(each): each for each in offered if isinstance(each, Routing)}
        for name in given or {}:
            if (routing := _DIMENSIONS[name].routing) not in (None, *self.spans["routing"]):
                raise InputError(
                    f"`{name}` applies only to {routing} routing, which the space leaves out. "
                    "Leave it out too."
                )

    def declare(self, hp: Any) -> Values:
        """Adds the space to KerasTuner's `hp`, and returns the values that it holds."""
        # What a tuner was given as `hyperparameters=` stands, with or without our condition.
        plain = {entry.name for entry in hp.space if not entry.conditions}
        values = {}
        for name, dimension in self.dimensions.items():
            if name in plain:
                values[name] = hp.get(name)
            elif name not in self.spans:
                continue
            elif dimension.routing is None:
                values[name] = self._declare_one(hp, name)
            elif dimension.routing in self.spans["routing"]:
                with hp.conditional_scope("routing", [dimension.routing]):
                    values[name] = self._declare_one(hp, name)
        return self.defaults | {name: value for name, value in values.items() if value is not None}

    def _declare_one(self, hp: Any, name: str) -> Any:
        span, default = self.spans[name], self.defaults[name]
        if isinstance(span, tuple):
            low, high = span
            sampling = "log" if 0 < low * 10 <= high else "linear"
            declare = hp.Int if isinstance(low, int) else hp.Float
            return declare(name, low, high, sampling=sampling, default=min(max(default, low), high))
        if len(span) == 1:
            return hp.Fixed(name, span[0])
        if isinstance(span[0], bool):
            return hp.Boolean(name, bool(default))
        return hp.Choice(name, span, default=default if default in span else span[0])

    def routing(self, values: Values) -> Routing:
        name = values["routing"]
        searched = {key: values[key] for key in ("capsule_dim", "iterations", "leaky")}
        searched = {**self.routing_arguments, **searched, "num_capsules": self.num_classes}
        if self.modality.is_sequence:
            searched = {"share_weights": True, "scale_by_count": True, **searched}
        if not (self.layers.get(name) or named_routing(name)).coupling_has_weights:
            given = values["coupling_gradient"]
            given = self.earlier_gradients.get(name) if given is None else given
            searched |= gradient_option(self.builder, self.layers.get(name) or name, given)
        if name in self.layers:
            return copy_of(self.layers[name], **searched)
        own: dict[str, Values] = {
            "consistency": {
                "logits": values["logits"],
                "clip_range": (-values["clip"], values["clip"]),
            },
            "hyperplane": {
                "project": values["project"],
                "normal_regularizer": HyperplaneOrthogonality(values["orthogonality"]),
            },
        }
        return named_routing(name)(**{"share_weights": False, **searched}, **own.get(name, {}))

    def sizes(self, values: Values) -> Values:
        return {name: values[name] for name in SIZES if name in self.dimensions}


def stored_spans(space: list[dict[str, Any]]) -> dict[str, Any]:
    """The `space` argument that declares these hyperparameters of KerasTuner's again."""

    def span(config: dict[str, Any]) -> Any:
        if "min_value" in config:
            return config["min_value"], config["max_value"]
        return [config["value"]] if "value" in config else config.get("values", [False, True])

    return {entry["config"]["name"]: span(entry["config"]) for entry in space}


def _entries(span: Any) -> Any:
    return span if isinstance(span, list | tuple | range) else [span]


def _checked_span(name: str, span: Any) -> list[Any] | tuple[Any, Any]:
    checked = [_DIMENSIONS[name].check(name, entry) for entry in _entries(span)]
    is_numeric = all(isinstance(entry, Real) and not isinstance(entry, bool) for entry in checked)
    is_range = isinstance(span, tuple) and is_numeric
    if not checked or (is_range and (len(checked) != 2 or checked[0] >= checked[1])):
        raise InputError(
            f"In `space`, `{name}` must be one value, a list of choices, or a range (low, high). "
            f"Received: {name}={span!r}"
        )
    return (checked[0], checked[1]) if is_range else list(dict.fromkeys(checked))
