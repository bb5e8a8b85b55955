"""Routing on hyperplanes."""

from typing import Any

import keras

from keras_capsules._errors import InputError, check_choice
from keras_capsules._types import Shape, Tensor
from keras_capsules.layers.dynamic import DynamicRouting
from keras_capsules.ops.hyperplanes import fold_projection
from keras_capsules.regularizers import HyperplaneOrthogonality

_ORTHOGONALITY = HyperplaneOrthogonality()


@keras.saving.register_keras_serializable(package="keras_capsules")
class HyperplaneRouting(DynamicRouting):
    """Dynamic routing in which each output sees its own hyperplane (after Du et al. 2019).

    Output `j` owns a normal `n_j`, a row of `normals`, which is used at unit length:

        project="input":  û_ij = (u_i − (u_i · n_j) n_j) W_ij
        project="vote":   û_ij = u_i W_ij − (u_i W_ij · n_j) n_j

    The shapes and the other arguments are those of `DynamicRouting`, but the kernel is shared by
    default, as suits text.

    Args:
        scale_by_count: By default it is on for a shared kernel, whose sums would otherwise
            saturate on a long sequence.
        project: What to project. `"vote"` keeps `v_j ⊥ n_j`, which equals dynamic routing in one
            dimension fewer.
        normal_regularizer: The penalty on `normals`, or `None`.

    Examples:
        >>> layer = kc.layers.HyperplaneRouting(6, 16)
        >>> tuple(layer(keras.ops.ones((2, 40, 8))).shape), tuple(layer.normals.shape)
        ((2, 6, 16), (6, 8))
    """

    output_weights = ("normals",)

    def __init__(
        self,
        num_capsules: int,
        capsule_dim: int,
        *,
        share_weights: bool = True,
        scale_by_count: bool | None = None,
        project: str = "input",
        normal_regularizer: Any = _ORTHOGONALITY,
        **kwargs: Any,
    ) -> None:
        kwargs["scale_by_count"] = share_weights if scale_by_count is None else scale_by_count
        super().__init__(num_capsules, capsule_dim, share_weights=share_weights, **kwargs)
        self.project = check_choice("project", project, ("input", "vote"))
        if normal_regularizer is _ORTHOGONALITY:
            normal_regularizer = HyperplaneOrthogonality()  # Its own, in case it is changed.
        self.normal_regularizer = keras.regularizers.get(normal_regularizer)
        if self.project == "vote":
            self._check_width(self.capsule_dim, "`capsule_dim`")

    def _check_width(self, width: int | None, what: str) -> None:
        if width == 1:
            raise InputError(
                f"With project={self.project!r}, {what} must be at least 2: in one dimension a "
                "hyperplane is a point, so every vote would be 0. Received a width of 1."
            )

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        # In a summed window an input is a whole patch, but each of its capsules is projected.
        width = self.kernel.shape[-2 if self.project == "input" else -1]
        self._check_width(width, "the inputs' width")
        self.normals = self._weight(
            "normals", (self.num_capsules, width), "orthogonal", regularizer=self.normal_regularizer
        )

    def vote_matrices(self, kernel: Tensor) -> Tensor:
        return fold_projection(kernel, keras.ops.cast(self.normals, kernel.dtype), self.project)

    def get_config(self) -> dict[str, Any]:
        regularizer = keras.regularizers.serialize(self.normal_regularizer)
        return {**super().get_config(), "normal_regularizer": regularizer}
