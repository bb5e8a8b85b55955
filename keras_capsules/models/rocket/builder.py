"""The default classifier of signals: class capsules on fixed dilated kernels."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from keras_capsules.layers import AttentionRouting, ConsistencyRouting, DynamicRouting, Routing
from keras_capsules.models.head import class_routing, class_scores, dropped
from keras_capsules.models.rocket.kernels import RocketCapsules
from keras_capsules.models.signals import check_signal_shape

ROUTING_ARGUMENTS: dict[str, Any] = {
    "capsule_dim": 4,
    "iterations": 2,
    "share_weights": False,
    "scale_by_count": True,
}
# A class's mean vote starts at the neutral sum, plus this times the linear model's output.
_SHARE_OF_OUTPUT = 0.3
_STARTED_DEVIATION = 0.02


def rocket_capsnet(
    input_shape: Sequence[int],
    num_classes: int,
    *,
    routing: str | Routing = "dynamic",
    coupling_gradient: bool | None = None,
    dropout: float = 0.0,
    name: str = "rocket_capsnet",
) -> keras.Model:
    """The default classifier of signals: a primary capsule for each dilation of fixed kernels.

    The kernels are like those of MiniRocket and Hydra (Dempster et al. 2021, 2023). The model takes
    raw signals of any length, padded at the end with NaN, and returns `(batch, num_classes)`
    scores. In your own training, first call `model.get_layer("primary_capsules").adapt(x)`.

    Args:
        input_shape: `(steps, channels)` of the longest signal, which the widest kernel spans.
        num_classes: At least 2.
        routing: A routing's name, or a configured routing layer to clone.
        coupling_gradient: As in `kc.layers.Routing`. By default the routing keeps its own.
        dropout: The rate on the primary capsules' components.
        name: The model's name.

    Examples:
        >>> kc.models.rocket_capsnet((100, 6), 4).input_shape
        (None, None, 6)
    """
    steps, channels = check_signal_shape(input_shape)
    head = class_routing(
        "rocket_capsnet", routing, num_classes, coupling_gradient, ROUTING_ARGUMENTS
    )
    signal = keras.Input((None, channels), name="signal")
    capsules = dropped(RocketCapsules(steps, name="primary_capsules")(signal), dropout)
    return keras.Model(signal, class_scores(head(capsules)), name=name)


def can_start_as_linear(routing: Routing) -> bool:
    """Whether its scores are the lengths of mean votes, from a matrix for each input."""
    is_mean = routing.sums_votes and routing.scale_by_count and not routing.batch_norm
    is_plain = routing.matrix_shape(RocketCapsules.capsule_dim)[0] == RocketCapsules.capsule_dim
    return is_mean and is_plain and not (routing.share_weights or routing.has_one_matrix)


def needs_projection(routing: Routing) -> bool:
    """Whether `start_as_linear` is not known to suit it. A user's coupling may be anything."""
    is_known = type(routing) in (AttentionRouting, ConsistencyRouting, DynamicRouting)
    return not (is_known and can_start_as_linear(routing))


def rocket_of(model: keras.Model) -> RocketCapsules | None:
    return next((layer for layer in model.layers if isinstance(layer, RocketCapsules)), None)


def untrained_copy(model: keras.Model) -> keras.Model:
    """It keeps any fixed kernels as they are, unless their thresholds give signals away."""
    copy = keras.models.clone_model(model)
    copy.jit_compile = False  # XLA would compile anew for each length.
    if (rocket := rocket_of(model)) and rocket.has_quantiles:
        copy.get_layer(rocket.name).set_weights(rocket.get_weights())
    return copy


def after_kernels(model: keras.Model, last: str = "scores") -> keras.Model:
    """The layers of a `rocket_capsnet` after its primary capsules, up to the one named `last`."""
    names = [layer.name for layer in model.layers]
    x = capsules = keras.Input(model.get_layer("primary_capsules").output.shape[1:])
    for layer in model.layers[names.index("primary_capsules") + 1 : names.index(last) + 1]:
        x = layer(x)
    return keras.Model(capsules, x)


def start_divisor(kernel: np.ndarray, capsules: np.ndarray) -> float:
    """What to divide a linear model by: the variance of its votes on `capsules`, if that exceeds 1.

    Large votes that cancel in the first pass no longer do once routing has favoured some. That
    error grows with the square of their size, so dividing shrinks it faster than the margins.
    """
    count, width = capsules.shape[1:]
    votes = count * (capsules.swapaxes(0, 1) @ kernel.reshape(count, width, -1))
    return max(1.0, float(votes.var(axis=0).mean()))


def start_as_linear(
    routing: Routing, kernel: np.ndarray, bias: np.ndarray, neutral_sum: float, seed: int, kept: Any
) -> None:
    """Makes the first pass rank the classes as a linear model on the flattened capsules does.

    The classes that are true in `kept` keep their matrices.
    """
    count, classes = len(kernel) // RocketCapsules.capsule_dim, len(bias)
    matrices = np.random.default_rng(seed).normal(0, _STARTED_DEVIATION, routing.kernel.shape)
    matrices[..., 0] = _SHARE_OF_OUTPUT * count * kernel.reshape(count, -1, classes).swapaxes(1, 2)
    matrices[:, :, -1, 0] += neutral_sum + _SHARE_OF_OUTPUT * bias
    matrices *= (classes + routing.leaky) / classes
    routing.kernel.assign(np.where(np.reshape(kept, (-1, 1, 1)), routing.kernel.numpy(), matrices))
