"""Dynamic routing."""

import keras

from keras_capsules._types import Tensor
from keras_capsules.layers.routing import Routing
from keras_capsules.layers.votes import Votes


@keras.saving.register_keras_serializable(package="keras_capsules")
class DynamicRouting(Routing):
    """Routing by agreement (Sabour, Frosst and Hinton 2017).

    Input `i` votes `û_ij = u_i W_ij` for output `j`. From `b = 0`, each pass computes

        c_ij = softmax over j of b_ij;   v_j = squash(Σ_i c_ij û_ij);   b_ij += û_ij · v_j

    Maps `(batch, num_inputs, width)` to `(batch, num_capsules, capsule_dim)`. Call it as
    `layer(x)` or `layer(x, mask=m)`, where `m` is `(batch, num_inputs)` and false at padding.

    Args:
        num_capsules: Number of outputs. For a classifier, one per class.
        capsule_dim: Width of an output. 8 to 32 is usual.
        share_weights: Use the same matrices for every input, so that their number may vary.
        iterations: Routing passes. More than 3 seldom helps.
        leaky: Add a logit fixed at 0, so that an input can withhold part of its vote.
        scale_by_count: Multiply each sum by `num_capsules / n`, for `n` unmasked inputs, so
            that long sequences do not drive every length to 1.
        batch_norm: Normalise the last pass's sums. Hidden layers need it; a class layer does not.
        coupling_gradient: With `False`, the backward pass treats the coupling as a constant. The
            outputs are the same, and training is quicker and needs less memory. By default it is
            `True`, or the default of the builder that is given the routing.
        return_coupling: Also return the last pass's `c`, `(batch, num_inputs, num_capsules)`.
        kernel_initializer: `None` scales a normal distribution to the layer's size.
        kernel_regularizer: As in `keras.layers.Dense`.
        kernel_constraint: As in `keras.layers.Dense`.
        **kwargs: `squash`, `softmax_over`, `use_bias` and `vote_dropout`, as in `Routing`.

    Examples:
        >>> layer = kc.layers.DynamicRouting(10, 16)
        >>> tuple(layer(keras.ops.ones((2, 72, 8))).shape)
        (2, 10, 16)
    """

    def couple(self, votes: Votes) -> Tensor:
        if self.iterations == 1:
            return votes.softmax(votes.zeros())
        outputs = [votes.squash(votes.weighted_sum(votes.uniform()))]
        for _ in range(self.iterations - 2):
            # The updates add up to û · (the sum of the outputs so far), so `b` need not be kept.
            c = votes.softmax(votes.agreement(*outputs))
            outputs.append(votes.squash(votes.weighted_sum(c)))
        return votes.softmax(votes.agreement(*outputs))
