"""Inverted dot-product attention routing."""

import math
from types import MappingProxyType
from typing import Any

import keras
from keras import ops

from keras_capsules._types import Shape, Tensor
from keras_capsules.layers.routing import Routing
from keras_capsules.layers.votes import Votes
from keras_capsules.ops.numerics import sigmoid, standardize
from keras_capsules.ops.poses import pose_matrices, pose_shape

# Where the read-out starts: most classes are absent, and the margin loss wants those at 0.1.
_FIRST_LOGIT = -1.5


@keras.saving.register_keras_serializable(package="keras_capsules")
class InvertedAttentionRouting(Routing):
    """Inverted dot-product attention (Tsai, Srivastava, Goh and Salakhutdinov 2020).

    The outputs compete for each input's attention. From a uniform coupling, each pass computes

        v_j = layer_norm(Σ_i c_ij û_ij);   c_ij = softmax over j of (û_ij · v_j / √capsule_dim)

    Maps `(batch, num_inputs, width)` to `(batch, num_capsules, capsule_dim)`, with an optional
    mask. Layer normalisation makes all lengths alike, so a class layer needs `readout=True`, which
    the builders set.

    Args:
        num_capsules: Number of outputs. For a classifier, one per class.
        capsule_dim: Width of an output.
        share_weights: Use the same matrices for every input, so that their number may vary.
        iterations: Routing passes. One pass does not route.
        matrix_pose: Read capsules as square matrices, and multiply each by a matrix of that size.
            Inputs and outputs must have the same width, such as 16.
        readout: Make each output's length the sigmoid of one linear function of it, which all the
            outputs share.
        batch_norm: Has no effect, since the layer normalises its outputs anyway.
        squash: Only `None`, since layer normalisation takes its place.
        **kwargs: The other arguments of `Routing`.

    Examples:
        >>> layer = kc.layers.InvertedAttentionRouting(10, 16, matrix_pose=True, readout=True)
        >>> tuple(layer(keras.ops.ones((2, 72, 16))).shape), tuple(layer.kernel.shape)
        ((2, 10, 16), (72, 10, 4, 4))
    """

    sums_votes = False
    score_arguments = MappingProxyType({"readout": True})
    refused_options = ("squash",)
    # Normalisation undoes the votes' length, but the logits grow with it.
    max_gain = 0.5
    output_weights = ("gamma", "beta", "readout_kernel", "readout_bias")

    def __init__(
        self,
        num_capsules: int,
        capsule_dim: int,
        *,
        share_weights: bool = False,
        iterations: int = 2,
        matrix_pose: bool = False,
        readout: bool = False,
        batch_norm: bool = False,
        squash: None = None,
        **kwargs: Any,
    ) -> None:
        kwargs |= {"share_weights": share_weights, "iterations": iterations, "squash": squash}
        super().__init__(num_capsules, capsule_dim, **kwargs)
        self.matrix_pose, self.readout = bool(matrix_pose), bool(readout)

    def matrix_shape(self, width: int) -> tuple[int, int]:
        sizes = (width, self.capsule_dim)
        return pose_shape(*sizes) if self.matrix_pose else sizes

    def vote_matrices(self, kernel: Tensor) -> Tensor:
        return pose_matrices(kernel) if self.matrix_pose else kernel

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        components = (self.capsule_dim,)
        if self.capsule_dim > 1:  # One component alone would always be normalised to 0.
            self.gamma = self._weight("gamma", components, "ones")
            self.beta = self._weight("beta", components)
        if self.readout:
            spread = keras.initializers.RandomNormal(stddev=1 / math.sqrt(self.capsule_dim))
            self.readout_kernel = self._weight("readout_kernel", components, spread)
            first_logit = keras.initializers.Constant(_FIRST_LOGIT)
            self.readout_bias = self._weight("readout_bias", (), first_logit)

    def route(self, votes: Votes) -> tuple[Tensor, ...]:
        c = votes.softmax(votes.zeros())
        v = self._layer_norm(votes.weighted_sum(c))
        for _ in range(self.iterations - 1):
            c = votes.softmax(votes.agreement(v / math.sqrt(self.capsule_dim)))
            v = self._layer_norm(votes.weighted_sum(c))
        if not self.readout:
            return v, c
        return v, c, sigmoid(ops.sum(v * self.readout_kernel, axis=2) + self.readout_bias)

    def _layer_norm(self, s: Tensor) -> Tensor:
        return standardize(s) * self.gamma + self.beta if self.capsule_dim > 1 else s
