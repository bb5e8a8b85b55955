"""Padding masks."""

from keras import ops

from keras_capsules._errors import InputError
from keras_capsules._types import Tensor
from keras_capsules.ops.shapes import fits
from keras_capsules.ops.windows import Window


def zero_masked(x: Tensor, mask: Tensor) -> Tensor:
    """Zeroes each vector of `x` for which `mask` is false, even if it holds NaN."""
    if not fits(mask.shape, x.shape[:-1]):
        raise InputError(
            "`mask` must have all but the last axis of the inputs, with one flag for each input. "
            f"Received: mask.shape={tuple(mask.shape)}, inputs.shape={tuple(x.shape)}"
        )
    return ops.where(ops.expand_dims(ops.cast(mask, "bool"), -1), x, ops.zeros((), x.dtype))


def window_mask(mask: Tensor, window: Window) -> Tensor:
    """Of `centred_cut` on `aligned` steps: those that would exist without the padding."""
    mask, size, stride = ops.cast(mask, "bool"), window.span, window.stride
    if stride > 1:
        mask = ops.take_along_axis(mask, _aligning_steps(mask, stride), axis=1)
    if window.padding == "same" or size == 1:
        return mask[:, ::stride]
    return ops.logical_and(mask[:, size - 1 :: stride], _has_begun(mask)[:, : 1 - size : stride])


def ready_to_convolve(
    x: Tensor, mask: Tensor | None, window: Window
) -> tuple[Tensor, Tensor | None]:
    """A sequence whose "valid" windows do not move with its padding, and the mask of those."""
    if mask is not None:
        x, mask = aligned(zero_masked(x, mask), mask, window.stride), window_mask(mask, window)
    if window.padding == "same":
        x = ops.pad(x, [[0, 0], [(window.span - 1) // 2, window.span // 2], [0, 0]])
    return x, mask


def aligned(x: Tensor, mask: Tensor, stride: int) -> Tensor:
    """Rolls each sequence back until its left padding is a whole number of strides.

    Its windows then hold the same steps as without padding. `mask` is (batch, steps).
    """
    if stride == 1:
        return x
    batch, steps, *rest = ops.shape(x)
    sources = _aligning_steps(ops.cast(mask, "bool"), stride) + steps * ops.arange(batch)[:, None]
    return ops.take(ops.reshape(x, (-1, *rest)), sources, axis=0)


def _has_begun(mask: Tensor) -> Tensor:
    return ops.cumsum(ops.cast(mask, "int32"), axis=1) > 0


def _aligning_steps(mask: Tensor, stride: int) -> Tensor:
    left = ops.sum(1 - ops.cast(_has_begun(mask), "int32"), axis=1, keepdims=True)
    counts = ops.cumsum(ops.ones_like(mask, "int32"), axis=1)  # A symbolic mask has no length.
    return ops.mod(counts - 1 + ops.mod(left, stride), counts[:, -1:])
