"""The steps that overflow or divide by zero when written as printed."""

from collections.abc import Callable
from functools import partial

import keras
from keras import ops

from keras_capsules._types import Tensor
from keras_capsules.ops.holding import held, is_holding

# Below this a squared length counts as 0, which keeps the root's gradient finite.
_SMALLEST_SQUARE = 1e-24
# Added to the weight that a mean divides by, which is 0 for an output that wins no input.
EMPTY_MASS = 1e-9
_SHORT = 0.1
# A logit that gets no share. Minus infinity would give NaN where all logits have it.
_NEVER = -1e30

SquashKind = str | Callable[[Tensor], Tensor] | None


def dtype_of(x: Tensor) -> str:
    return keras.backend.standardize_dtype(x.dtype)


def widen(x: Tensor) -> Tensor:
    """Casts to float32, unless `x` is float64."""
    x = x if keras.backend.is_keras_tensor(x) else ops.convert_to_tensor(x)
    return x if dtype_of(x) == "float64" else ops.cast(x, "float32")


def safe_sqrt(square: Tensor) -> Tensor:
    """The square root, with a gradient of 0 at 0. NaN stays NaN, so that training can see it."""
    vanishes = square < _SMALLEST_SQUARE
    one, zero = ops.ones((), square.dtype), ops.zeros((), square.dtype)
    return ops.where(vanishes, zero, ops.sqrt(ops.where(vanishes, one, square)))


@keras.saving.register_keras_serializable(package="keras_capsules")
def length(x: Tensor, axis: int = -1) -> Tensor:
    """The Euclidean length along `axis`, in at least float32. Its gradient at 0 is 0.

    Examples:
        >>> float(kc.ops.length([3.0, 4.0]))
        5.0
    """
    return safe_sqrt(ops.sum(ops.square(widen(x)), axis=axis))


@keras.saving.register_keras_serializable(package="keras_capsules")
def squash(s: Tensor, axis: int = -1) -> Tensor:
    """Shrinks each vector along `axis` to a length below 1: `s |s| / (1 + |s|²)`.

    The result is in at least float32, and it and its gradient are finite at 0.

    Examples:
        >>> round(float(kc.ops.length(kc.ops.squash([3.0, 4.0]))) * 26, 3)
        25.0
    """
    return _rational_squash(s, axis, 1)


def _rational_squash(s: Tensor, axis: int, offset: float) -> Tensor:
    s = widen(s)
    square = ops.sum(ops.square(s), axis=axis, keepdims=True)
    return s * held(safe_sqrt(square) / (offset + square))


def _inverse_length(x: Tensor, axis: int) -> Tensor:
    n = ops.expand_dims(length(x, axis), axis)
    vanishes, one, zero = ops.equal(n, 0), ops.ones((), n.dtype), ops.zeros((), n.dtype)
    return ops.where(vanishes, zero, ops.reciprocal(ops.where(vanishes, one, n)))


def direction(x: Tensor) -> Tensor:
    """Each vector on the last axis at length 1, or 0 if it has no direction."""
    return x * _inverse_length(x, -1)


def joined(poses: Tensor, activations: Tensor | None = None) -> Tensor:
    """The poses at the lengths of their activations, if they have any."""
    return poses if activations is None else direction(widen(poses)) * widen(activations)[..., None]


def _exponential_squash(s: Tensor, axis: int) -> Tensor:
    """Efficient-CapsNet's squash: `(1 − exp(−|s|)) s / |s|`, whose factor tends to 1 at 0."""
    s = widen(s)
    n = ops.expand_dims(length(s, axis), axis)
    # The converters lack `expm1`. Where the difference would cancel, its series takes over.
    short = ops.minimum(n, _SHORT)
    series = 1 - short / 2 * (1 - short / 3 * (1 - short / 4))
    closed = (1 - ops.exp(-n)) / ops.where(n < _SHORT, ops.ones((), n.dtype), n)
    return s * held(ops.where(n < _SHORT, series, closed))


SQUASHES: dict[str, Callable[[Tensor, int], Tensor]] = {
    "sabour": squash,
    "exponential": _exponential_squash,
    "half": partial(_rational_squash, offset=0.5),
    "unit": lambda s, axis: widen(s) * held(_inverse_length(s, axis)),
}


def squashed(s: Tensor, kind: SquashKind, axis: int = -1) -> Tensor:
    """By a squash's name, by a function of vectors on the last axis, or not at all."""
    if isinstance(kind, str):
        return SQUASHES[kind](s, axis)
    return s if kind is None else ops.moveaxis(kind(ops.moveaxis(widen(s), axis, -1)), -1, axis)


def standardize(s: Tensor) -> Tensor:
    """Layer normalisation of the last axis, before its learnt scale and offset."""
    centred = s - ops.mean(s, axis=-1, keepdims=True)
    return centred * held(ops.rsqrt(ops.mean(ops.square(centred), axis=-1, keepdims=True) + 1e-5))


def sigmoid(z: Tensor) -> Tensor:
    """With factors held it keeps its slope at 0, so that a sure score can still be divided."""
    return held(ops.sigmoid(z) - z / 4) + z / 4 if is_holding() else ops.sigmoid(z)


def softmax(logits: Tensor, axis: int, leaky: bool, mask: Tensor | None = None) -> Tensor:
    """Softmax in at least float32. `leaky` adds a logit of 0 and discards its share.

    Where `mask` is 0, a logit gets no share.
    """
    logits = widen(logits)
    if mask is not None:
        return softmax(ops.where(mask > 0, logits, _NEVER), axis, leaky) * mask
    peak = ops.stop_gradient(ops.max(logits, axis=axis, keepdims=True))
    if leaky:
        peak = ops.relu(peak)
    weights = ops.exp(logits - peak)
    total = ops.sum(weights, axis=axis, keepdims=True)
    if leaky:
        total = total + ops.exp(-peak)
    return held(weights * ops.reciprocal(total))
