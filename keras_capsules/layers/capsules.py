"""Layers without weights that act on capsules."""

import math
from typing import Any

import keras
from keras import ops

from keras_capsules._errors import InputError, check_integer
from keras_capsules._types import Shape, Tensor
from keras_capsules.layers.base import CapsuleLayer
from keras_capsules.layers.configs import arguments
from keras_capsules.layers.options import check_squash
from keras_capsules.ops.numerics import SquashKind, length, squashed
from keras_capsules.ops.shapes import flat_size


@keras.saving.register_keras_serializable(package="keras_capsules")
class Squash(CapsuleLayer):
    """Shrinks each vector on the last axis to a length below 1.

    Args:
        kind: `"sabour"` gives `s` the length `|s|² / (1 + |s|²)`. `"exponential"` gives it
            Efficient-CapsNet's `1 − exp(−|s|)`, which shrinks short vectors much less.
            `"half"` gives it `|s|² / (0.5 + |s|²)`, and `"unit"` gives it 1, or 0 if `s` is 0. It
            may also be a registered function of vectors on the last axis, or `None` for no change.

    Examples:
        >>> capsule = kc.layers.Squash()(keras.ops.array([[3.0, 4.0]]))
        >>> round(float(keras.ops.norm(capsule[0])) * 26, 3)
        25.0
    """

    def __init__(self, *, kind: SquashKind = "sabour", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.kind = check_squash("kind", kind)
        self.supports_masking = True

    def call(self, inputs: Tensor) -> Tensor:
        return ops.cast(squashed(inputs, self.kind), self.compute_dtype)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | arguments(self, Squash)


@keras.saving.register_keras_serializable(package="keras_capsules")
class CapsuleLength(CapsuleLayer):
    """The length of each vector on the last axis, which is a class capsule's score.

    The lengths of a row are independent of each other and do not sum to 1. A grid gives scores
    for each position, and the mask of a sequence becomes `(batch, steps)`, as a loss needs it.

    Examples:
        >>> float(kc.layers.CapsuleLength()(keras.ops.array([[[3.0, 4.0]]]))[0, 0])
        5.0
    """

    def call(self, inputs: Tensor) -> Tensor:
        return ops.cast(length(inputs), self.compute_dtype)

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor | None) -> Tensor | None:
        if previous_mask is None or len(previous_mask.shape) != 3:
            return previous_mask
        return ops.any(ops.cast(previous_mask, "bool"), axis=2)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return tuple(input_shape[:-1])


@keras.saving.register_keras_serializable(package="keras_capsules")
class FlattenCapsules(CapsuleLayer):
    """Lists the capsules of a grid, by position and then type, so that a routing can take them.

    Maps `(batch, *sides, types, width)` to `(batch, num_capsules, width)`, and does the same to a
    mask. Flat capsules pass unchanged.

    Examples:
        >>> tuple(kc.layers.FlattenCapsules()(keras.ops.ones((2, 5, 6, 4, 8))).shape)
        (2, 120, 8)
    """

    def build(self, input_shape: Shape) -> None:
        if len(input_shape) < 3 or input_shape[-1] is None:
            raise InputError(
                "FlattenCapsules takes a grid of capsules, with their width on the last axis. Put "
                "a primary capsule layer with `flatten=False` before it. "
                f"Received: input_shape={tuple(input_shape)}"
            )

    def call(self, inputs: Tensor) -> Tensor:
        batch, *grid, width = ops.shape(inputs)
        return ops.reshape(inputs, (batch, math.prod(grid), width))

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor | None) -> Tensor | None:
        if previous_mask is None:
            return None
        if len(previous_mask.shape) == len(inputs.shape) - 2:  # One flag a position.
            previous_mask = ops.repeat(previous_mask, inputs.shape[-2], axis=-1)
        return flat_mask(previous_mask)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        batch, *grid, width = input_shape
        return batch, flat_size(grid), width


def flat_mask(mask: Tensor) -> Tensor:
    """A grid's mask as `(batch, num_capsules)`."""
    if len(mask.shape) == 2:
        return mask
    # A symbolic mask has no sizes to reshape by.
    return keras.layers.Flatten("channels_last", dtype="bool")(mask)


@keras.saving.register_keras_serializable(package="keras_capsules")
class CapsuleMask(CapsuleLayer):
    """Zeroes all but the labelled capsules or, without labels, all but the longest.

    Call it as `layer(capsules)` or `layer(capsules, labels)`. Capsules are `(batch, num_capsules,
    width)`, and so is the result. Labels are class indices, `(batch,)` or `(batch, 1)`, or one-hot
    or multi-hot rows, `(batch, num_capsules)`.

    Args:
        top_k: Keep this many capsules apart, one for each object in the input. The result is then
            `(batch, top_k, num_capsules, width)`, with one capsule in each copy: the longest
            first, or in the order of the labels, which are class indices `(batch, top_k)`.

    Examples:
        >>> capsules = keras.ops.array([[[1.0, 2.0], [3.0, 4.0]]])
        >>> keras.ops.convert_to_numpy(kc.layers.CapsuleMask()(capsules)).tolist()
        [[[0.0, 0.0], [3.0, 4.0]]]
    """

    def __init__(self, top_k: int | None = None, **kwargs: Any) -> None:
        # Half precision would round class indices that arrive as floats.
        super().__init__(**{"autocast": False, **kwargs})
        self.top_k = None if top_k is None else check_integer("top_k", top_k)

    def build(self, capsules_shape: Shape) -> None:
        if len(capsules_shape) != 3 or not isinstance(capsules_shape[1], int):
            raise InputError(
                "CapsuleMask takes capsules of shape (batch, num_capsules, width), and any labels "
                f"as a second argument: `layer(capsules, labels)`. Received: {capsules_shape}"
            )
        if (self.top_k or 1) > capsules_shape[1]:
            raise InputError(
                f"`top_k={self.top_k}` is more than the {capsules_shape[1]} capsules. Lower it."
            )

    def call(self, capsules: Tensor, labels: Tensor | None = None) -> Tensor:
        keep = self._each_object(capsules, labels) if self.top_k else self._kept(capsules, labels)
        capsules = ops.expand_dims(capsules, 1) if self.top_k else capsules
        keep = ops.expand_dims(ops.cast(keep, self.compute_dtype), -1)
        return ops.cast(capsules, self.compute_dtype) * keep

    def _kept(self, capsules: Tensor, labels: Tensor | None) -> Tensor:
        count = capsules.shape[1]
        if labels is None:
            labels = ops.argmax(length(capsules), axis=1)
        shape = tuple(labels.shape)
        if shape[1:] == (count,):
            return labels
        if not shape or shape[1:] not in ((), (1,)):
            raise InputError(
                f"`labels` must have shape (batch,), (batch, 1) or (batch, {count}). "
                f"Received: labels.shape={shape}"
            )
        return ops.equal(ops.reshape(ops.cast(labels, "int32"), (-1, 1)), ops.arange(count))

    def _each_object(self, capsules: Tensor, labels: Tensor | None) -> Tensor:
        if labels is None:
            _, labels = ops.top_k(length(capsules), self.top_k)
        if tuple(labels.shape[1:]) not in ((self.top_k,), (None,)):
            raise InputError(
                f"With `top_k={self.top_k}`, `labels` must be class indices of shape (batch, "
                f"{self.top_k}). Received: labels.shape={tuple(labels.shape)}"
            )
        labels = ops.reshape(ops.cast(labels, "int32"), (-1, self.top_k, 1))
        return ops.equal(labels, ops.arange(capsules.shape[1]))

    def compute_output_shape(self, capsules_shape: Shape) -> Shape:
        batch, *capsules = capsules_shape
        return batch, *filter(None, [self.top_k]), *capsules

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "top_k": self.top_k}
