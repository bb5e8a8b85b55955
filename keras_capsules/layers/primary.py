"""The layers that turn feature maps into capsules."""

import math
from typing import Any, ClassVar

import keras
from keras import ops

from keras_capsules._errors import InputError, check_choice
from keras_capsules._observing import LayerOutput, report
from keras_capsules._types import Shape, Tensor
from keras_capsules.layers.configs import arguments
from keras_capsules.layers.options import NOT_SCORES, check_squash
from keras_capsules.layers.sliding import SlidingLayer
from keras_capsules.ops.convolution import convolved
from keras_capsules.ops.masks import ready_to_convolve, window_mask, zero_masked
from keras_capsules.ops.numerics import SquashKind, joined, squashed
from keras_capsules.ops.shapes import flat_size

_FLOAT16_MAX = 65504.0
_DATA_FORMATS = ("channels_last", "channels_first")
# Keras's 0.99 leaves the moving statistics far behind during a short run.
BATCH_NORM_MOMENTUM = 0.9


class PrimaryCapsule(SlidingLayer):
    """The weights, the checks and the steps round the convolution, whatever its rank."""

    _missing_axis_remedy: ClassVar[str]
    depthwise = False

    def __init__(
        self,
        num_capsules: int,
        capsule_dim: int,
        kernel_size: Any,
        *,
        batch_norm: bool,
        flatten: bool,
        squash: SquashKind = "sabour",
        data_format: str | None = None,
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        kernel_regularizer: Any = None,
        kernel_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_capsules, capsule_dim, kernel_size, **kwargs)
        self.batch_norm = bool(batch_norm)
        self.flatten = bool(flatten)
        self.squash = check_squash("squash", squash)
        data_format = keras.config.image_data_format() if data_format is None else data_format
        self.data_format = check_choice("data_format", data_format, _DATA_FORMATS)
        self.use_bias = bool(use_bias)
        self.kernel_initializer = keras.initializers.get(kernel_initializer)
        self.kernel_regularizer = keras.regularizers.get(kernel_regularizer)
        self.kernel_constraint = keras.constraints.get(kernel_constraint)
        if self.batch_norm:
            self.normalization = keras.layers.BatchNormalization(
                momentum=BATCH_NORM_MOMENTUM, dtype=self.dtype_policy, name="batch_norm"
            )

    @property
    def lengths_are_scores(self) -> bool:
        """Whether a capsule's length, or its activation, says how present it is."""
        return self.return_activations or self.squash not in NOT_SCORES

    def _moved_last(self, axes: Any) -> tuple[Any, ...]:
        """An input's axes or sizes, with the channels last."""
        first = self.data_format == "channels_first"
        return (*axes[:1], *axes[2:], *axes[1:2]) if first else tuple(axes)

    def _check_shape(self, input_shape: Shape) -> None:
        shape = self._moved_last(input_shape)
        if len(shape) != len(self._axes) + 2 or shape[-1] is None:
            axes = list(self._axes)
            axes.insert(0 if self.data_format == "channels_first" else len(axes), "channels")
            raise InputError(
                f"With `data_format={self.data_format!r}`, {type(self).__name__} takes (batch, "
                f"{', '.join(axes)}), with a known number of channels. {self._missing_axis_remedy} "
                f"{self._for_another_rank(len(shape) - 2, 'inputs')}"
                f"Received: input_shape={tuple(input_shape)}"
            )
        self._check_fit(shape[1:-1], "input")

    def _channels_last(self, inputs: Tensor) -> Tensor:
        self._check_shape(inputs.shape)
        order = self._moved_last(range(len(inputs.shape)))
        return inputs if self.data_format == "channels_last" else ops.transpose(inputs, order)

    def build(self, input_shape: Shape) -> None:
        self._check_shape(input_shape)
        axis = self._moved_last(range(len(input_shape)))[-1]
        window, channels = self._sizes, input_shape[axis]
        filters = self.num_capsules * (self.capsule_dim + self.return_activations)
        if self.depthwise and channels != filters:
            raise InputError(
                f"With `depthwise=True`, {self.num_capsules} capsules of width {self.capsule_dim} "
                f"need {filters} input channels. Give the layer before that many filters. "
                f"Received: input_shape={tuple(input_shape)}"
            )
        self.kernel = self.add_weight(
            name="kernel",
            shape=(*window, channels, 1 if self.depthwise else filters),
            initializer=self.kernel_initializer,
            regularizer=self.kernel_regularizer,
            constraint=self.kernel_constraint,
        )
        self.bias = None
        if self.use_bias:
            self.bias = self.add_weight(name="bias", shape=(filters,), initializer="zeros")
        if self.batch_norm:
            self.normalization.build((None, *[None] * len(window), filters))
        self.input_spec = keras.InputSpec(ndim=len(window) + 2, axes={axis: channels})

    def _to_capsules(
        self, features: Tensor, training: bool | None, mask: Tensor | None = None
    ) -> Tensor:
        """`mask` is that of the features' steps."""
        if self.bias is not None:
            features = features + self.bias
        if self.compute_dtype == "float16":
            # An overflow would become NaN in `squash`, which saturates long before it anyway.
            features = ops.clip(features, -_FLOAT16_MAX, _FLOAT16_MAX)
        if self.batch_norm:
            features = self.normalization(features, training=training, mask=mask)
        batch, *positions, _ = ops.shape(features)
        grid = (*positions, self.num_capsules)
        width = self.capsule_dim + self.return_activations
        x = ops.reshape(features, (batch, *([math.prod(grid)] if self.flatten else grid), width))
        mask = None if mask is None else self._mask_of_capsules(mask)

        def finished(x: Tensor) -> Tensor:
            x = ops.cast(x, self.compute_dtype)
            return x if mask is None else zero_masked(x, mask)

        if not self.return_activations:
            capsules = finished(squashed(x, self.squash))
            report(lambda: LayerOutput(self, capsules, mask))
            return capsules
        poses = finished(squashed(x[..., :-1], self.squash))
        activations = finished(ops.sigmoid(x[..., -1:]))[..., 0]
        report(lambda: LayerOutput(self, joined(poses, activations), mask))
        return poses, activations

    def _mask_of_capsules(self, steps: Tensor) -> Tensor:
        steps = steps if self.flatten else ops.expand_dims(steps, -1)
        return ops.repeat(steps, self.num_capsules, axis=-1)

    def compute_output_shape(self, input_shape: Shape) -> Any:
        grid = [*self._output_sides(self._moved_last(input_shape)[1:-1]), self.num_capsules]
        grid = [flat_size(grid)] if self.flatten else grid
        return self._output_shapes((input_shape[0], *grid, self.capsule_dim))

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | arguments(self, PrimaryCapsule)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "PrimaryCapsule":
        # A stored layer that names no format is channels-last, whatever Keras is set to.
        return cls(**{"data_format": "channels_last", **config})


@keras.saving.register_keras_serializable(package="keras_capsules")
class PrimaryCapsule2D(PrimaryCapsule):
    """Makes capsules of an image's features: convolution, optional batch norm, then `squash`.

    Maps `(batch, height, width, channels)` to `(batch, rows * columns * num_capsules,
    capsule_dim)`, ordered by position, then type.

    Args:
        num_capsules: Capsule types at each position.
        capsule_dim: Width of a capsule. 8 is usual.
        kernel_size: The window: one integer, or (height, width).
        strides: One integer, or (height, width).
        padding: `"valid"` or `"same"`.
        dilation_rate: The spacing of a window's pixels. `strides` must then be 1.
        batch_norm: Normalise the convolution's output before squashing it.
        flatten: If false, return a grid, `(batch, rows, columns, num_capsules, capsule_dim)`.
        algorithm: How to convolve; the weights and, within rounding, the results are the same.
            `"direct"` is Keras's convolution. `"transform"` needs fewer multiplications for large
            kernels. `"auto"` takes it where it is faster, in float32 on TensorFlow's CPU. A graph
            traced for images of unknown height or width convolves directly, as a dilated one does.
        depthwise: Make each component of a capsule from one input channel, as Efficient-CapsNet
            does. There must be `num_capsules * capsule_dim` channels.
        squash: A name, a registered function or `None`, as in `Squash`.
        return_activations: Return `(poses, activations)`, as matrix capsules need. Each capsule
            gets one more filter, whose sigmoid is its activation. `squash` applies to the poses.
        **kwargs: Also `data_format`, `use_bias`, `kernel_initializer`, `kernel_regularizer` and
            `kernel_constraint`, as in `keras.layers.Conv2D`. The format is that of the input alone.

    Examples:
        >>> layer = kc.layers.PrimaryCapsule2D(4, 8, kernel_size=9, strides=2)
        >>> tuple(layer(keras.ops.ones((2, 20, 20, 3))).shape)
        (2, 144, 8)
    """

    _axes = ("height", "width")
    _missing_axis_remedy = "Grey images need a channel axis."

    def __init__(
        self,
        num_capsules: int,
        capsule_dim: int,
        kernel_size: int | tuple[int, int],
        *,
        strides: int | tuple[int, int] = 1,
        padding: str = "valid",
        dilation_rate: int | tuple[int, int] = 1,
        batch_norm: bool = False,
        flatten: bool = True,
        algorithm: str = "auto",
        depthwise: bool = False,
        squash: SquashKind = "sabour",
        return_activations: bool = False,
        **kwargs: Any,
    ) -> None:
        kwargs |= {"strides": strides, "padding": padding, "dilation_rate": dilation_rate}
        kwargs |= {"batch_norm": batch_norm, "flatten": flatten, "squash": squash}
        kwargs["return_activations"] = return_activations
        super().__init__(num_capsules, capsule_dim, kernel_size, **kwargs)
        self.algorithm = check_choice("algorithm", algorithm, ("auto", "direct", "transform"))
        self.depthwise = bool(depthwise)
        if self.depthwise and self.strides[0] != self.strides[1]:
            raise InputError(
                "With `depthwise=True`, TensorFlow needs the same stride along both sides. "
                f"Give one integer. Received: {strides=}"
            )

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        window = (self._channels_last(inputs), self.kernel, self.strides, self.padding)
        if self.depthwise:
            features = ops.depthwise_conv(*window, "channels_last", self.dilation_rate)
        elif max(self.dilation_rate) > 1:
            features = ops.conv(*window, "channels_last", self.dilation_rate)
        else:
            features = convolved(*window, self.algorithm, bool(training))
        return self._to_capsules(features, training)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "algorithm": self.algorithm, "depthwise": self.depthwise}


@keras.saving.register_keras_serializable(package="keras_capsules")
class PrimaryCapsule1D(PrimaryCapsule):
    """Makes capsules of a sequence's n-grams: convolution, optional batch norm, then `squash`.

    Maps `(batch, steps, channels)` to `(batch, windows * num_capsules, capsule_dim)`, ordered by
    position, then type. With a mask, `(batch, steps)`, the result does not depend on the padding
    at either end, and carries a mask for the routing layer.

    Args:
        num_capsules: Capsule types at each step.
        capsule_dim: Width of a capsule. 8 or 16 is usual.
        kernel_size: The steps in a window.
        strides: The steps from one window to the next.
        padding: `"valid"`, or `"same"`, which centres window `t` on step `t * strides`. Keras's
            `Conv1D` differs at strides over 1, where its windows shift with the padded length.
        dilation_rate: The spacing of a window's steps. `strides` must then be 1.
        batch_norm: Normalise the convolution's output before squashing it.
        flatten: If false, return a grid, `(batch, windows, num_capsules, capsule_dim)`, whose mask
            is `(batch, windows, num_capsules)`.
        squash: A name, a registered function or `None`, as in `Squash`.
        return_activations: Return `(poses, activations)`, as matrix capsules need. Each capsule
            gets one more filter, whose sigmoid is its activation. `squash` applies to the poses.
        **kwargs: Also `data_format`, `use_bias`, `kernel_initializer`, `kernel_regularizer` and
            `kernel_constraint`, as in `keras.layers.Conv1D`. The format is that of the input alone.

    Examples:
        >>> layer = kc.layers.PrimaryCapsule1D(4, 8, kernel_size=3)
        >>> tuple(layer(keras.ops.ones((2, 10, 32))).shape)
        (2, 40, 8)
    """

    _axes = ("steps",)
    _missing_axis_remedy = "Embed token ids first; a single signal needs a channel axis."

    def __init__(
        self,
        num_capsules: int,
        capsule_dim: int,
        kernel_size: int,
        *,
        strides: int = 1,
        padding: str = "same",
        dilation_rate: int = 1,
        batch_norm: bool = False,
        flatten: bool = True,
        squash: SquashKind = "sabour",
        return_activations: bool = False,
        **kwargs: Any,
    ) -> None:
        kwargs |= {"strides": strides, "padding": padding, "dilation_rate": dilation_rate}
        kwargs |= {"batch_norm": batch_norm, "flatten": flatten, "squash": squash}
        kwargs["return_activations"] = return_activations
        super().__init__(num_capsules, capsule_dim, kernel_size, **kwargs)

    def call(
        self, inputs: Tensor, mask: Tensor | None = None, training: bool | None = None
    ) -> Tensor:
        inputs, live = ready_to_convolve(self._channels_last(inputs), mask, *self._windows)
        features = ops.conv(
            inputs, self.kernel, self.strides, "valid", "channels_last", self.dilation_rate
        )
        return self._to_capsules(features, training, live)

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor | None) -> Tensor | None:
        if previous_mask is None:
            return None
        steps = window_mask(previous_mask, *self._windows)
        return self._output_masks(self._mask_of_capsules(steps))


@keras.saving.register_keras_serializable(package="keras_capsules")
class PrimaryCapsule3D(PrimaryCapsule):
    """`PrimaryCapsule2D` for a volume's features, `(batch, depth, height, width, channels)`.

    It has the same arguments, with three integers where that layer takes two, but no `algorithm`
    or `depthwise`. With `flatten=False` it returns a grid for `ConvCapsule3D`.

    Examples:
        >>> layer = kc.layers.PrimaryCapsule3D(4, 8, 3, flatten=False)
        >>> tuple(layer(keras.ops.ones((2, 5, 6, 7, 16))).shape)
        (2, 3, 4, 5, 4, 8)
    """

    _axes = ("depth", "height", "width")
    _missing_axis_remedy = "A scan with one value a voxel needs a channel axis."

    def __init__(
        self,
        num_capsules: int,
        capsule_dim: int,
        kernel_size: int | tuple[int, int, int],
        *,
        strides: int | tuple[int, int, int] = 1,
        padding: str = "valid",
        dilation_rate: int | tuple[int, int, int] = 1,
        batch_norm: bool = False,
        flatten: bool = True,
        squash: SquashKind = "sabour",
        return_activations: bool = False,
        **kwargs: Any,
    ) -> None:
        kwargs |= {"strides": strides, "padding": padding, "dilation_rate": dilation_rate}
        kwargs |= {"batch_norm": batch_norm, "flatten": flatten, "squash": squash}
        kwargs["return_activations"] = return_activations
        super().__init__(num_capsules, capsule_dim, kernel_size, **kwargs)

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        window = (self._channels_last(inputs), self.kernel, self.strides, self.padding)
        return self._to_capsules(ops.conv(*window, "channels_last", self.dilation_rate), training)
