"""The steps that overflow or divide by zero when written as printed."""

import keras
from keras import ops

from keras_capsules._types import Tensor

# Below this a squared length counts as 0, which keeps the root's gradient finite.
_SMALLEST_SQUARE = 1e-24


def dtype_of(x: Tensor) -> str:
    return keras.backend.standardize_dtype(x.dtype)


def widen(x: Tensor) -> Tensor:
    """Casts to float32, unless `x` is float64."""
    return x if dtype_of(x) == "float64" else ops.cast(x, "float32")


def safe_sqrt(square: Tensor) -> Tensor:
    """The square root, with a gradient of 0 at 0. NaN stays NaN, so that training can see it."""
    vanishes = square < _SMALLEST_SQUARE
    one, zero = ops.ones((), square.dtype), ops.zeros((), square.dtype)
    return ops.where(vanishes, zero, ops.sqrt(ops.where(vanishes, one, square)))


def length(x: Tensor, axis: int = -1) -> Tensor:
    """The Euclidean length along `axis`, in at least float32."""
    return safe_sqrt(ops.sum(ops.square(widen(x)), axis=axis))


def squash(s: Tensor, axis: int = -1) -> Tensor:
    """`s |s| / (1 + |s|²)` along `axis`, in at least float32."""
    s = widen(s)
    square = ops.sum(ops.square(s), axis=axis, keepdims=True)
    return s * (safe_sqrt(square) / (1 + square))


def softmax(logits: Tensor, axis: int, leaky: bool) -> Tensor:
    """Softmax in at least float32. `leaky` adds a logit of 0 and discards its share."""
    logits = widen(logits)
    peak = ops.stop_gradient(ops.max(logits, axis=axis, keepdims=True))
    if leaky:
        peak = ops.relu(peak)
    weights = ops.exp(logits - peak)
    total = ops.sum(weights, axis=axis, keepdims=True)
    if leaky:
        total = total + ops.exp(-peak)
    return weights * ops.reciprocal(total)
