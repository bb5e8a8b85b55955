"""The layers' equations as float64 loops, which share no code with the library."""

from reference.layers import (
    convolve,
    features,
    primary,
    route,
    route_with_coordinates,
)
from reference.published import exponential_squash, squash, squashed
from reference.slopes import dropped, slope

__all__ = [
    "convolve",
    "dropped",
    "exponential_squash",
    "features",
    "primary",
    "route",
    "route_with_coordinates",
    "slope",
    "squash",
    "squashed",
]
