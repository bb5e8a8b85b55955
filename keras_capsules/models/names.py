"""The one table of the builders that `kc.train`, `kc.tune` and `--model` know by name."""

import inspect
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import keras

from keras_capsules._errors import check_choice
from keras_capsules.models import ngrams
from keras_capsules.models.arrays import array_capsnet
from keras_capsules.models.backbones import feature_capsnet
from keras_capsules.models.deep import deep_capsnet
from keras_capsules.models.efficient import efficient_capsnet
from keras_capsules.models.images import capsnet, compact_capsnet, compact_sizes
from keras_capsules.models.pretrained.head import ROUTING_ARGUMENTS
from keras_capsules.models.rocket import builder as rocket
from keras_capsules.models.signals import signal_capsnet
from keras_capsules.models.text import hcapsnet


class NamedModel(NamedTuple):
    kind: str
    build: Callable[..., keras.Model]
    # Those of its class layer that are not the usual ones for its kind of input.
    routing_arguments: Mapping[str, Any] = MappingProxyType({})
    learning_rate: float | None = None
    # The defaults that depend on `share_weights`.
    sizes: Callable[[bool], dict[str, int]] = lambda _: {}
    # What a search tries, where the usual choices would not suit the model.
    spans: Mapping[str, Any] = MappingProxyType({})

    @property
    def defaults(self) -> dict[str, Any]:
        """The builder's keyword arguments, with their defaults."""
        parameters = inspect.signature(self.build).parameters.values()
        keywords = {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}
        return keywords | self.sizes(False)


MODELS = {
    "compact_capsnet": NamedModel("image", compact_capsnet, sizes=compact_sizes),
    "capsnet": NamedModel("image", capsnet),
    "deep_capsnet": NamedModel("image", deep_capsnet),
    "efficient_capsnet": NamedModel("image", efficient_capsnet),
    "rocket_capsnet": NamedModel("signal", rocket.rocket_capsnet, rocket.ROUTING_ARGUMENTS),
    "signal_capsnet": NamedModel("signal", signal_capsnet),
    "array_capsnet": NamedModel("array", array_capsnet),
    "ngram_capsnet": NamedModel(
        "text",
        ngrams.ngram_capsnet,
        ngrams.ROUTING_ARGUMENTS,
        ngrams.LEARNING_RATE,
        spans=ngrams.SPANS,
    ),
    "hcapsnet": NamedModel("text", hcapsnet),
}
# The model of a run with a `backbone`, whose kind of input is the backbone's.
BACKBONE_MODEL = "backbone_capsnet"
_BACKBONE_RATE = 4e-3


def input_kind(name: str) -> str:
    """Returns what the builder of this name classifies, as `Data.kind` names it.

    Examples:
        >>> kc.models.input_kind("hcapsnet")
        'text'
    """
    return MODELS[check_choice("model", name, MODELS)].kind


def named_model(name: str, kind: str) -> NamedModel:
    if name == BACKBONE_MODEL:
        return NamedModel(kind, feature_capsnet, ROUTING_ARGUMENTS, _BACKBONE_RATE)
    return MODELS[check_choice("model", name, [n for n in MODELS if MODELS[n].kind == kind])]
