"""Bringing signals to the float32 that models compute in, without flattening them."""

from typing import Any

import numpy as np

from keras_capsules._errors import InputError

# Rounding may move a value by this share of the range that its channel covers.
_MOST_ERROR = 1 / 16
# A channel that varies by less than this share of its size is a constant, computed in float64.
_FLOAT64_NOISE = 2.0**-46
_LIMITS = np.finfo("float32")


def as_float32(signals: np.ndarray, deviation: Any = 0) -> np.ndarray:
    """`(n, steps, channels)`, which may hold NaN. A channel that rounding would ruin is refused.

    An error does not count if it is small beside the channel's `deviation` in training.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        rounded = np.ascontiguousarray(signals, "float32")
        if np.can_cast(signals.dtype, "float32") or not signals.size:
            return rounded
        high, low = np.fmax.reduce(signals, axis=1), np.fmin.reduce(signals, axis=1)
        size = np.maximum(np.abs(high, dtype="float64"), np.abs(low, dtype="float64"))
        # Models take a number below the smallest normal one for 0.
        errors = np.array([np.fmax.reduce(np.abs(x - x.astype("float32"))) for x in signals])
        errors = np.where(size < _LIMITS.tiny, size, errors)
        noise = _FLOAT64_NOISE * size * (signals.dtype.kind == "f")
        spans = np.subtract(high, low, dtype="float64")
        # Where no signal varies, the differences between them are all that there is.
        is_flat = ~(spans > noise).any(axis=0)
        spans[:, is_flat] = np.subtract(high.max(0), low.min(0), dtype="float64")[is_flat]
        errors[:, is_flat] = errors.max(axis=0)[is_flat]
        varies = spans > noise
        usual = deviation if np.size(deviation) == signals.shape[2] else 0
        is_lost = varies & (errors > _MOST_ERROR * np.maximum(spans, usual))
    if len(ruined := np.flatnonzero(2 * is_lost.sum(axis=0) > varies.sum(axis=0))):
        at = is_lost[:, ruined[0]].argmax(), ruined[0]
        is_in_range = _LIMITS.tiny <= size[at] <= _LIMITS.max
        remedy = "Take the offset off" if is_in_range else "Change the units of"
        raise InputError(
            f"Signals are computed in float32, which cannot hold values near {size[at]:.3g} that "
            f"vary by {spans[at]:.3g}, as those of the channel at index {at[1]} do. {remedy} that "
            "channel, in the same way for training and for prediction."
        )
    return rounded
