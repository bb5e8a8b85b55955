"""The one table of routing names."""

from collections.abc import Callable

from keras_capsules.layers.consistency import ConsistencyRouting
from keras_capsules.layers.dynamic import DynamicRouting
from keras_capsules.layers.hyperplane import HyperplaneRouting
from keras_capsules.layers.routing import Routing

ROUTINGS: dict[str, Callable[..., Routing]] = {
    "dynamic": DynamicRouting,
    "consistency": ConsistencyRouting,
    "hyperplane": HyperplaneRouting,
}
