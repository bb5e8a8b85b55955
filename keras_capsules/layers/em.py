"""EM routing."""

import math
from typing import Any

import keras
from keras import ops

from keras_capsules._errors import InputError, check_number
from keras_capsules._types import Shape, Tensor
from keras_capsules.layers.activated import ActivatedRouting
from keras_capsules.layers.routing import TYPICAL_LENGTH
from keras_capsules.layers.votes import Votes
from keras_capsules.ops import poses
from keras_capsules.ops.holding import held
from keras_capsules.ops.numerics import EMPTY_MASS, dtype_of, sigmoid
from keras_capsules.ops.vote_layouts import BatchLastVotes

# `β_a` matters only in the thousands, which steps of the learning rate would never reach.
_BETA_A_UNIT = 1000.0
_FIRST_BETA_A = keras.initializers.Constant(-1.0)


@keras.saving.register_keras_serializable(package="keras_capsules")
class EMRouting(ActivatedRouting):
    """EM routing (Hinton, Sabour and Frosst 2018), as corrected by Gritzman 2019.

    Each output fits a Gaussian to the votes, and is active if they cluster tightly. From a uniform
    coupling, pass `t` weighs each vote by `r_ij = c_ij a_i`, takes their mass `m_j = Σ_i r_ij`,
    mean `μ_j` and variance `σ²_j`, and for `n` unmasked inputs and `J` outputs computes

        cost_j = (100 J / n) m_j Σ_h (β_u + ½ ln σ²_jh)
        a_j = sigmoid(inverse_temperature (1 − 0.95^t) (1000 β_a − cost_j))
        c_ij = softmax over j of (ln a_j + ln Normal(û_ij; μ_j, σ²_j))

    Maps `(batch, num_inputs, width)` to `(batch, num_capsules, capsule_dim)`, with an optional
    mask. `a_i` is an input's length, unless you call `layer(x, activations=a)`, and each output is
    `μ_j`, rescaled to the length `a_j`. It stores every vote, so it is slow with many inputs.

    Args:
        num_capsules: Number of outputs. For a classifier, one per class.
        capsule_dim: Width of an output.
        share_weights: Use the same matrices for every input, so that their number may vary.
        iterations: Routing passes.
        matrix_pose: Read capsules as square matrices, and multiply each by a matrix of that size.
            Inputs and outputs must have the same width, such as 16.
        coordinate_addition: Take a grid, `(batch, height, width, types, d)`, with one matrix for
            all positions of a type, and add each input's position to its votes.
        inverse_temperature: How sharply the cost decides an activation.
        variance_floor: Added to each variance, which is 0 where an output wins a single input.
        return_activations: Return `(μ, a)`, with `μ` at its own length.
        **kwargs: `leaky`, `batch_norm`, `coupling_gradient`, `return_coupling` and the kernel's
            initialiser, regulariser and constraint, as in `Routing`. `scale_by_count` has no effect
            on a mean. `squash`, `softmax_over`, `use_bias` and `vote_dropout` are refused.

    Examples:
        >>> layer = kc.layers.EMRouting(5, 16, matrix_pose=True, return_activations=True)
        >>> x, a = keras.random.normal((2, 72, 16)), keras.random.uniform((2, 72))
        >>> [tuple(output.shape) for output in layer(x, activations=a)]
        [(2, 5, 16), (2, 5)]
    """

    max_gain = 0.5
    output_weights = ("beta_a", "beta_u")
    refused_options = ("squash", "softmax_over", "use_bias", "vote_dropout")

    def __init__(
        self,
        num_capsules: int,
        capsule_dim: int,
        *,
        share_weights: bool = False,
        iterations: int = 3,
        matrix_pose: bool = False,
        coordinate_addition: bool = False,
        inverse_temperature: float = 0.01,
        variance_floor: float = 1e-4,
        return_activations: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            num_capsules, capsule_dim, share_weights=share_weights, iterations=iterations, **kwargs
        )
        self.return_activations = bool(return_activations)
        self.matrix_pose, self.coordinate_addition = bool(matrix_pose), bool(coordinate_addition)
        self.inverse_temperature = check_number("inverse_temperature", inverse_temperature, 1e-12)
        self.variance_floor = check_number("variance_floor", variance_floor, 1e-12)
        if self.coordinate_addition and self.capsule_dim < 8:
            raise InputError(
                "`coordinate_addition` adds to components 3 and 7 of the votes, so `capsule_dim` "
                f"must be at least 8. Received: {capsule_dim=}"
            )

    def matrix_shape(self, width: int) -> tuple[int, int]:
        sizes = (width, self.capsule_dim)
        return poses.pose_shape(*sizes) if self.matrix_pose else sizes

    def vote_matrices(self, kernel: Tensor) -> Tensor:
        matrices = poses.pose_matrices(kernel) if self.matrix_pose else kernel
        if not self.coordinate_addition or self.share_weights:
            return matrices
        return ops.tile(matrices, (self._grid[0] * self._grid[1], 1, 1, 1))

    def build(self, input_shape: Shape) -> None:
        if self.coordinate_addition:
            self._build_for_grid(input_shape)
        else:
            super().build(input_shape)
        # So that the first costs are about 0 at any `capsule_dim`.
        log_deviation = math.log(self.max_gain * TYPICAL_LENGTH / math.sqrt(self.capsule_dim))
        first_beta_u = keras.initializers.Constant(-log_deviation)
        self.beta_a = self._weight("beta_a", (self.num_capsules,), _FIRST_BETA_A)
        self.beta_u = self._weight("beta_u", (self.num_capsules,), first_beta_u)

    def _build_for_grid(self, shape: Shape) -> None:
        if len(shape) != 5 or None in shape[1:]:
            raise InputError(
                "With `coordinate_addition=True`, EMRouting is a class layer that takes a grid of "
                "known size, (batch, height, width, types, d). Put it straight after ConvCapsule2D "
                f"or `PrimaryCapsule2D(..., flatten=False)`. Received: input_shape={tuple(shape)}"
            )
        super().build((None, *shape[3:]))
        self.input_spec = keras.InputSpec(shape=(None, *shape[1:]))
        self._grid = tuple(filter(None, shape[1:4]))

    def route(self, votes: Votes) -> tuple[Tensor, ...]:
        values = held(votes.values())
        if self.coordinate_addition:
            offsets = poses.coordinates(self._grid, self.capsule_dim)
            values = values + ops.convert_to_tensor(offsets, dtype_of(values))
        # The batch is innermost from here on: votes (i, e, j, b), and pairs (i, j, b).
        stored = BatchLastVotes(ops.transpose(values, (2, 3, 1, 0)), votes.training)
        a_i = ops.transpose(votes.activations)[:, None]
        kappa = 100 * self.num_capsules / ops.maximum(ops.sum(votes.mask, axis=1), 1)
        c = votes.softmax(votes.zeros())
        for t in range(1, self.iterations + 1):
            r = ops.transpose(c) * a_i
            mass = ops.sum(r, axis=0)
            shares = r / (mass + EMPTY_MASS)
            mean = stored.weighted_sum(shares)
            # `E[û²] − μ²` would need no such tensor, but cancels where an output wins one input.
            squares = stored.squared_deviations(mean)
            variance = squares.weighted_sum(shares) + self.variance_floor
            cost = kappa * mass * ops.sum(self.beta_u[:, None] + 0.5 * ops.log(variance), axis=0)
            sharpness = self.inverse_temperature * (1 - 0.95**t)
            z = (_BETA_A_UNIT * self.beta_a[:, None] - cost) * sharpness
            if t < self.iterations:
                distances = squares.agreement(ops.reciprocal(variance))
                log_density = -0.5 * (distances + ops.sum(ops.log(2 * math.pi * variance), axis=0))
                c = votes.softmax(ops.transpose(ops.log_sigmoid(z) + log_density))
        return votes.normalize(ops.transpose(mean)), c, ops.transpose(sigmoid(z))
