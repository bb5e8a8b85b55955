"""Padding masks."""

from keras import ops

from keras_capsules._errors import InputError
from keras_capsules._types import Tensor


def zero_masked(x: Tensor, mask: Tensor) -> Tensor:
    """Zeroes the rows of `x`, (b, i, d), where `mask`, (b, i), is false, even if they hold NaN."""
    sizes = zip(mask.shape, x.shape, strict=False)
    if len(mask.shape) != 2 or any(None not in pair and pair[0] != pair[1] for pair in sizes):
        raise InputError(
            "`mask` must have the first two axes of the inputs, with one flag for each input. "
            f"Received: mask.shape={tuple(mask.shape)}, inputs.shape={tuple(x.shape)}"
        )
    return ops.where(ops.expand_dims(ops.cast(mask, "bool"), -1), x, ops.zeros((), x.dtype))
