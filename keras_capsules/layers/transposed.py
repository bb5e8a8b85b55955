"""Convolutional capsules that enlarge a grid."""

import math
from typing import Any

import keras
from keras import ops

from keras_capsules._errors import InputError
from keras_capsules._types import Tensor
from keras_capsules.layers.convolution import ConvCapsule
from keras_capsules.ops import windows
from keras_capsules.ops.window_votes import transposed_votes


class _ConvCapsuleTranspose(ConvCapsule):
    def __init__(
        self, num_capsules: int, capsule_dim: int, kernel_size: Any, **kwargs: Any
    ) -> None:
        super().__init__(num_capsules, capsule_dim, kernel_size, **kwargs)
        if self.window != "summed":
            raise InputError(
                f'{type(self).__name__} takes only `window="summed"`. To route whole windows at '
                f"the larger size, put a ConvCapsule{len(self._axes)}D after it."
            )

    def _fan_in_of_a_type(self) -> float:
        return max(1, math.prod(self.kernel_size) / math.prod(self.strides))

    def _output_side(self, side: int, window: windows.Window) -> int:
        return windows.transposed_side(side, window)

    def call(
        self, inputs: Tensor, training: bool | None = None, activations: Tensor | None = None
    ) -> Tensor:
        self._check_shape(tuple(inputs.shape))
        batch, *sides, _, _ = ops.shape(inputs)
        cuts, taps = zip(*map(windows.transposed_cut, sides, self._windows), strict=True)
        grid, kernel = self.routing.prepare_capsules(inputs), self._kernel_by_type(inputs)
        layout, source = transposed_votes(grid, kernel, cuts, taps, bool(training))
        size, counts = self._output_sides(sides), [cut.count for cut in cuts]
        if self.padding == "valid":  # The last phases may reach past the edge.
            source = source._replace(live_rows=windows.inside(size, counts, self.strides, batch))

        def as_grid(rows: Tensor, width: int) -> Tensor:
            x = windows.interleaved(rows, counts, self.strides, batch)
            if self.padding == "valid":
                x = x[:, *(slice(side) for side in size)]
            return ops.reshape(x, (batch, *size, self.num_capsules, width))

        activations = self._activations(activations, inputs)
        return self._route(layout, source, kernel, training, activations, as_grid)


@keras.saving.register_keras_serializable(package="keras_capsules")
class ConvCapsule2DTranspose(_ConvCapsuleTranspose):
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
        dilation_rate: The spacing of the kernel's places. `strides` must then be 1.
        routing: A routing's name, or a configured routing layer of the same two sizes, to copy.
        window: Only `"summed"`.
        batch_norm: Normalise the last pass's sums. A stack needs it.
        coupling_gradient: As in `Routing`. `None` leaves it as `routing` has it.
        max_vote_gb: Refuse a batch whose votes would take more gigabytes than this. An unknown
            batch size counts as 4, and `None` allows any size.
        return_activations: Return `(poses, activations)`, with EM routing or self-routing. Those
            also take activations apart, as `layer(poses, activations=a)`.

    Examples:
        >>> layer = kc.layers.ConvCapsule2DTranspose(4, 16, 4, strides=2)
        >>> tuple(layer(keras.ops.ones((2, 5, 6, 3, 8))).shape)
        (2, 10, 12, 4, 16)
    """

    _axes = ("height", "width")


@keras.saving.register_keras_serializable(package="keras_capsules")
class ConvCapsule3DTranspose(_ConvCapsuleTranspose):
    """`ConvCapsule2DTranspose` for a grid `(batch, depth, height, width, types, d)`.

    It has the same arguments, with three integers where that layer takes two.

    Examples:
        >>> layer = kc.layers.ConvCapsule3DTranspose(2, 8, 2, strides=2)
        >>> tuple(layer(keras.ops.ones((2, 3, 4, 5, 3, 8))).shape)
        (2, 6, 8, 10, 2, 8)
    """

    _axes = ("depth", "height", "width")
