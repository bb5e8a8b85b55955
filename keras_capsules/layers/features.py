"""Primary capsules for the features of a pretrained model."""

import math
from typing import Any

import keras
from keras import ops

from keras_capsules._errors import InputError, check_integer, check_number
from keras_capsules._observing import LayerOutput, report
from keras_capsules._types import Shape, Tensor
from keras_capsules.layers.base import CapsuleLayer
from keras_capsules.layers.capsules import flat_mask
from keras_capsules.ops.masks import zero_masked
from keras_capsules.ops.numerics import length, widen
from keras_capsules.ops.shapes import flat_size

DEFAULT_DROPOUT = 0.2
# Of the features' mean length. Features that cancel would otherwise give huge capsules.
_LEAST_MEAN = 0.25


@keras.saving.register_keras_serializable(package="keras_capsules")
class FeatureCapsules(CapsuleLayer):
    """Makes each token, patch or position of a pretrained model's features one wide capsule.

        x_i = dropout(f_i / |mean of f|);   u_i = [x_i, 1, relu(x_i K)]

    A capsule keeps the whole feature, so the mean of `x` is what a linear probe reads. The 1 gives
    each vote a bias.

    Maps `(batch, ..., width)` to `(batch, positions, width + 1 + learnt_dim)`, and keeps
    the mask of a sequence. The capsules are not squashed, so follow the layer with a routing that
    has `share_weights=True` and `scale_by_count=True`.

    Args:
        learnt_dim: The number of columns of `K`, the layer's `kernel`. It may be 0.
        dropout: The share of the features' components to drop in training.

    Examples:
        >>> tuple(kc.layers.FeatureCapsules()(keras.ops.ones((2, 7, 7, 512))).shape)
        (2, 49, 641)
    """

    num_capsules = 1  # At each position.
    lengths_are_scores = False

    def __init__(
        self, learnt_dim: int = 128, *, dropout: float = DEFAULT_DROPOUT, **kwargs: Any
    ) -> None:
        super().__init__(**{"autocast": False, **kwargs})  # A mean may cancel most digits.
        self.learnt_dim = check_integer("learnt_dim", learnt_dim, 0)
        self.dropout = check_number("dropout", dropout, 0, 0.99)
        self.dropping = keras.layers.Dropout(self.dropout, autocast=False, name="dropout")

    def build(self, input_shape: Shape) -> None:
        if len(input_shape) < 2 or input_shape[-1] is None:
            raise InputError(
                "FeatureCapsules takes features of shape (batch, ..., width), with a known width. "
                f"Received: input_shape={tuple(input_shape)}"
            )
        self.width: int = input_shape[-1]
        self.capsule_dim = self.width + 1 + self.learnt_dim
        if self.learnt_dim:
            self.kernel = self.add_weight(
                name="kernel",
                shape=(self.width, self.learnt_dim),
                initializer=keras.initializers.RandomNormal(stddev=self.width**-0.5),
                autocast=False,
            )

    def call(
        self, inputs: Tensor, mask: Tensor | None = None, training: bool | None = None
    ) -> Tensor:
        f = widen(inputs if mask is None else zero_masked(inputs, mask))
        batch, *grid, _ = ops.shape(f)
        f = ops.reshape(f, (batch, math.prod(grid), self.width))
        present = ops.ones_like(f[..., :1])
        if mask is not None:
            present = ops.reshape(ops.cast(mask, f.dtype), ops.shape(present))
        mean = length(ops.sum(f, axis=1))
        size = ops.maximum(mean, _LEAST_MEAN * ops.sum(length(f), axis=1))
        size = size / ops.maximum(ops.sum(present, axis=(1, 2)), 1)
        x = f / ops.where(size > 0, size, ops.ones((), size.dtype))[:, None, None]
        x = self.dropping(x, training=training)
        learnt = [ops.relu(ops.matmul(x, widen(self.kernel)))] if self.learnt_dim else []
        one = present + 0 * mean[:, None, None]  # NaN stays NaN, so that training can see it.
        u = ops.cast(ops.concatenate([x, one, *learnt], axis=2), self.compute_dtype)
        report(lambda: LayerOutput(self, u, mask))
        return u

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor | None) -> Tensor | None:
        return None if previous_mask is None else flat_mask(previous_mask)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        batch, *grid, width = input_shape
        return batch, flat_size(grid), width and width + 1 + self.learnt_dim

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "learnt_dim": self.learnt_dim, "dropout": self.dropout}
