"""The ordinary head that `pooled` puts in place of the capsules."""

from typing import Any

import keras
from keras import ops

from keras_capsules._sublayers import ParentLayer
from keras_capsules._types import Shape, Tensor
from keras_capsules.layers.primary import BATCH_NORM_MOMENTUM
from keras_capsules.ops.masks import ready_to_convolve, zero_masked
from keras_capsules.ops.windows import Window


@keras.saving.register_keras_serializable(package="keras_capsules")
class PooledFeatures(ParentLayer):
    """Learns ReLU features at each position, and pools those of the positions that are not masked.

    Args:
        filters: How many features to learn.
        window: The `kernel_size`, `strides`, `padding` and `dilation_rate` of a convolution.
            Without it the layer is dense, and also pools its inputs, which then come first.
        batch_norm: Normalise the features before the ReLU.
        pooling: `"average"` or `"max"`.
    """

    def __init__(
        self,
        filters: int,
        window: dict[str, Any] | None = None,
        batch_norm: bool = False,
        pooling: str = "average",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.filters, self.window = filters, window and dict(window)
        self.batch_norm, self.pooling = batch_norm, pooling

    def build(self, inputs_shape: Shape) -> None:
        options = {"use_bias": not self.batch_norm, "dtype": self.dtype_policy, "name": "features"}
        if self.window:
            # A sequence is padded in `call`, so that its windows do not move with its length.
            window = self.window | ({"padding": "valid"} if len(inputs_shape) == 3 else {})
            convolution = getattr(keras.layers, f"Conv{len(inputs_shape) - 2}D")
            self.features = convolution(
                self.filters, data_format="channels_last", **window, **options
            )
        elif self.filters:
            self.features = keras.layers.Dense(self.filters, **options)
        shape = (*[None] * (len(inputs_shape) - 1), inputs_shape[-1])
        if self.filters:
            self.features.build(shape)
        if self.filters and self.batch_norm:
            self.normalization = keras.layers.BatchNormalization(
                momentum=BATCH_NORM_MOMENTUM, dtype=self.dtype_policy, name="batch_norm"
            )
            self.normalization.build((*shape[:-1], self.filters))

    def call(
        self,
        inputs: Tensor,
        mask: Tensor | None = None,
        routed: Tensor | None = None,
        training: bool | None = None,
    ) -> Tensor:
        """`routed` is the mask that the routing was given, for a model that has no other."""
        if self.window and len(inputs.shape) == 3:
            names = ("kernel_size", "strides", "dilation_rate", "padding")
            x, mask = ready_to_convolve(inputs, mask, Window(*map(self.window.__getitem__, names)))
        else:
            x = inputs if mask is None else zero_masked(inputs, mask)
        parts = [] if self.window else [x]
        if self.filters:
            parts.append(self.features(x))
        batch, *grid, _ = ops.shape(parts[-1])
        if mask is None and routed is not None:  # It has a flag for each capsule of a position.
            mask = ops.any(ops.reshape(ops.cast(routed, "bool"), (batch, *grid, -1)), axis=-1)
        if self.filters:
            if self.batch_norm:
                parts[-1] = self.normalization(parts[-1], training=training, mask=mask)
            parts[-1] = ops.relu(parts[-1])
        return self._pooled(ops.concatenate(parts, axis=-1), mask) if grid else ops.hstack(parts)

    def _pooled(self, x: Tensor, mask: Tensor | None) -> Tensor:
        axes = tuple(range(1, len(x.shape) - 1))
        x = ops.cast(x, self.variable_dtype)  # A sum of many positions overflows float16.
        live = ops.ones_like(x[..., :1], "bool") if mask is None else ops.cast(mask, "bool")
        live = live if mask is None else live[..., None]
        count = ops.sum(ops.cast(live, x.dtype), axis=axes)
        if self.pooling == "max":
            found = ops.where(count > 0, ops.max(ops.where(live, x, -1e30), axis=axes), 0.0)
        else:
            found = ops.sum(ops.where(live, x, 0.0), axis=axes) / ops.maximum(count, 1)
        return ops.cast(found, self.compute_dtype)

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor | None) -> None:
        return None

    def compute_output_shape(self, inputs_shape: Shape) -> Shape:
        return inputs_shape[0], self.filters + (0 if self.window else inputs_shape[-1] or 0)

    def get_config(self) -> dict[str, Any]:
        names = ("filters", "window", "batch_norm", "pooling")
        return super().get_config() | {name: getattr(self, name) for name in names}
