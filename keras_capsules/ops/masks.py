"""Padding masks."""

from keras import ops

from keras_capsules._errors import InputError
from keras_capsules._types import Tensor


def zero_masked(x: Tensor, mask: Tensor) -> Tensor:
    """Zeroes each vector of `x` for which `mask` is false, even if it holds NaN."""
    sizes = zip(mask.shape, x.shape, strict=False)
    fits = all(None in pair or pair[0] == pair[1] for pair in sizes)
    if len(mask.shape) != len(x.shape) - 1 or not fits:
        raise InputError(
            "`mask` must have all but the last axis of the inputs, with one flag for each input. "
            f"Received: mask.shape={tuple(mask.shape)}, inputs.shape={tuple(x.shape)}"
        )
    return ops.where(ops.expand_dims(ops.cast(mask, "bool"), -1), x, ops.zeros((), x.dtype))


def window_mask(mask: Tensor, size: int, stride: int, padding: str) -> Tensor:
    """Of `centred_windows` along axis 1: a window counts if it would exist without the padding."""
    deciding_step = 0 if padding == "same" else size - 1
    return ops.cast(mask, "bool")[:, deciding_step::stride]
