"""Capsules that are square matrices, read row by row."""

import math

import numpy as np
from keras import ops

from keras_capsules._errors import InputError
from keras_capsules._types import Tensor


def pose_shape(width: int, capsule_dim: int) -> tuple[int, int]:
    side = math.isqrt(capsule_dim)
    if not width == capsule_dim == side * side:
        raise InputError(
            "With `matrix_pose=True`, inputs and outputs must have one width that is a square, "
            f"such as 16 for 4×4. Give both that width. Received: {width=}, {capsule_dim=}"
        )
    return side, side


def pose_matrices(kernel: Tensor) -> Tensor:
    """(..., s, s) to the block-diagonal (..., s², s²) that multiplies a pose by it on the right."""
    *leading, side, _ = kernel.shape
    one_block_a_row = ops.reshape(ops.eye(side, dtype=kernel.dtype), (side, 1, side, 1))
    blocks = ops.reshape(kernel, (-1, 1, side, 1, side)) * one_block_a_row
    return ops.reshape(blocks, (*leading, side * side, side * side))


def coordinates(grid: tuple[int, ...], capsule_dim: int) -> np.ndarray:
    """What each capsule of a flattened grid adds to its votes, (height · width · types, e)."""
    height, width, types = grid
    offsets = np.zeros((height, width, types, capsule_dim))
    offsets[..., 3] = (np.arange(width)[:, None] + 0.5) / width
    offsets[..., 7] = (np.arange(height)[:, None, None] + 0.5) / height
    return offsets.reshape(-1, capsule_dim)
