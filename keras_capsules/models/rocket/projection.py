"""Starting any routing as a linear model, through a linear layer in front of it.

Close to one input, every routing is linear. So the layer keeps the capsules close to an input at
which all classes score alike, and moves them in the directions that give the linear model's scores.
"""

from collections.abc import Iterator

import keras
import numpy as np
from keras import ops

from keras_capsules._patching import patched
from keras_capsules.layers.configs import copy_of
from keras_capsules.layers.routing import Routing
from keras_capsules.models.head import class_scores
from keras_capsules.ops.numerics import length

_PROJECTION, _SHARE, _ROUTING = "projection", "share", "class_capsules"
# The width has room for a direction for each class, also in a later run with more classes.
_WIDTH_A_CLASS, _SPARE_WIDTH = 2, 16
# Starts are tried from capsules of these lengths, and with these shares of the linear model's
# outputs, until the scores miss those outputs by no more than this part of their deviation.
_LENGTHS, _SHARES, _MOST_ERROR = (0.5, 0.1, 0.02), 0.2 / 2 ** np.arange(10), 0.08
_NEWTON_STEPS, _NUDGE, _ROWS_AT_ONCE = 20, 0.02, 512


def with_projection(model: keras.Model) -> keras.Model:
    """The model with a linear layer for each capsule in front of a new copy of its routing."""
    routing = model.get_layer(_ROUTING)
    shape = routing.input.shape[1], _WIDTH_A_CLASS * routing.num_capsules + _SPARE_WIDTH
    # The scores differ too little for half precision.
    projection = keras.layers.EinsumDense("bnd,ndw->bnw", shape, dtype="float32", name=_PROJECTION)
    x = keras.layers.Rescaling(1.0, dtype="float32", name=_SHARE)(projection(routing.input))
    scores = class_scores(copy_of(routing, dtype="float32")(x))
    return keras.Model(model.input, scores, name=model.name)


def share_of(model: keras.Model) -> float | None:
    """How much of the linear model's outputs is in the scores. `None` without a projection."""
    is_projected = any(layer.name == _PROJECTION for layer in model.layers)
    return model.get_layer(_SHARE).scale if is_projected else None


def linear_of(model: keras.Model) -> np.ndarray:
    """The linear model that a started head stands for, without its bias."""
    projection, rescaling, routing = map(model.get_layer, (_PROJECTION, _SHARE, _ROUTING))
    [kernel] = projection.get_weights()
    centre, kernel[:, -1] = rescaling.scale * kernel[:, -1], 0
    return kernel @ _slopes(routing, centre)


def start_projection(
    model: keras.Model, linear: np.ndarray, capsules: np.ndarray, neutral: float, seed: int
) -> None:
    """Makes the scores of `capsules` about `neutral`, plus a share of a linear model's outputs.

    `linear` is `(count, width, classes)`. The last component of a capsule is 1, and takes the bias.
    """
    projection, rescaling, routing = map(model.get_layer, (_PROJECTION, _SHARE, _ROUTING))
    rng = np.random.default_rng(seed)
    for weight in routing.trainable_weights:
        if not ops.any(weight):  # A gate that starts at 0 would let no input through.
            weight.assign(rng.normal(0, 0.02, weight.shape))
    if routing.batch_norm:
        _pass_through(routing, 0.0, 1.0)
    count, _, width = projection.kernel.shape
    wanted = np.tensordot(capsules, linear, 2)

    def starts() -> Iterator[tuple[float, float, np.ndarray, list[np.ndarray]]]:
        for size in _LENGTHS:
            centre = _centre(routing, rng.normal(0, size / width**0.5, (count, width)), neutral)
            moves = linear @ np.linalg.pinv(_slopes(routing, centre), 1e-3)
            for share in _SHARES:
                kernel = moves.copy()
                kernel[:, -1] += centre / share
                scores = _scores(routing, share * _projected(capsules, kernel))
                # What all classes gain alike changes no ranking.
                error = np.mean((scores / share - wanted).std(axis=1))
                yield error, float(share), kernel, routing.get_weights()
                if error <= _MOST_ERROR * wanted.std():
                    return

    _, rescaling.scale, kernel, weights = min(starts(), key=lambda start: start[0])
    projection.kernel.assign(kernel)
    routing.set_weights(weights)
    if routing.batch_norm:
        normalization = routing.normalization
        with patched(normalization, "momentum", 0.0):
            routing(rescaling.scale * _projected(capsules, kernel), training=True)
        _pass_through(routing, *normalization.get_weights()[2:])


def _projected(capsules: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    return (capsules.swapaxes(0, 1) @ kernel.astype("float32")).swapaxes(0, 1)


def _scores(routing: Routing, x: np.ndarray) -> np.ndarray:
    parts = np.array_split(x.astype("float32"), 1 + len(x) // _ROWS_AT_ONCE)
    return np.concatenate([ops.convert_to_numpy(length(routing(part))) for part in parts])


def _centre(routing: Routing, x: np.ndarray, neutral: float) -> np.ndarray:
    """By Newton's method, an input near `x` at which every score is `neutral`."""
    _set_offsets(routing, x[None], neutral)
    [scores] = _scores(routing, x[None])
    if np.isclose(scores.sum(), 1):  # They are shares, which can only be made alike.
        neutral = 1 / len(scores)
    for _ in range(_NEWTON_STEPS):
        inverse = np.linalg.pinv(_slopes(routing, x).reshape(x.size, -1), 1e-3)
        step = ((neutral - scores) @ inverse).reshape(x.shape)
        tried = _scores(routing, points := x + np.multiply.outer(0.5 ** np.arange(12), step))
        misses = np.linalg.norm(tried - neutral, axis=1)
        x, scores = points[misses.argmin()], tried[misses.argmin()]
        if misses.min() < 1e-5:
            break
    return x


def _set_offsets(routing: Routing, x: np.ndarray, neutral: float) -> None:
    """Where a weight offsets each class's score, as in EM routing, inputs alone cannot go far."""
    own = (weight for weight in routing.weights if weight.name in routing.output_weights)
    offsets = next((weight for weight in own if weight.shape == (routing.num_capsules,)), None)
    if offsets is None:
        return
    for _ in range(_NEWTON_STEPS):
        [before] = _scores(routing, x)
        offsets.assign_add(np.full(offsets.shape, _NUDGE, "float32"))
        slopes = (_scores(routing, x)[0] - before) / _NUDGE
        step = (neutral - before) * slopes / (slopes**2 + 1e-4)
        offsets.assign_add(np.clip(step, -1, 1) - _NUDGE)


def _slopes(routing: Routing, x: np.ndarray) -> np.ndarray:
    """`(count, width, classes)`, by differences, since a routing may stop its gradients."""
    size = _NUDGE * np.linalg.norm(x, axis=1).mean()
    nudges = size * np.eye(x.size, dtype="float32").reshape(-1, *x.shape)
    rises = _scores(routing, x + nudges) - _scores(routing, x - nudges)
    return rises.reshape(*x.shape, -1) / (2 * size)


def _pass_through(routing: Routing, mean: float | np.ndarray, variance: float | np.ndarray) -> None:
    """Makes its batch normalisation change nothing in sums of these moments."""
    layer = routing.normalization
    values = np.sqrt(variance + layer.epsilon), mean, mean, variance
    layer.set_weights([np.broadcast_to(x, layer.gamma.shape) for x in values])
