"""What the routing layers share: the kernel, masks, precision and checks."""

import math
import warnings
from typing import Any

import keras
from keras import ops

from keras_capsules._errors import InputError, check_integer
from keras_capsules._types import Shape, Tensor
from keras_capsules.ops.masks import zero_masked
from keras_capsules.ops.routing import Passes

# Stands in for an unknown number of inputs when sizing a shared kernel: about a sentence's worth.
_TYPICAL_NUM_INPUTS = 128
# The most that an untrained matrix lengthens a capsule. Longer votes make the coupling one-hot.
_MAX_GAIN = 10.0
# The same for a sum that is a mean, which one input alone must not saturate.
_MAX_GAIN_OF_MEAN = 2.0


class Routing(keras.layers.Layer):
    """Base of the routing layers, which supply `_route`. `DynamicRouting` lists the arguments."""

    def __init__(
        self,
        num_capsules: int,
        capsule_dim: int,
        *,
        share_weights: bool = False,
        iterations: int = 3,
        leaky: bool = False,
        scale_by_count: bool = False,
        return_coupling: bool = False,
        kernel_initializer: Any = None,
        kernel_regularizer: Any = None,
        kernel_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        # Inputs keep their dtype until `call` has chosen one that cannot overflow.
        super().__init__(**{"autocast": False, **kwargs})
        self.num_capsules = check_integer("num_capsules", num_capsules)
        self.capsule_dim = check_integer("capsule_dim", capsule_dim)
        self.iterations = check_integer("iterations", iterations)
        self.share_weights = bool(share_weights)
        self.leaky = bool(leaky)
        self.scale_by_count = bool(scale_by_count)
        self.return_coupling = bool(return_coupling)
        self.kernel_initializer = keras.initializers.get(kernel_initializer)
        self.kernel_regularizer = keras.regularizers.get(kernel_regularizer)
        self.kernel_constraint = keras.constraints.get(kernel_constraint)
        if self.num_capsules == 1 and not self.leaky:
            warnings.warn(
                "With one output capsule every coupling is 1, so routing does nothing. "
                "Give two classes two capsules, or pass `leaky=True`.",
                stacklevel=2,
            )

    def build(self, input_shape: Shape) -> None:
        layer = type(self).__name__
        if len(input_shape) != 3 or input_shape[2] is None:
            raise InputError(
                f"{layer} takes capsules of shape (batch, num_inputs, width), with a known width. "
                "Put a primary capsule layer or `keras.layers.Reshape((-1, width))` before it. "
                f"Received: input_shape={tuple(input_shape)}"
            )
        _, num_inputs, width = input_shape
        if num_inputs is None and not self.share_weights:
            raise InputError(
                f"{layer} holds a matrix for each input capsule, so it must know their number. "
                "Fix the input's size, or pass `share_weights=True`. "
                f"Received: input_shape={tuple(input_shape)}"
            )
        shape = (self.num_capsules, width, self.capsule_dim)
        self.kernel = self.add_weight(
            name="kernel",
            shape=shape if self.share_weights else (num_inputs, *shape),
            initializer=self.kernel_initializer or self._scaled_initializer(num_inputs),
            regularizer=self.kernel_regularizer,
            constraint=self.kernel_constraint,
            autocast=False,
        )
        self.input_spec = keras.InputSpec(
            shape=(None, None if self.share_weights else num_inputs, width)
        )

    def _scaled_initializer(self, num_inputs: int | None) -> keras.Initializer:
        """Starts the outputs at middling lengths, where `squash` has a gradient.

        N unrelated votes, each coupled by 1/J, sum to √N/J times a vote's length.
        """
        count = num_inputs or _TYPICAL_NUM_INPUTS
        divisor = count if self.scale_by_count else self.num_capsules
        gain = min(1.0, self._stable_sum_length(divisor)) * divisor / math.sqrt(count)
        gain = min(gain, _MAX_GAIN_OF_MEAN if self.scale_by_count else _MAX_GAIN)
        return keras.initializers.RandomNormal(stddev=gain / math.sqrt(self.capsule_dim))

    def _stable_sum_length(self, divisor: int) -> float:
        """The longest first sum `s` that later passes do not drive to saturation.

        Even random votes agree with their own sum: a pass adds about `s⁴ · divisor / capsule_dim`.
        """
        return (self.capsule_dim / (2 * divisor)) ** (1 / 3)

    def call(
        self, inputs: Tensor, mask: Tensor | None = None, training: bool | None = None
    ) -> Tensor:
        wide = "float64" if self.compute_dtype == "float64" else "float32"
        # Sums over thousands of inputs overflow float16; bfloat16 has the range of float32.
        u = ops.cast(inputs, "bfloat16" if self.compute_dtype == "bfloat16" else wide)
        if mask is None:
            presence = ops.ones_like(u[:, :, :1], dtype=wide)  # (b, i, 1)
        else:
            u = zero_masked(u, mask)
            presence = ops.expand_dims(ops.cast(ops.cast(mask, "bool"), wide), -1)
        scale = None
        if self.scale_by_count:
            scale = self.num_capsules / ops.maximum(ops.sum(presence, axis=(1, 2)), 1)

        v, c = self._route(
            u,
            ops.cast(self.kernel, wide),
            Passes(self.iterations, self.leaky, bool(training), scale),
        )
        v = ops.cast(v, self.compute_dtype)
        if not self.return_coupling:
            return v
        c = ops.repeat(presence, self.num_capsules, axis=2) * c
        return v, ops.cast(c, self.compute_dtype)

    def _route(self, u: Tensor, kernel: Tensor, passes: Passes) -> tuple[Tensor, Tensor]:
        raise NotImplementedError

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor | None) -> None:
        """Every output capsule is present, so the mask ends here."""
        return None

    def compute_output_shape(self, input_shape: Shape) -> Shape | tuple[Shape, Shape]:
        capsules = (input_shape[0], self.num_capsules, self.capsule_dim)
        if self.return_coupling:
            return capsules, (input_shape[0], input_shape[1], self.num_capsules)
        return capsules

    def get_config(self) -> dict[str, Any]:
        initializer = self.kernel_initializer
        return {
            **super().get_config(),
            "num_capsules": self.num_capsules,
            "capsule_dim": self.capsule_dim,
            "share_weights": self.share_weights,
            "iterations": self.iterations,
            "leaky": self.leaky,
            "scale_by_count": self.scale_by_count,
            "return_coupling": self.return_coupling,
            "kernel_initializer": initializer and keras.initializers.serialize(initializer),
            "kernel_regularizer": keras.regularizers.serialize(self.kernel_regularizer),
            "kernel_constraint": keras.constraints.serialize(self.kernel_constraint),
        }
