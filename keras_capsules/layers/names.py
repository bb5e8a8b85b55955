"""The one table of routing names."""

from typing import Any

import keras

from keras_capsules._errors import InputError
from keras_capsules.layers.attention import AttentionRouting
from keras_capsules.layers.consistency import ConsistencyRouting
from keras_capsules.layers.dynamic import DynamicRouting
from keras_capsules.layers.em import EMRouting
from keras_capsules.layers.hyperplane import HyperplaneRouting
from keras_capsules.layers.inverted import InvertedAttentionRouting
from keras_capsules.layers.k_means import KMeansRouting
from keras_capsules.layers.routing import Routing
from keras_capsules.layers.self_routing import SelfRouting

ROUTINGS: dict[str, type[Routing]] = {
    "dynamic": DynamicRouting,
    "consistency": ConsistencyRouting,
    "hyperplane": HyperplaneRouting,
    "attention": AttentionRouting,
    "em": EMRouting,
    "inverted": InvertedAttentionRouting,
    "self": SelfRouting,
    "k-means": KMeansRouting,
}


def named_routing(name: Any) -> type[Routing]:
    """One of ours, or a user's by the name that it was registered under."""
    found = None
    if isinstance(name, str):
        found = ROUTINGS.get(name) or keras.saving.get_registered_object(name)
    if not isinstance(found, type) or not issubclass(found, Routing):
        raise InputError(
            f"`routing` must be one of {', '.join(map(repr, ROUTINGS))}; a configured routing "
            "layer; or 'package>Class', the name of a registered one that has been imported. "
            f"Received: routing={name!r}"
        )
    return found
