"""The window that primary and convolutional capsule layers slide along one, two or three axes."""

from typing import Any, ClassVar

from keras_capsules._errors import InputError, check_choice, check_integer, check_sizes
from keras_capsules._types import Shape
from keras_capsules.layers.base import CapsuleLayer
from keras_capsules.layers.configs import arguments
from keras_capsules.ops.shapes import Sizes
from keras_capsules.ops.windows import Window, count_windows


class SlidingLayer(CapsuleLayer):
    """Its sizes are integers along one axis, and tuples along more."""

    _axes: ClassVar[tuple[str, ...]]

    def __init__(
        self,
        num_capsules: int,
        capsule_dim: int,
        kernel_size: Any,
        *,
        strides: Any,
        padding: str,
        dilation_rate: Any,
        return_activations: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.num_capsules = check_integer("num_capsules", num_capsules)
        self.capsule_dim = check_integer("capsule_dim", capsule_dim)
        self.kernel_size = self._checked("kernel_size", kernel_size)
        self.strides = self._checked("strides", strides)
        self.dilation_rate = self._checked("dilation_rate", dilation_rate)
        self.return_activations = bool(return_activations)
        self.padding = check_choice("padding", padding, ("valid", "same"))
        if max(w.stride for w in self._windows) > 1 and max(w.dilation for w in self._windows) > 1:
            raise InputError(
                "As in Keras's convolutions, `strides` and `dilation_rate` cannot both be over 1. "
                f"Use two layers. Received: {strides=}, {dilation_rate=}"
            )

    def _checked(self, name: str, value: Any) -> Any:
        is_line = len(self._axes) == 1
        return check_integer(name, value) if is_line else check_sizes(name, value, self._axes)

    @property
    def _windows(self) -> list[Window]:
        """One for each axis."""
        sizes = (self.kernel_size, self.strides, self.dilation_rate)
        axes = [sizes] if len(self._axes) == 1 else zip(*sizes, strict=True)
        return [Window(size, stride, dilation, self.padding) for size, stride, dilation in axes]

    @property
    def _sizes(self) -> tuple[int, ...]:
        return tuple(window.size for window in self._windows)

    def _output_side(self, side: int, window: Window) -> int:
        return count_windows(side, window)

    def _output_sides(self, sides: Sizes) -> list[Any]:
        pairs = zip(sides, self._windows, strict=True)
        return [None if side is None else self._output_side(side, w) for side, w in pairs]

    def _output_shapes(self, capsules: Shape) -> Any:
        return (capsules, capsules[:-1]) if self.return_activations else capsules

    def _output_masks(self, capsules: Any) -> Any:
        return (capsules, None) if self.return_activations else capsules

    def _check_fit(self, sides: Sizes, what: str) -> None:
        if any(isinstance(side, int) and side < 1 for side in self._output_sides(sides)):
            is_dilated = any(window.dilation > 1 for window in self._windows)
            dilated = f" at `dilation_rate={self.dilation_rate}`" * is_dilated
            found = "×".join(map(str, sides)) + " steps" * (len(sides) == 1)
            raise InputError(
                f"`kernel_size={self.kernel_size}`{dilated} is larger than the {what}, {found}. "
                'Use a smaller kernel or `padding="same"`.'
            )

    def _for_another_rank(self, rank: int, takes: str) -> str:
        """A sentence that names the layer for inputs with `rank` sides, if there is one."""
        ours = f"{len(self._axes)}D"
        name = type(self).__name__.replace(ours, f"{rank}D")
        if rank == len(self._axes) or rank not in (1, 2, 3) or name.endswith("1DTranspose"):
            return ""
        return f"For {takes} with {rank} {'side' if rank == 1 else 'sides'}, use {name}. "

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | arguments(self, SlidingLayer)
