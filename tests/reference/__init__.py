"""The layers' equations as float64 loops, which share no code with the library."""

from reference.layers import (
    convolve,
    features,
    primary,
    route,
    route_with_coordinates,
    squash,
)
from reference.published import exponential_squash
from reference.slopes import slope

__all__ = [
    "convolve",
    "exponential_squash",
    "features",
    "primary",
    "route",
    "route_with_coordinates",
    "slope",
    "squash",
]
