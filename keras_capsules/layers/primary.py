"""The layers that turn feature maps into capsules."""

import math
from typing import Any

import keras
from keras import ops

from keras_capsules._errors import InputError, check_choice, check_integer, check_pair
from keras_capsules._sublayers import ParentLayer
from keras_capsules._types import Shape, Tensor
from keras_capsules.layers.observing import LayerOutput, report
from keras_capsules.ops.convolution import convolved
from keras_capsules.ops.masks import window_mask, zero_masked
from keras_capsules.ops.numerics import SQUASHES
from keras_capsules.ops.windows import count_windows

_FLOAT16_MAX = 65504.0
# Keras's 0.99 leaves the moving statistics far behind during a short run.
BATCH_NORM_MOMENTUM = 0.9


class _PrimaryCapsule(ParentLayer):
    """The weights and the steps after the convolution, which do not depend on its rank."""

    def __init__(
        self,
        num_capsules: int,
        capsule_dim: int,
        *,
        padding: str,
        batch_norm: bool,
        flatten: bool,
        squash: str = "sabour",
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        kernel_regularizer: Any = None,
        kernel_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.num_capsules = check_integer("num_capsules", num_capsules)
        self.capsule_dim = check_integer("capsule_dim", capsule_dim)
        self.padding = check_choice("padding", padding, ("valid", "same"))
        self.batch_norm = bool(batch_norm)
        self.flatten = bool(flatten)
        self.squash = check_choice("squash", squash, SQUASHES)
        self.use_bias = bool(use_bias)
        self.kernel_initializer = keras.initializers.get(kernel_initializer)
        self.kernel_regularizer = keras.regularizers.get(kernel_regularizer)
        self.kernel_constraint = keras.constraints.get(kernel_constraint)
        if self.batch_norm:
            self.normalization = keras.layers.BatchNormalization(
                momentum=BATCH_NORM_MOMENTUM, dtype=self.dtype_policy, name="batch_norm"
            )

    def _add_weights(
        self, window: tuple[int, ...], channels: int | None, depthwise: bool = False
    ) -> None:
        filters = self.num_capsules * self.capsule_dim
        self.kernel = self.add_weight(
            name="kernel",
            shape=(*window, channels, 1 if depthwise else filters),
            initializer=self.kernel_initializer,
            regularizer=self.kernel_regularizer,
            constraint=self.kernel_constraint,
        )
        self.bias = None
        if self.use_bias:
            self.bias = self.add_weight(name="bias", shape=(filters,), initializer="zeros")
        if self.batch_norm:
            self.normalization.build((None, *[None] * len(window), filters))
        self.input_spec = keras.InputSpec(ndim=len(window) + 2, axes={-1: channels})

    def _to_capsules(
        self, features: Tensor, training: bool | None, mask: Tensor | None = None
    ) -> Tensor:
        if self.bias is not None:
            features = features + self.bias
        if self.compute_dtype == "float16":
            # An overflow would become NaN in `squash`, which saturates long before it anyway.
            features = ops.clip(features, -_FLOAT16_MAX, _FLOAT16_MAX)
        if self.batch_norm:
            features = self.normalization(features, training=training, mask=mask)
        batch, *positions, _ = ops.shape(features)
        grid = (*positions, self.num_capsules)
        shape = (batch, *([math.prod(grid)] if self.flatten else grid), self.capsule_dim)
        return ops.cast(SQUASHES[self.squash](ops.reshape(features, shape)), self.compute_dtype)

    def _output_shape(self, input_shape: Shape, *window: tuple[int, ...]) -> Shape:
        """`window` is the sizes and the strides."""
        axes = zip(input_shape[1:-1], *window, strict=True)
        sides = [n and count_windows(n, size, stride, self.padding) for n, size, stride in axes]
        if not self.flatten:
            return input_shape[0], *sides, self.num_capsules, self.capsule_dim
        count = None if None in sides else math.prod(sides) * self.num_capsules
        return input_shape[0], count, self.capsule_dim

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "num_capsules": self.num_capsules,
            "capsule_dim": self.capsule_dim,
            "kernel_size": self.kernel_size,
            "strides": self.strides,
            "padding": self.padding,
            "batch_norm": self.batch_norm,
            "flatten": self.flatten,
            "squash": self.squash,
            "use_bias": self.use_bias,
            "kernel_initializer": keras.initializers.serialize(self.kernel_initializer),
            "kernel_regularizer": keras.regularizers.serialize(self.kernel_regularizer),
            "kernel_constraint": keras.constraints.serialize(self.kernel_constraint),
        }


@keras.saving.register_keras_serializable(package="keras_capsules")
class PrimaryCapsule2D(_PrimaryCapsule):
    """Makes capsules of an image's features: convolution, optional batch norm, then `squash`.

    Maps `(batch, height, width, channels)` to `(batch, rows * columns * num_capsules,
    capsule_dim)`, ordered by position, then type.

    Args:
        num_capsules: Capsule types at each position.
        capsule_dim: Width of a capsule. 8 is usual.
        kernel_size: The window: one integer, or (height, width).
        strides: One integer, or (height, width).
        padding: `"valid"` or `"same"`.
        batch_norm: Normalise the convolution's output before squashing it.
        flatten: If false, return a grid, `(batch, rows, columns, num_capsules, capsule_dim)`.
        algorithm: How to convolve; the weights and, within rounding, the results are the same.
            `"direct"` is Keras's convolution. `"transform"` needs fewer multiplications for large
            kernels. `"auto"` takes it where it is faster, in float32 on TensorFlow's CPU. A graph
            traced for images of unknown height or width always convolves directly.
        depthwise: Make each component of a capsule from one input channel, as Efficient-CapsNet
            does. There must be `num_capsules * capsule_dim` channels.
        squash: `"sabour"` or `"exponential"`, as in `Squash`.
        **kwargs: Also `use_bias`, `kernel_initializer`, `kernel_regularizer` and
            `kernel_constraint`, as in `keras.layers.Conv2D`.

    Example:
        >>> layer = kc.layers.PrimaryCapsule2D(4, 8, kernel_size=9, strides=2)
        >>> tuple(layer(keras.ops.ones((2, 20, 20, 3))).shape)
        (2, 144, 8)
    """

    def __init__(
        self,
        num_capsules: int,
        capsule_dim: int,
        kernel_size: int | tuple[int, int],
        *,
        strides: int | tuple[int, int] = 1,
        padding: str = "valid",
        batch_norm: bool = False,
        flatten: bool = True,
        algorithm: str = "auto",
        depthwise: bool = False,
        squash: str = "sabour",
        **kwargs: Any,
    ) -> None:
        options = {"padding": padding, "batch_norm": batch_norm, "flatten": flatten, **kwargs}
        super().__init__(num_capsules, capsule_dim, squash=squash, **options)
        self.kernel_size = check_pair("kernel_size", kernel_size)
        self.strides = check_pair("strides", strides)
        self.algorithm = check_choice("algorithm", algorithm, ("auto", "direct", "transform"))
        self.depthwise = bool(depthwise)
        if self.depthwise and self.strides[0] != self.strides[1]:
            raise InputError(
                "With `depthwise=True`, TensorFlow needs the same stride along both sides. "
                f"Give one integer. Received: {strides=}"
            )

    def build(self, input_shape: Shape) -> None:
        self._check_shape(input_shape)
        self._add_weights(self.kernel_size, input_shape[-1], self.depthwise)

    def _check_shape(self, shape: Shape) -> None:
        if len(shape) != 4 or shape[-1] is None:
            raise InputError(
                "PrimaryCapsule2D takes (batch, height, width, channels), with a known number of "
                "channels. Grey images need a channel axis: `x[..., None]`. "
                f"Received: input_shape={tuple(shape)}"
            )
        if self.depthwise and shape[-1] != self.num_capsules * self.capsule_dim:
            raise InputError(
                f"With `depthwise=True`, {self.num_capsules} capsules of width {self.capsule_dim} "
                f"need {self.num_capsules * self.capsule_dim} input channels. Give the layer "
                f"before that many filters. Received: input_shape={tuple(shape)}"
            )
        sizes = zip(shape[1:3], self.kernel_size, strict=True)
        if self.padding == "valid" and any(s is not None and s < k for s, k in sizes):
            raise InputError(
                f"`kernel_size={self.kernel_size}` is larger than the input, "
                f'{shape[1]}×{shape[2]}. Use a smaller kernel or `padding="same"`.'
            )

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        self._check_shape(inputs.shape)
        window = (inputs, self.kernel, self.strides, self.padding)
        if self.depthwise:
            features = ops.depthwise_conv(*window, "channels_last")
        else:
            features = convolved(*window, self.algorithm, bool(training))
        capsules = self._to_capsules(features, training)
        report(lambda: LayerOutput(self, capsules))
        return capsules

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "algorithm": self.algorithm, "depthwise": self.depthwise}

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return self._output_shape(input_shape, self.kernel_size, self.strides)


@keras.saving.register_keras_serializable(package="keras_capsules")
class PrimaryCapsule1D(_PrimaryCapsule):
    """Makes capsules of a sequence's n-grams: convolution, optional batch norm, then `squash`.

    Maps `(batch, steps, channels)` to `(batch, windows * num_capsules, capsule_dim)`, ordered by
    position, then type. Pad sequences on the right and pass a mask, `(batch, steps)`. The result
    then does not depend on the padding, and carries a mask for the routing layer.

    Args:
        num_capsules: Capsule types at each step.
        capsule_dim: Width of a capsule. 8 or 16 is usual.
        kernel_size: The steps in a window.
        strides: The steps from one window to the next.
        padding: `"valid"`, or `"same"`, which centres window `t` on step `t * strides`. Keras's
            `Conv1D` differs at strides over 1, where its windows shift with the padded length.
        batch_norm: Normalise the convolution's output before squashing it.
        flatten: If false, return a grid, `(batch, windows, num_capsules, capsule_dim)`, whose mask
            is `(batch, windows, num_capsules)`.
        squash: `"sabour"` or `"exponential"`, as in `Squash`.
        **kwargs: Also `use_bias`, `kernel_initializer`, `kernel_regularizer` and
            `kernel_constraint`, as in `keras.layers.Conv1D`.

    Example:
        >>> layer = kc.layers.PrimaryCapsule1D(4, 8, kernel_size=3)
        >>> tuple(layer(keras.ops.ones((2, 10, 32))).shape)
        (2, 40, 8)
    """

    def __init__(
        self,
        num_capsules: int,
        capsule_dim: int,
        kernel_size: int,
        *,
        strides: int = 1,
        padding: str = "same",
        batch_norm: bool = False,
        flatten: bool = True,
        squash: str = "sabour",
        **kwargs: Any,
    ) -> None:
        options = {"padding": padding, "batch_norm": batch_norm, "flatten": flatten, **kwargs}
        super().__init__(num_capsules, capsule_dim, squash=squash, **options)
        self.kernel_size = check_integer("kernel_size", kernel_size)
        self.strides = check_integer("strides", strides)

    def build(self, input_shape: Shape) -> None:
        self._check_shape(input_shape)
        self._add_weights((self.kernel_size,), input_shape[-1])

    def _check_shape(self, shape: Shape) -> None:
        if len(shape) != 3 or shape[-1] is None:
            raise InputError(
                "PrimaryCapsule1D takes (batch, steps, channels), with a known number of channels. "
                "Embed token ids first; a single signal needs a channel axis: `x[..., None]`. "
                f"Received: input_shape={tuple(shape)}"
            )
        if self.padding == "valid" and shape[1] is not None and shape[1] < self.kernel_size:
            raise InputError(
                f"`kernel_size={self.kernel_size}` is larger than the input, {shape[1]} steps. "
                'Use a smaller kernel or `padding="same"`.'
            )

    def call(
        self, inputs: Tensor, mask: Tensor | None = None, training: bool | None = None
    ) -> Tensor:
        self._check_shape(inputs.shape)
        if mask is not None:
            inputs = zero_masked(inputs, mask)
        if self.padding == "same":
            sides = [(self.kernel_size - 1) // 2, self.kernel_size // 2]
            inputs = ops.pad(inputs, [[0, 0], sides, [0, 0]])
        features = ops.conv(inputs, self.kernel, self.strides, "valid", data_format="channels_last")
        live = self.compute_mask(inputs, mask)
        if live is None:
            capsules = self._to_capsules(features, training)
        else:
            capsules = self._to_capsules(features, training, self._window_mask(mask))
            capsules = zero_masked(capsules, live)
        report(lambda: LayerOutput(self, capsules, live))
        return capsules

    def _window_mask(self, mask: Tensor) -> Tensor:
        return window_mask(mask, self.kernel_size, self.strides, self.padding)

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor | None) -> Tensor | None:
        if previous_mask is None:
            return None
        live = self._window_mask(previous_mask)
        live = live if self.flatten else ops.expand_dims(live, -1)
        return ops.repeat(live, self.num_capsules, axis=-1)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return self._output_shape(input_shape, (self.kernel_size,), (self.strides,))
