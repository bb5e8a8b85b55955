"""The skip connection of `segmentation_capsnet`. It is private, but stored in users' files."""

import keras
from keras import ops

from keras_capsules._types import Shape, Tensor


@keras.saving.register_keras_serializable(package="keras_capsules")
class JoinGrids(keras.layers.Layer):
    """Joins the types of two grids. The first is cut to the second's size, which halving and
    doubling an odd side exceeds by one."""

    def call(self, inputs: list[Tensor]) -> Tensor:
        enlarged, skipped = inputs
        size = (*ops.shape(skipped)[:-2], *enlarged.shape[-2:])
        return ops.concatenate([ops.slice(enlarged, [0] * len(size), size), skipped], axis=-2)

    def compute_output_shape(self, input_shape: list[Shape]) -> Shape:
        (*_, types, _), (*positions, skipped_types, width) = input_shape
        return *positions, (types or 0) + (skipped_types or 0), width
