"""Heinsen's routing of vectors in sequences."""

import math
from types import MappingProxyType
from typing import Any

import keras
from keras import ops

from keras_capsules._types import Shape, Tensor
from keras_capsules.layers.routing import Routing
from keras_capsules.layers.votes import Votes
from keras_capsules.ops.numerics import SquashKind, standardize

# Makes the first outputs about as long as the inputs.
_VOTE_SCALE = 2.5


@keras.saving.register_keras_serializable(package="keras_capsules")
class HeinsenRouting(Routing):
    """The routing of Heinsen 2022, for very many inputs. It never computes the votes.

    Each output predicts the inputs, and uses those that it predicts best. With `z = x / √n` for `n`
    unmasked inputs, `∘` elementwise and a uniform first coupling, each pass computes

        φ_ij = sigmoid(a_i · z_i + α_i) (use_ij c_ij − ignore_ij (1 − c_ij))
        y_j = ((Σ_i φ_ij z_i) ∘ f_j) W + (Σ_i φ_ij) β_j
        c_ij = softmax over j of log_sigmoid(s_ij x_i · ((layer_norm(y_j) G) ∘ g_j + γ_j) + σ_ij)

    Maps `(batch, num_inputs, width)` to `(batch, num_capsules, capsule_dim)`, with an optional
    mask. The inputs may be any vectors, and the outputs are not squashed. With `capsule_dim=1` they
    are class logits.

    Args:
        num_capsules: Number of outputs.
        capsule_dim: Width of an output.
        iterations: Routing passes.
        share_weights: Give all inputs the same weights, so that their number may vary. `use` and
            `ignore` are then linear functions of each input.
        normalize: Bring the components of each output to mean 0 and variance 1, as the author does.
        squash: As in `Routing`, but only at the end. `True` is `"sabour"`, and `False` is `None`.
            Builders give a class layer one in place of `normalize`, so that its lengths are scores.
        scale_by_count: Take means over the inputs in place of the two sums. With shared weights
            those grow with `n`, so turn this on if you turn `normalize` off.
        **kwargs: `leaky`, `batch_norm`, `return_coupling` and the initialiser, regulariser and
            constraint of `W`, the `kernel`, as in `Routing`. `softmax_over`, `use_bias` and
            `vote_dropout` are refused.

    Examples:
        >>> layer = kc.layers.HeinsenRouting(10, 32, share_weights=True)
        >>> tuple(layer(keras.ops.ones((2, 5000, 16))).shape)
        (2, 10, 32)
    """

    has_one_matrix = True
    sums_votes = False
    coupling_has_weights = True
    refused_options = ("softmax_over", "use_bias", "vote_dropout")
    score_arguments = MappingProxyType({"normalize": False, "squash": True})

    def __init__(
        self,
        num_capsules: int,
        capsule_dim: int,
        *,
        iterations: int = 2,
        share_weights: bool = False,
        normalize: bool = True,
        squash: bool | SquashKind = False,
        **kwargs: Any,
    ) -> None:
        is_flag = squash in (True, False)
        kwargs["squash"] = ("sabour" if squash else None) if is_flag else squash
        super().__init__(
            num_capsules, capsule_dim, share_weights=share_weights, iterations=iterations, **kwargs
        )
        self.normalize = bool(normalize)
        if is_flag:
            self.squash = bool(squash)
        elif squash is not None:
            self.score_arguments = MappingProxyType({"normalize": False})

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        width, dim = self.kernel.shape
        inputs, outputs = 1 if self.share_weights else input_shape[1], self.num_capsules

        def weight(name: str, shape: Shape, deviation: float = 0.0) -> keras.Variable:
            start = keras.initializers.RandomNormal(stddev=deviation) if deviation else "zeros"
            return self._weight(name, shape, start)

        self.activation_kernel = weight("activation_kernel", (inputs, width), 2 / math.sqrt(width))
        self.activation_bias = weight("activation_bias", (inputs,))
        self.vote_scale = weight("vote_scale", (outputs, width), _VOTE_SCALE)
        self.vote_bias = weight("vote_bias", (outputs, dim))
        self.use = weight("use", (outputs, inputs), 1.0)
        self.ignore = weight("ignore", (outputs, inputs), 1.0)
        if self.share_weights:
            self.use_kernel = weight("use_kernel", (outputs, width), 1 / math.sqrt(width))
            self.ignore_kernel = weight("ignore_kernel", (outputs, width), 1 / math.sqrt(width))
        if self.iterations > 1:
            self.prediction_kernel = weight("prediction_kernel", (dim, width), 1 / math.sqrt(dim))
            self.prediction_scale = weight("prediction_scale", (outputs, width), 1.0)
            self.prediction_bias = weight("prediction_bias", (outputs, width))
            self.score_scale = weight("score_scale", (outputs, inputs), 1 / math.sqrt(width))
            self.score_bias = weight("score_bias", (outputs, inputs))

    def route(self, votes: Votes) -> tuple[Tensor, ...]:
        x, mask = votes.inputs, votes.mask[:, None]
        # Scaling the sums spares a copy of the inputs.
        root = ops.rsqrt(ops.maximum(ops.sum(mask, axis=2, keepdims=True), 1))
        if self.share_weights:
            activations = _by_input(self.activation_kernel, x)
            use = self.use + _by_input(self.use_kernel, x)
            ignore = self.ignore + _by_input(self.ignore_kernel, x)
        else:
            activations = ops.sum(x * self.activation_kernel, axis=2)[:, None]
            use, ignore = self.use, self.ignore
        active, stake = mask * ops.sigmoid(activations * root + self.activation_bias), use + ignore

        def outputs(c: Tensor | float) -> Tensor:
            credit = active * (stake * c - ignore)
            pooled = ops.matmul(credit, x) * root * self.vote_scale
            bias = ops.sum(credit, axis=2, keepdims=True) * self.vote_bias
            y = ops.matmul(pooled, self.kernel)
            return (y + bias * root) * root if self.scale_by_count else y + bias

        y = outputs(1 / (self.num_capsules + self.leaky))
        c = votes.softmax(votes.zeros()) if self.iterations == 1 else None
        for _ in range(self.iterations - 1):
            predicted = ops.matmul(_layer_norm(y), self.prediction_kernel) * self.prediction_scale
            agreement = ops.einsum("bjd,bid->bji", predicted + self.prediction_bias, x)
            c = votes.softmax(ops.log_sigmoid(agreement * self.score_scale + self.score_bias))
            y = outputs(c)
        y = votes.normalize(y)
        y = _layer_norm(y) if self.normalize else y
        return votes.squash(y), c

    def get_config(self) -> dict[str, Any]:
        # A run is resumed only with the config that it stored, which may have `True` or `False`.
        flag = {"squash": self.squash} if isinstance(self.squash, bool) else {}
        return super().get_config() | flag


def _by_input(rows: Tensor, x: Tensor) -> Tensor:
    """Each row's product with each input, (b, rows, i)."""
    return ops.einsum("jd,bid->bji", rows, x)


def _layer_norm(y: Tensor) -> Tensor:
    """One component alone would always be normalised to 0."""
    return standardize(y) if y.shape[-1] > 1 else y
