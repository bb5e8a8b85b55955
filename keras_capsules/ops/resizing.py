"""Antialiased bilinear resizing as two matrix products, since XLA lacks TensorFlow's op for it."""

import numpy as np
from keras import ops

from keras_capsules._types import Tensor
from keras_capsules.ops.numerics import widen


def resize(images: Tensor, height: int, width: int) -> Tensor:
    """(b, h, w, c) to (b, height, width, c), in at least float32. `h` and `w` must be known."""
    x = widen(images)
    rows = ops.convert_to_tensor(_weights(x.shape[1], height), x.dtype)
    columns = ops.convert_to_tensor(_weights(x.shape[2], width), x.dtype)
    by_channel = ops.matmul(ops.transpose(x, (0, 3, 1, 2)), columns)
    return ops.transpose(ops.matmul(ops.transpose(by_channel, (0, 1, 3, 2)), rows), (0, 3, 2, 1))


def _weights(before: int, after: int) -> np.ndarray:
    """(before, after): a triangle round each new pixel's centre, which is wider when shrinking."""
    step = before / after
    distances = (np.arange(before)[:, None] + 0.5) - (np.arange(after) + 0.5) * step
    weights = np.maximum(0, 1 - np.abs(distances) / max(step, 1))
    return weights / weights.sum(axis=0)
