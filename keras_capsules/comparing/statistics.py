"""How sure a lead is: its 95% interval, and the chance of one as large between equal models."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

LEVEL = 0.05
_LEAST_P = 1e-12
_LOG_P = math.log(_LEAST_P)


class Difference(NamedTuple):
    """One model's score less another's. What the comparison cannot tell is NaN.

    Attributes:
        mean: The lead, in the units of the metric.
        low: The lower end of its 95% interval, which is not adjusted.
        high: The upper end.
        p: The two-sided p-value, adjusted by Holm's method for all the leads over the first model.
    """

    mean: float
    low: float
    high: float
    p: float


class Noise(NamedTuple):
    """One source of it: a standard error, and the degrees of freedom of that."""

    error: float
    freedom: int


def of_mean(leads: np.ndarray) -> Noise:
    """Of independent leads, such as those of seeds."""
    count = len(leads)
    return Noise(float(leads.std(ddof=1)) / math.sqrt(count) if count > 1 else math.nan, count - 1)


def of_folds(leads: np.ndarray, held_out_ratio: float) -> Noise:
    """Folds share training rows, so their leads vary too little (Nadeau and Bengio 2003)."""
    error, freedom = of_mean(leads)
    return Noise(error * math.sqrt(1 + len(leads) * held_out_ratio), freedom)


def of_jackknife(leads: np.ndarray) -> Noise:
    """From the lead without each group or example in turn."""
    error, freedom = of_mean(leads)
    return Noise(error * freedom, freedom)


def difference(mean: float, *noises: Noise) -> Difference:
    """Each noise gives a half-width by its own t, and their squares add up."""

    def reach(level: float) -> float:
        return math.hypot(*(-special.stdtrit(df, level / 2) * error for error, df in noises))

    if math.isnan(mean + reach(LEVEL)):
        return Difference(mean, math.nan, math.nan, math.nan)
    if abs(mean) < 1e-12:
        p = 1.0
    elif reach(_LEAST_P) <= abs(mean):
        p = _LEAST_P
    else:  # The level at which the interval just reaches 0.
        p = math.exp(optimize.brentq(lambda x: reach(math.exp(x)) - abs(mean), _LOG_P, 0))
    return Difference(mean, mean - reach(LEVEL), mean + reach(LEVEL), p)


def holm(values: Sequence[float]) -> np.ndarray:
    """The p-values, adjusted so that any false claim among them has the usual chance."""
    p = np.asarray(values)
    order = np.argsort(p)  # NaN comes last, and stays so.
    adjusted = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1))
    return np.minimum(adjusted, 1)[np.argsort(order)]
