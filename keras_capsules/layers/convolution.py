"""Convolutional capsules: a routing at each position of a grid."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
from keras import ops

from keras_capsules._errors import InputError, check_choice, check_number
from keras_capsules._observing import LayerOutput, report
from keras_capsules._types import Shape, Tensor
from keras_capsules.layers.activated import ActivatedRouting
from keras_capsules.layers.configs import arguments, copy_of
from keras_capsules.layers.names import named_routing
from keras_capsules.layers.routing import KernelWindow, Routing
from keras_capsules.layers.sliding import SlidingLayer
from keras_capsules.ops.masks import aligned, window_mask
from keras_capsules.ops.numerics import joined
from keras_capsules.ops.vote_layouts import InputCapsules, VoteLayout
from keras_capsules.ops.window_votes import routed_votes, summed_votes, total_of_windows
from keras_capsules.ops.windows import Cut, centred_cut, keras_cut

# What an unknown batch size counts as, against `max_vote_gb`. Large images train in small batches.
_SMALL_BATCH = 4


class ConvCapsule(SlidingLayer):
    """The arguments, checks and routing, which do not depend on how the windows are cut."""

    def __init__(
        self,
        num_capsules: int,
        capsule_dim: int,
        kernel_size: Any,
        *,
        strides: Any = 1,
        padding: str = "same",
        dilation_rate: Any = 1,
        routing: str | Routing = "dynamic",
        window: str = "summed",
        batch_norm: bool = True,
        coupling_gradient: bool | None = None,
        max_vote_gb: float | None = 4.0,
        return_activations: bool = False,
        **kwargs: Any,
    ) -> None:
        options = {"strides": strides, "padding": padding, "dilation_rate": dilation_rate, **kwargs}
        options["return_activations"] = return_activations
        super().__init__(num_capsules, capsule_dim, kernel_size, **{"autocast": False, **options})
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
        if self.return_activations:
            kind = type(routing) if isinstance(routing, Routing) else named_routing(routing)
            _check_has_activations(kind, "return_activations")
            own["return_activations"] = True
        if not isinstance(routing, Routing):
            return named_routing(routing)(*sizes, share_weights=False, **own)
        if routing.has_one_matrix:
            raise InputError(
                f"{type(routing).__name__} has one matrix for all inputs, so it cannot tell a "
                "window's places apart. Choose another `routing`, or put it after FlattenCapsules."
            )
        if (routing.num_capsules, routing.capsule_dim) != sizes:
            raise InputError(
                f"`routing` makes {routing.num_capsules} capsules of width {routing.capsule_dim}, "
                f"but this layer makes {sizes[0]} of width {sizes[1]}. Configure it as "
                f"`{type(routing).__name__}({sizes[0]}, {sizes[1]}, ...)`."
            )
        copy = copy_of(routing, **own)
        # Keras gives a layer one of the last two unasked.
        usual = (self.dtype_policy.name, keras.config.dtype_policy().name, keras.config.floatx())
        states_batch_norm = "batch_norm" in routing.stated_arguments
        contrary = {
            "batch_norm": states_batch_norm and routing.batch_norm != copy.batch_norm,
            "dtype": routing.dtype_policy.name not in usual,
            "activity_regularizer": routing.activity_regularizer is not None,
        }
        if argument := next(filter(contrary.get, contrary), None):
            raise InputError(
                f"`routing` has another `{argument}` than the {type(self).__name__} that would "
                "hold it. Leave that argument out of the routing, and give it to the layer."
            )
        return copy

    @property
    def kernel(self) -> keras.Variable:
        return self.routing.kernel

    def build(self, input_shape: Shape) -> None:
        self._check_shape(input_shape)
        types, width = (int(size or 0) for size in input_shape[-2:])
        area, routed = math.prod(self._sizes), self.window == "routed"
        self.routing.build_in_window(
            (None, area * types, width) if routed else (None, types, area * width),
            KernelWindow(self._sizes, types, width, types * self._fan_in_of_a_type()),
        )
        self.input_spec = keras.InputSpec(ndim=len(input_shape), axes={-2: types, -1: width})

    def _fan_in_of_a_type(self) -> float:
        """How many of its capsules vote for one output."""
        return math.prod(self._sizes)

    def _values_of_a_type(self, width: int) -> float:
        """How many numbers its votes at one position take."""
        votes = self._fan_in_of_a_type() if self.window == "routed" else 1
        return votes * self.num_capsules * self.capsule_dim

    def _check_shape(self, shape: tuple[Any, ...]) -> None:
        if len(shape) != len(self._axes) + 3 or None in shape[-2:]:
            raise InputError(
                f"{type(self).__name__} takes a grid of capsules, (batch, {', '.join(self._axes)}, "
                "types, capsule_dim), whose last two sizes are known. Put "
                f"`kc.layers.PrimaryCapsule{len(self._axes)}D(..., flatten=False)` before it, and "
                f"routing layers only after it. {self._for_another_rank(len(shape) - 3, 'a grid')}"
                f"Received: input_shape={tuple(shape)}"
            )
        batch, *sides, types, width = shape
        self._check_fit(sides, "grid")
        rows = batch if isinstance(batch, int) else _SMALL_BATCH
        positions = math.prod(x if isinstance(x, int) else 1 for x in self._output_sides(sides))
        values = types * self._values_of_a_type(width)
        size = 4e-9 * rows * positions * values
        if self.max_vote_gb is not None and size > self.max_vote_gb:
            remedy = '`window="summed"`, ' if self.window == "routed" else ""
            raise InputError(
                f"The votes of {self.name!r} would take {size:,.1f} GB for a batch of {rows}: "
                f"{values:,.0f} numbers at each of {positions:,} positions. Use {remedy}a smaller "
                "grid or batch, or fewer types. If you have the memory, raise "
                f"`max_vote_gb={self.max_vote_gb:g}`."
            )

    def _kernel_by_type(self, grid: Tensor) -> Tensor:
        """(window, types, j, d, e), whether or not the types share it."""
        types, width = grid.shape[-2:]
        matrices = (self.num_capsules, width, self.capsule_dim)
        area = math.prod(self._sizes)
        kernel = ops.reshape(self.routing.prepare_matrices(width), (area, -1, *matrices))
        return ops.broadcast_to(kernel, (area, types, *matrices))

    def _convolve(
        self,
        grid: Tensor,
        cuts: Sequence[Cut],
        training: bool | None,
        activations: Tensor | None,
        mask: Tensor | None = None,
        live: Tensor | None = None,
    ) -> Tensor:
        """`mask` is that of the grid, and `live` that of the outputs."""
        kernel = self._kernel_by_type(grid)
        if self.window == "routed":
            layout, source = routed_votes(grid, mask, kernel, cuts)
        else:
            layout, source = summed_votes(grid, mask, kernel, cuts, bool(training))
        if self.routing.iterations == 1:
            source = source._replace(total=lambda: total_of_windows(grid, kernel, cuts))
        if live is not None:
            source = source._replace(live_rows=ops.reshape(ops.transpose(live[:, :, 0]), (-1,)))
        counts = [cut.count for cut in cuts]

        def as_grid(rows: Tensor, width: int) -> Tensor:
            x = ops.reshape(rows, (math.prod(counts), -1, self.num_capsules * width))
            x = ops.transpose(x, (1, 0, 2))
            return ops.reshape(x, (ops.shape(grid)[0], *counts, self.num_capsules, width))

        return self._route(layout, source, kernel, training, activations, as_grid, live)

    def _route(
        self,
        layout: VoteLayout,
        source: InputCapsules,
        kernel: Tensor,
        training: bool | None,
        activations: Tensor | None,
        as_grid: Callable[[Tensor, int], Tensor],
        live: Tensor | None = None,
    ) -> Tensor:
        """`as_grid` puts the routing's rows, (rows, j, width), in their places."""
        if activations is not None:  # A summed window has the mean of its capsules' activations.
            source = source._replace(activations=ops.mean(source.capsules(activations), (2, 3)))
        v, c, *apart = self.routing.route_votes(layout, source, kernel, training)
        v = as_grid(v, self.capsule_dim)
        apart = [ops.cast(as_grid(a[..., None], 1)[..., 0], self.compute_dtype) for a in apart]
        report(lambda: LayerOutput(self, joined(v, *apart), live, c))
        return (v, *apart) if apart else v

    def _activations(self, given: Tensor | None, inputs: Tensor, mask: Tensor = None) -> Tensor:
        """As a grid of capsules of width 1, or `None`."""
        if given is None:
            return None
        _check_has_activations(type(self.routing), "activations")
        return self.routing.prepare_activations(given, inputs, mask)[..., None]

    def call(
        self, inputs: Tensor, training: bool | None = None, activations: Tensor | None = None
    ) -> Tensor:
        self._check_shape(tuple(inputs.shape))
        cuts = list(map(keras_cut, ops.shape(inputs)[1:-2], self._windows))
        grid = self.routing.prepare_capsules(inputs)
        return self._convolve(grid, cuts, training, self._activations(activations, inputs))

    def compute_output_shape(self, input_shape: Shape) -> Any:
        sides = self._output_sides(input_shape[1:-2])
        return self._output_shapes((input_shape[0], *sides, self.num_capsules, self.capsule_dim))

    def get_config(self) -> dict[str, Any]:
        routing = self._routing_name or self.routing
        return super().get_config() | arguments(self, ConvCapsule, routing=routing)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "ConvCapsule":
        if isinstance(config.get("routing"), dict):
            # Its own copy will be built, for a window.
            unbuilt = {k: v for k, v in config["routing"].items() if k != "build_config"}
            # A stored routing may name others than the layer's, which alone applied.
            applied = {"dtype": config.get("dtype"), "activity_regularizer": None}
            unbuilt["config"] = unbuilt["config"] | applied
            config = {**config, "routing": keras.saving.deserialize_keras_object(unbuilt)}
        return cls(**config)


def _check_has_activations(routing_class: type[Routing], argument: str) -> None:
    if not issubclass(routing_class, ActivatedRouting):
        raise InputError(
            f"`{argument}` needs a routing that keeps activations apart from poses, and "
            f'{routing_class.__name__} does not. Use `routing="em"` or `"self"`, or leave it out.'
        )


@keras.saving.register_keras_serializable(package="keras_capsules")
class ConvCapsule2D(ConvCapsule):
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
        dilation_rate: The spacing of a window's places. `strides` must then be 1.
        routing: A routing's name, or a configured routing layer of the same two sizes, to copy.
            Its options apply, such as `iterations`, `share_weights` and `trainable`. Those that
            cannot, such as `return_coupling`, are refused.
        window: `"summed"` adds up each type's votes over the window and routes those sums, as
            SegCaps does. `"routed"` routes every capsule of the window, which is much slower.
        batch_norm: Normalise the last pass's sums. A stack needs it. If the lengths are class
            scores, turn it off with this argument, not on the routing.
        coupling_gradient: As in `Routing`. `None` leaves it as `routing` has it.
        max_vote_gb: Refuse a batch whose votes would take more gigabytes than this. An unknown
            batch size counts as 4, and `None` allows any size.
        return_activations: Return `(poses, activations)`, with EM routing or self-routing. Those
            also take activations apart, as `layer(poses, activations=a)`.

    Examples:
        >>> layer = kc.layers.ConvCapsule2D(4, 16, 3, strides=2)
        >>> tuple(layer(keras.ops.ones((2, 10, 12, 6, 8))).shape), tuple(layer.kernel.shape)
        ((2, 5, 6, 4, 16), (3, 3, 6, 4, 8, 16))
    """

    _axes = ("height", "width")


@keras.saving.register_keras_serializable(package="keras_capsules")
class ConvCapsule1D(ConvCapsule):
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
        dilation_rate: The spacing of a window's steps. `strides` must then be 1.
        routing: A routing's name, or a configured routing layer of the same two sizes, to copy.
        window: `"summed"` adds up each type's votes over the window and routes those sums.
            `"routed"` routes every capsule of the window, as Zhao et al. do.
        batch_norm: Normalise the last pass's sums, leaving out masked steps. A stack needs it.
        coupling_gradient: As in `Routing`. `None` leaves it as `routing` has it.
        max_vote_gb: Refuse a batch whose votes would take more gigabytes than this. An unknown
            batch size counts as 4, and `None` allows any size.
        return_activations: Return `(poses, activations)`, with EM routing or self-routing. Those
            also take activations apart, as `layer(poses, activations=a)`.

    Examples:
        >>> tuple(kc.layers.ConvCapsule1D(4, 16, 3)(keras.ops.ones((2, 10, 6, 8))).shape)
        (2, 10, 4, 16)
    """

    _axes = ("steps",)

    def call(  # type: ignore[override]
        self,
        inputs: Tensor,
        mask: Tensor | None = None,
        training: bool | None = None,
        activations: Tensor | None = None,
        inputs_mask: Tensor | None = None,
    ) -> Tensor:
        """Keras passes the mask as `inputs_mask` when a call has a second tensor."""
        self._check_shape(tuple(inputs.shape))
        mask = inputs_mask if mask is None else mask
        cut = centred_cut(ops.shape(inputs)[1], *self._windows)
        x = self.routing.prepare_capsules(inputs, mask)
        a, live = self._activations(activations, inputs, mask), None
        if mask is not None:
            live, mask = self._live(mask), ops.cast(mask, "bool")
            steps = ops.any(mask, axis=2)
            x, a, mask = (y if y is None else aligned(y, steps, self.strides) for y in (x, a, mask))
        return self._convolve(x, [cut], training, a, mask, live)

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor | None) -> Tensor | None:
        return None if previous_mask is None else self._output_masks(self._live(previous_mask))

    def _live(self, mask: Tensor) -> Tensor:
        live = window_mask(ops.any(ops.cast(mask, "bool"), axis=2), *self._windows)
        return ops.repeat(ops.expand_dims(live, 2), self.num_capsules, axis=2)


@keras.saving.register_keras_serializable(package="keras_capsules")
class ConvCapsule3D(ConvCapsule):
    """`ConvCapsule2D` for a volume's grid, `(batch, depth, height, width, types, d)`.

    It has the same arguments, with three integers where that layer takes two. A volume's windows
    often take more memory than their votes, so `max_vote_gb` limits the larger of the two.

    Examples:
        >>> layer = kc.layers.ConvCapsule3D(4, 16, 3, strides=2)
        >>> tuple(layer(keras.ops.ones((2, 6, 8, 10, 2, 8))).shape)
        (2, 3, 4, 5, 4, 16)
    """

    _axes = ("depth", "height", "width")

    def _values_of_a_type(self, width: int) -> float:
        return max(super()._values_of_a_type(width), self._fan_in_of_a_type() * width)
