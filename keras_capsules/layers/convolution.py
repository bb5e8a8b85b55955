"""Convolutional capsules: a routing at each position of a grid."""

import math
from typing import Any, ClassVar

import keras
from keras import ops

from keras_capsules._errors import InputError, check_choice, check_integer, check_number, check_pair
from keras_capsules._sublayers import ParentLayer
from keras_capsules._types import Shape, Tensor
from keras_capsules.layers.configs import copy_of
from keras_capsules.layers.names import named_routing
from keras_capsules.layers.observing import LayerOutput, report
from keras_capsules.layers.routing import Routing, Window
from keras_capsules.ops import windows
from keras_capsules.ops.masks import aligned, window_mask
from keras_capsules.ops.window_votes import (
    routed_votes,
    summed_votes,
    total_of_windows,
    transposed_votes,
)

# What an unknown batch size counts as, against `max_vote_gb`. Large images train in small batches.
_SMALL_BATCH = 4


class _ConvCapsule(ParentLayer):
    """The arguments, checks and routing, which do not depend on how the windows are cut."""

    _axes: ClassVar[tuple[str, ...]]

    def __init__(
        self,
        num_capsules: int,
        capsule_dim: int,
        kernel_size: Any,
        *,
        strides: Any = 1,
        padding: str = "same",
        routing: str | Routing = "dynamic",
        window: str = "summed",
        batch_norm: bool = True,
        coupling_gradient: bool | None = None,
        max_vote_gb: float | None = 4.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{"autocast": False, **kwargs})
        check_size = check_pair if len(self._axes) == 2 else check_integer
        self.num_capsules = check_integer("num_capsules", num_capsules)
        self.capsule_dim = check_integer("capsule_dim", capsule_dim)
        self.kernel_size: Any = check_size("kernel_size", kernel_size)
        self.strides: Any = check_size("strides", strides)
        self.padding = check_choice("padding", padding, ("valid", "same"))
        self.window = check_choice("window", window, ("summed", "routed"))
        self.batch_norm = bool(batch_norm)
        self.coupling_gradient = None if coupling_gradient is None else bool(coupling_gradient)
        self.max_vote_gb = None if max_vote_gb is None else check_number("max_vote_gb", max_vote_gb)
        self._routing_name = routing if isinstance(routing, str) else None
        self.routing = self._own_routing(routing)

    def _own_routing(self, routing: str | Routing) -> Routing:
        sizes = (self.num_capsules, self.capsule_dim)
        own = {"batch_norm": self.batch_norm, "dtype": self.dtype_policy, "name": "routing"}
        if self.coupling_gradient is not None:
            own["coupling_gradient"] = self.coupling_gradient
        if not isinstance(routing, Routing):
            return named_routing(routing)(*sizes, share_weights=False, **own)
        if (routing.num_capsules, routing.capsule_dim) != sizes:
            raise InputError(
                f"`routing` makes {routing.num_capsules} capsules of width {routing.capsule_dim}, "
                f"but this layer makes {sizes[0]} of width {sizes[1]}. Configure it as "
                f"`{type(routing).__name__}({sizes[0]}, {sizes[1]}, ...)`."
            )
        return copy_of(routing, trainable=True, **own)

    @property
    def kernel(self) -> keras.Variable:
        return self.routing.kernel

    def _per_axis(self, size: Any) -> tuple[int, ...]:
        return tuple(size) if len(self._axes) == 2 else (size,)

    def build(self, input_shape: Shape) -> None:
        self._check_shape(input_shape)
        types, width = (int(size or 0) for size in input_shape[-2:])
        size = self._per_axis(self.kernel_size)
        area = math.prod(size)
        self.routing._window = Window(size, types, width, types * self._voters_of_a_type())
        routed = self.window == "routed"
        self.routing.build((None, area * types, width) if routed else (None, types, area * width))
        self.input_spec = keras.InputSpec(ndim=len(input_shape), axes={-2: types, -1: width})

    def _voters_of_a_type(self) -> float:
        return math.prod(self._per_axis(self.kernel_size))

    def _check_shape(self, shape: Shape) -> None:
        if len(shape) != len(self._axes) + 3 or None in shape[-2:]:
            raise InputError(
                f"{type(self).__name__} takes a grid of capsules, (batch, {', '.join(self._axes)}, "
                "types, capsule_dim), whose last two sizes are known. Put "
                f"`kc.layers.PrimaryCapsule{len(self._axes)}D(..., flatten=False)` before it, and "
                f"routing layers only after it. Received: input_shape={tuple(shape)}"
            )
        batch, *sides, _, _ = self.compute_output_shape(shape)
        if any(isinstance(side, int) and side < 1 for side in sides):
            raise InputError(
                f"`kernel_size={self.kernel_size}` is larger than the grid, "
                f'{"×".join(map(str, shape[1:-2]))}. Use a smaller kernel or `padding="same"`.'
            )
        self._check_votes(batch, sides, shape[-2] or 0)

    def _check_votes(self, batch: int | None, sides: list[int | None], types: int) -> None:
        routed = self.window == "routed"
        inputs = types * (self._voters_of_a_type() if routed else 1)
        rows = batch if isinstance(batch, int) else _SMALL_BATCH
        positions = math.prod(side if isinstance(side, int) else 1 for side in sides)
        size = 4e-9 * rows * positions * inputs * self.num_capsules * self.capsule_dim
        if self.max_vote_gb is not None and size > self.max_vote_gb:
            remedy = '`window="summed"`, ' if routed else ""
            raise InputError(
                f"The votes of {self.name!r} would take {size:,.1f} GB for a batch of {rows}: "
                f"{positions:,} positions, each with {inputs:,} inputs and {self.num_capsules} "
                f"outputs of width {self.capsule_dim}. Use {remedy}a smaller grid or batch, or "
                f"fewer types. If you have the memory, raise `max_vote_gb={self.max_vote_gb:g}`."
            )

    def _kernel_by_type(self, grid: Tensor) -> Tensor:
        """(window, types, j, d, e), whether or not the types share it."""
        types, width = grid.shape[-2:]
        matrices = (self.num_capsules, width, self.capsule_dim)
        area = math.prod(self._per_axis(self.kernel_size))
        kernel = ops.reshape(self.routing._matrices(width), (area, -1, *matrices))
        return ops.broadcast_to(kernel, (area, types, *matrices))

    def _convolve(
        self,
        grid: Tensor,
        cuts: tuple[windows.Windows, windows.Windows],
        training: bool | None,
        mask: Tensor | None = None,
        live_rows: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Returns the outputs, (b, positions, j · e), and the coupling."""
        kernel = self._kernel_by_type(grid)
        if self.window == "routed":
            form, voters = routed_votes(grid, mask, kernel, cuts)
        else:
            form, voters = summed_votes(grid, mask, kernel, cuts, bool(training))
        if self.routing.iterations == 1:
            voters = voters._replace(total=lambda: total_of_windows(grid, kernel, cuts))
        v, c = self.routing._routed(form, voters._replace(live_rows=live_rows), kernel, training)
        shape = (cuts[0].count * cuts[1].count, -1, self.num_capsules * self.capsule_dim)
        return ops.transpose(ops.reshape(v, shape), (1, 0, 2)), c

    def _output_side(self, side: int, size: int, stride: int) -> int:
        return windows.count_windows(side, size, stride, self.padding)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        axes = zip(
            input_shape[1:-2],
            self._per_axis(self.kernel_size),
            self._per_axis(self.strides),
            strict=True,
        )
        sides = (None if n is None else self._output_side(n, size, step) for n, size, step in axes)
        return input_shape[0], *sides, self.num_capsules, self.capsule_dim

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "num_capsules": self.num_capsules,
            "capsule_dim": self.capsule_dim,
            "kernel_size": self.kernel_size,
            "strides": self.strides,
            "padding": self.padding,
            "routing": self._routing_name or keras.saving.serialize_keras_object(self.routing),
            "window": self.window,
            "batch_norm": self.batch_norm,
            "coupling_gradient": self.coupling_gradient,
            "max_vote_gb": self.max_vote_gb,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "_ConvCapsule":
        if isinstance(config.get("routing"), dict):
            # Its own copy will be built, for a window.
            unbuilt = {k: v for k, v in config["routing"].items() if k != "build_config"}
            config = {**config, "routing": keras.saving.deserialize_keras_object(unbuilt)}
        return cls(**config)


@keras.saving.register_keras_serializable(package="keras_capsules")
class ConvCapsule2D(_ConvCapsule):
    """Routes each window of a grid of capsules to the capsules at one position of a new grid.

    The capsule of type `i` at place `δ` in the window votes `u_δi W_δij` for output type `j`, with
    the same matrices at every position. Maps `(batch, height, width, types, d)` to `(batch, rows,
    columns, num_capsules, capsule_dim)`. The height and width may be unknown.

    Args:
        num_capsules: Capsule types at each output position. 4 to 8 is usual.
        capsule_dim: Their width.
        kernel_size: The window: one integer, or (height, width).
        strides: One integer, or (height, width).
        padding: `"same"` or `"valid"`, as in `keras.layers.Conv2D`.
        routing: A routing's name, or a configured routing layer of the same two sizes, to copy.
            Its options apply, such as `iterations`, `share_weights` and `kernel_regularizer`.
        window: `"summed"` adds up each type's votes over the window and routes those sums, as
            SegCaps does. `"routed"` routes every capsule of the window, which is much slower.
        batch_norm: Normalise the last pass's sums, whatever `routing` says. A stack needs it.
            Turn it off where the lengths are scores.
        coupling_gradient: As in `Routing`. `None` leaves it as `routing` has it.
        max_vote_gb: Refuse a batch whose votes would take more gigabytes than this. An unknown
            batch size counts as 4, and `None` allows any size.

    Example:
        >>> layer = kc.layers.ConvCapsule2D(4, 16, 3, strides=2)
        >>> tuple(layer(keras.ops.ones((2, 10, 12, 6, 8))).shape), tuple(layer.kernel.shape)
        ((2, 5, 6, 4, 16), (3, 3, 6, 4, 8, 16))
    """

    _axes = ("height", "width")

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        self._check_shape(tuple(inputs.shape))
        batch, *sides, _, _ = ops.shape(inputs)
        padding = [self.padding] * 2
        rows, columns = map(windows.keras_windows, sides, self.kernel_size, self.strides, padding)
        v, c = self._convolve(self.routing._cast_inputs(inputs, None), (rows, columns), training)
        v = ops.reshape(v, (batch, rows.count, columns.count, self.num_capsules, self.capsule_dim))
        report(lambda: LayerOutput(self, v, None, c))
        return v


@keras.saving.register_keras_serializable(package="keras_capsules")
class ConvCapsule1D(_ConvCapsule):
    """Routes each window of a sequence of capsules to the capsules at one step of a new sequence.

    Maps `(batch, steps, types, d)` to `(batch, windows, num_capsules, capsule_dim)`. With a mask,
    `(batch, steps, types)`, the result does not depend on the padding at either end, is zero there,
    and carries a mask of its own.

    Args:
        num_capsules: Capsule types at each output step. 4 to 16 is usual.
        capsule_dim: Their width.
        kernel_size: The steps in a window.
        strides: The steps from one window to the next.
        padding: `"same"` centres window `t` on step `t * strides`. `"valid"` keeps whole windows.
        routing: A routing's name, or a configured routing layer of the same two sizes, to copy.
        window: `"summed"` adds up each type's votes over the window and routes those sums.
            `"routed"` routes every capsule of the window, as Zhao et al. do.
        batch_norm: Normalise the last pass's sums, leaving out masked steps. A stack needs it.
        coupling_gradient: As in `Routing`. `None` leaves it as `routing` has it.
        max_vote_gb: Refuse a batch whose votes would take more gigabytes than this. An unknown
            batch size counts as 4, and `None` allows any size.

    Example:
        >>> tuple(kc.layers.ConvCapsule1D(4, 16, 3)(keras.ops.ones((2, 10, 6, 8))).shape)
        (2, 10, 4, 16)
    """

    _axes = ("steps",)

    def call(
        self, inputs: Tensor, mask: Tensor | None = None, training: bool | None = None
    ) -> Tensor:
        self._check_shape(tuple(inputs.shape))
        batch, steps, _, _ = ops.shape(inputs)
        cut = windows.centred_windows(steps, self.kernel_size, self.strides, self.padding)
        cuts = (cut, windows.Windows(1, 1, 0, 1))
        x, live = self.routing._cast_inputs(inputs, mask), self.compute_mask(inputs, mask)
        live_rows = None if live is None else ops.reshape(ops.transpose(live[:, :, 0]), (-1,))
        if mask is not None:
            mask = ops.cast(mask, "bool")
            x, mask = (aligned(each, ops.any(mask, axis=2), self.strides) for each in (x, mask))
            mask = ops.expand_dims(mask, 2)
        v, c = self._convolve(ops.expand_dims(x, 2), cuts, training, mask, live_rows)
        v = ops.reshape(v, (batch, cut.count, self.num_capsules, self.capsule_dim))
        report(lambda: LayerOutput(self, v, live, c))
        return v

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor | None) -> Tensor | None:
        if previous_mask is None:
            return None
        steps = ops.any(ops.cast(previous_mask, "bool"), axis=2)
        live = window_mask(steps, self.kernel_size, self.strides, self.padding)
        return ops.repeat(ops.expand_dims(live, 2), self.num_capsules, axis=2)


@keras.saving.register_keras_serializable(package="keras_capsules")
class ConvCapsule2DTranspose(_ConvCapsule):
    """Enlarges a grid of capsules, as SegCaps does: a transposed convolution a type, then routing.

    The capsule at position `p` votes `u_i W_δij` at position `strides * p + δ`, and each type's
    votes at a position are summed. Maps `(batch, height, width, types, d)` to `(batch, rows,
    columns, num_capsules, capsule_dim)`, with the sizes of `keras.layers.Conv2DTranspose`.

    Args:
        num_capsules: Capsule types at each output position.
        capsule_dim: Their width.
        kernel_size: One integer, or (height, width). A multiple of `strides` covers evenly.
        strides: How many times as large the grid becomes: one integer, or (height, width).
        padding: `"same"` or `"valid"`.
        routing: A routing's name, or a configured routing layer of the same two sizes, to copy.
        window: Only `"summed"`.
        batch_norm: Normalise the last pass's sums. A stack needs it.
        coupling_gradient: As in `Routing`. `None` leaves it as `routing` has it.
        max_vote_gb: Refuse a batch whose votes would take more gigabytes than this. An unknown
            batch size counts as 4, and `None` allows any size.

    Example:
        >>> layer = kc.layers.ConvCapsule2DTranspose(4, 16, 4, strides=2)
        >>> tuple(layer(keras.ops.ones((2, 5, 6, 3, 8))).shape)
        (2, 10, 12, 4, 16)
    """

    _axes = ("height", "width")

    def __init__(
        self, num_capsules: int, capsule_dim: int, kernel_size: Any, **kwargs: Any
    ) -> None:
        super().__init__(num_capsules, capsule_dim, kernel_size, **kwargs)
        if self.window != "summed":
            raise InputError(
                'ConvCapsule2DTranspose takes only `window="summed"`. To route whole windows at '
                "the larger size, put a ConvCapsule2D after it."
            )

    def _voters_of_a_type(self) -> float:
        return max(1, math.prod(self.kernel_size) / math.prod(self.strides))

    def _output_side(self, side: int, size: int, stride: int) -> int:
        return windows.transposed_side(side, size, stride, self.padding)

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        self._check_shape(tuple(inputs.shape))
        batch, *sides, _, _ = ops.shape(inputs)
        axes = (sides, self.kernel_size, self.strides, [self.padding] * 2)
        (rows, row_taps), (columns, column_taps) = map(windows.transposed_windows, *axes)
        grid, kernel = self.routing._cast_inputs(inputs, None), self._kernel_by_type(inputs)
        form, voters = transposed_votes(
            grid, kernel, (rows, columns), (row_taps, column_taps), bool(training)
        )
        size = tuple(map(windows.transposed_side, *axes))
        counts = (rows.count, columns.count)
        if self.padding == "valid":  # The last phases may reach past the edge.
            voters = voters._replace(live_rows=windows.inside(size, counts, self.strides, batch))
        v, c = self.routing._routed(form, voters, kernel, training)
        v = windows.interleaved(v, counts, self.strides, batch)
        if self.padding == "valid":
            v = v[:, : size[0], : size[1]]
        v = ops.reshape(v, (batch, *size, self.num_capsules, self.capsule_dim))
        report(lambda: LayerOutput(self, v, None, c))
        return v
