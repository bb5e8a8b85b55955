"""The two steps of EM routing, with the batch innermost: votes (i, e, j, b), pairs (i, j, b)."""

import math
from typing import NamedTuple

from keras import ops

from keras_capsules._types import Tensor
from keras_capsules.ops.numerics import EMPTY_MASS
from keras_capsules.ops.vote_layouts import BatchLastVotes


class Gaussians(NamedTuple):
    """One for each output, fitted to the votes that it has won."""

    mass: Tensor  # (j, b)
    mean: Tensor  # (e, j, b)
    variance: Tensor  # (e, j, b)
    squared_deviations: BatchLastVotes


def fitted(votes: BatchLastVotes, r: Tensor, variance_floor: float) -> Gaussians:
    """The M step, for votes with the weights `r`."""
    mass = ops.sum(r, axis=0)
    shares = r / (mass + EMPTY_MASS)
    mean = votes.weighted_sum(shares)
    # `E[û²] − μ²` would need no such tensor, but cancels where an output wins a single input.
    squares = votes.squared_deviations(mean)
    return Gaussians(mass, mean, squares.weighted_sum(shares) + variance_floor, squares)


def log_densities(gaussians: Gaussians) -> Tensor:
    """Of each vote under its output's Gaussian, for the E step."""
    distances = gaussians.squared_deviations.agreement(ops.reciprocal(gaussians.variance))
    return -0.5 * (distances + ops.sum(ops.log(2 * math.pi * gaussians.variance), axis=0))
