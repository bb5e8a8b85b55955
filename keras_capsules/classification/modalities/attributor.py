"""Dividing a classifier's scores among its primary capsules, and then among values or tokens."""

from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from keras.tree import flatten

from keras_capsules._errors import InputError
from keras_capsules._observing import intercepting
from keras_capsules.layers import CapsuleLength, FeatureCapsules, PrimaryCapsule1D, Routing, Squash
from keras_capsules.layers.convolution import ConvCapsule
from keras_capsules.layers.primary import PrimaryCapsule
from keras_capsules.models.rocket.kernels import RocketCapsules
from keras_capsules.ops.holding import holding_factors

PRIMARY_LAYERS = PrimaryCapsule | FeatureCapsules | RocketCapsules
ROUTED_LAYERS = Routing | ConvCapsule
_WATCHED = PRIMARY_LAYERS | ROUTED_LAYERS | Squash | CapsuleLength | keras.layers.Embedding
_FADING_STEPS = 16
# The faded copies of an input in one batch hold about this many values.
_VALUES_AT_ONCE = 2**22


class _Call(NamedTuple):
    layer: keras.Layer
    tensors: list[tf.Tensor]
    """What a routing was given, or what another layer returned. Any activations come second."""


class Attribution(NamedTuple):
    """What one input's primary capsules gave to some classes."""

    scores: np.ndarray
    layers: dict[int, keras.Layer]
    """Those that made the capsules or were first to route them, by their place among the calls."""
    gradients: list[np.ndarray]
    """(classes, values): of each score. A tensor of capsules supplies its dot product with this."""
    shares: list[np.ndarray]
    """(classes, positions) for each layer, adding up to the scores. Empty if these are unknown."""


class Attributor:
    """With its couplings and the factors of `squash` held, a capsule layer is linear. A score is
    then a sum over the primary capsules, each times its gradient, through any number of layers.

    For one routing, that is the part of `Σ_i c_ij û_ij` along the class capsule that `i` supplies.
    What `Squash` returns, or a routing is given, counts as primary if no capsules led to it.
    """

    def __init__(self, model: keras.Model) -> None:
        self.model = model

    def credit(self, x: tf.Tensor, classes: list[int]) -> Attribution:
        with tf.GradientTape(persistent=True, watch_accessed_variables=False) as tape:
            with holding_factors():
                all_scores, primary = self._find_primary(x, tape)
            scores = [tf.cast(all_scores[0, j], tf.float32) for j in classes]
        gradients: list[np.ndarray] = []
        shares: list[Any] = []
        for layer, tensors in primary.values():
            by_class = [tape.gradient(s, tensors, unconnected_gradients="zero") for s in scores]
            own = [np.array(each, "float32") for each in zip(*by_class, strict=True)]
            if isinstance(layer, FeatureCapsules | RocketCapsules):
                own[0][..., layer.width] = 0  # The constant component is a bias.
            gradients += [each.reshape(len(classes), -1) for each in own]
            if isinstance(layer, PrimaryCapsule1D | FeatureCapsules):
                positions = np.size(tensors[0]) // (layer.num_capsules * layer.capsule_dim)
                parts = (g * np.asarray(u, "float32") for g, u in zip(own, tensors, strict=True))
                shares.append(sum(p.reshape(len(classes), positions, -1).sum(2) for p in parts))
        totals, capsules = np.array(scores), [call.tensors[0] for call in primary.values()]
        if totals.any() and any(map(np.any, capsules)) and not any(map(np.any, gradients)):
            raise _no_gradient("its scores back to its primary capsules")
        layers = {at: call.layer for at, call in primary.items()}
        if len(shares) < len(primary):
            return Attribution(totals, layers, gradients, [])
        ends = np.cumsum([each.shape[1] for each in shares])[:-1]
        shares = np.split(_adding_up_to(totals, np.concatenate(shares, axis=1)), ends, axis=1)
        return Attribution(totals, layers, gradients, shares)

    def value_shares(self, x: np.ndarray, blank: Any, credit: Attribution) -> np.ndarray:
        """Divides each score among the values of `x`, by what each adds to the votes as `x` fades
        in from `blank`.

        A few capsules may each see most of the input, so their grid alone would say little.
        """
        contrast = np.asarray(x - blank, "float32")
        effects = np.zeros((len(credit.scores), x.size), "float32")
        faded = (np.arange(_FADING_STEPS, dtype="float32") + 0.5) / _FADING_STEPS
        batches = min(_FADING_STEPS, 1 + _FADING_STEPS * x.size // _VALUES_AT_ONCE)
        for steps in np.array_split(faded, batches):
            copies = tf.constant(x - np.multiply.outer(steps, contrast))
            with tf.GradientTape(persistent=True, watch_accessed_variables=False) as tape:
                tape.watch(copies)
                calls = self._calls(copies, tape)
                by_class = zip(*credit.gradients, strict=True)
                supplied = [_supplied(calls, credit, [g[None] for g in each]) for each in by_class]
            for row, each in zip(effects, supplied, strict=True):
                row += np.ravel(np.sum(_slope(tape, each, copies), axis=0) * contrast)
        return _adding_up_to(credit.scores, effects / _FADING_STEPS).reshape(-1, *x.shape)

    def token_shares(self, text: tf.Tensor, count: int, credit: Attribution) -> np.ndarray:
        """Divides each score among `count` tokens, by what each adds to the votes.

        After an RNN every capsule has read the whole text, so their own shares are nearly even.
        """
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            calls = self._calls(tf.repeat(text, len(credit.scores), 0), tape)
            supplied = _supplied(calls, credit, credit.gradients)
        [embedded] = next(x for layer, x in calls if isinstance(layer, keras.layers.Embedding))
        effects = np.asarray(_slope(tape, supplied, embedded) * embedded, "float32")
        effects = effects.sum(-1)[:, :count]
        effects /= np.maximum(np.abs(effects).sum(axis=1, keepdims=True), 1e-30)
        rest = (1 - effects.sum(axis=1, keepdims=True)) / max(1, count)
        return credit.scores[:, None] * (effects + rest)

    def _find_primary(self, x: tf.Tensor, tape: tf.GradientTape) -> tuple[Any, dict[int, _Call]]:
        """The scores, and the calls with the primary capsules, which `tape` is made to watch."""
        primary: dict[int, _Call] = {}
        returned: list[_Call] = []

        def are_new(tensors: list[tf.Tensor]) -> bool:
            earlier = [each for call in primary.values() for each in call.tensors]
            with tape.stop_recording():
                return not earlier or all(g is None for g in tape.gradient(tensors, earlier))

        def watch(layer: keras.Layer, inputs: list[tf.Tensor], call: Any) -> Any:
            tensors = inputs if isinstance(layer, ROUTED_LAYERS) and are_new(inputs) else []
            tape.watch(tensors)
            outputs = call()
            if isinstance(layer, PRIMARY_LAYERS):  # Or any that led to it would be counted twice.
                outputs = keras.tree.map_structure(tf.stop_gradient, outputs)
            if isinstance(layer, PRIMARY_LAYERS) or (isinstance(layer, Squash) and are_new(inputs)):
                tape.watch(tensors := flatten(outputs))
            if tensors:
                primary[len(returned)] = _Call(layer, tensors)
            returned.append(_Call(layer, flatten(outputs)))
            return outputs

        scores = run_intercepted(self.model, x, _WATCHED, watch)
        lengths = [y for layer, ys in returned if isinstance(layer, CapsuleLength) for y in ys]
        lengths += [y for layer, ys in returned if isinstance(layer, Routing) for y in ys[1:]]
        are_scores = (np.array_equal(tf.cast(y, scores.dtype), scores, True) for y in lengths)
        if not primary or not any(are_scores):
            raise InputError(
                "Highlights need a model of capsule layers, which ends in CapsuleLength or in a "
                "routing's activations. For an ensemble, use one of its members."
            )
        return scores, primary

    def _calls(self, x: tf.Tensor, tape: tf.GradientTape) -> list[_Call]:
        """Of the watched layers, in the order in which they return. `tape` follows embeddings."""
        calls = []

        def keep(layer: keras.Layer, inputs: list[tf.Tensor], call: Any) -> Any:
            outputs = call()
            if isinstance(layer, keras.layers.Embedding):
                tape.watch(outputs)
            is_routed = isinstance(layer, ROUTED_LAYERS)
            calls.append(_Call(layer, inputs if is_routed else flatten(outputs)))
            return outputs

        run_intercepted(self.model, x, _WATCHED, keep)
        return calls


def run_intercepted(model: keras.Model, x: Any, kinds: Any, instead: Any) -> Any:
    """Eagerly, since a user's `call` may be a `tf.function`, whose graph bypasses the layers."""
    with intercepting(model, kinds, instead):
        before = tf.config.functions_run_eagerly()
        tf.config.run_functions_eagerly(True)
        try:
            return model(x, training=False)
        finally:
            tf.config.run_functions_eagerly(before)


def _supplied(calls: list[_Call], credit: Attribution, gradients: list[np.ndarray]) -> tf.Tensor:
    """Each of `gradients` has a row for each input of the batch, or one for them all."""
    capsules = [tf.cast(u, tf.float32) for at in credit.layers for u in calls[at].tensors]
    pairs = zip(capsules, gradients, strict=True)
    return sum(tf.reduce_sum(tf.reshape(u, (-1, g.shape[1])) * g) for u, g in pairs)


def _slope(tape: tf.GradientTape, supplied: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    if (slope := tape.gradient(supplied, x)) is None:
        raise _no_gradient("its primary capsules back to its input")
    return tf.convert_to_tensor(slope)


def _no_gradient(path: str) -> InputError:
    return InputError(
        f"Highlights cannot be computed for this model: no gradient leads from {path}. Check your "
        "own layers for `stop_gradient`, and that a routing's outputs come from the votes, not "
        "only from the coupling."
    )


def _adding_up_to(totals: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Biases supply a part that belongs to no input. It goes to each by the size of its share."""
    sizes = np.abs(shares) / np.maximum(np.abs(shares).sum(axis=1, keepdims=True), 1e-30)
    return shares + (totals - shares.sum(axis=1))[:, None] * sizes
