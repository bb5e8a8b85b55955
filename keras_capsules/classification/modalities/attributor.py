"""Dividing a classifier's scores among its primary capsules, and then among values or tokens."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from keras.tree import flatten, map_structure

from keras_capsules._errors import InputError
from keras_capsules._observing import intercepting
from keras_capsules._sublayers import sublayers
from keras_capsules.layers import CapsuleLength, FeatureCapsules, PrimaryCapsule1D, Routing, Squash
from keras_capsules.layers.convolution import ConvCapsule
from keras_capsules.layers.primary import PrimaryCapsule
from keras_capsules.models.parts import input_shape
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
    gradients: dict[int, list[np.ndarray]]
    """(classes, values): of the scores, by each tensor of a call. It supplies their product."""
    shares: list[np.ndarray]
    """(classes, positions) for each layer, adding up to the scores. Empty if these are unknown."""


class Attributor:
    """With its couplings and the factors of `squash` held, a capsule layer is linear. A score is
    then a sum over the primary capsules, each times its gradient, through any number of layers.

    For one routing, that is the part of `Σ_i c_ij û_ij` along the class capsule that `i` supplies.
    What `Squash` returns, or a routing is given, counts as primary if no capsules led to it.
    """

    def __init__(self, model: keras.Model) -> None:
        self.model, self.layers = model, list(sublayers(model))
        self._tried: set[str] = set()
        self._graphs: dict[str, Callable[..., Any]] = {}

    def credit(self, x: tf.Tensor, classes: list[int]) -> Attribution:
        totals, are_scores, primary = self._run(self._by_capsule, x, np.array(classes, "int32"))
        if not are_scores:
            raise _no_capsules()
        layers, gradients, are_active = {}, {}, False
        shares: list[Any] = []
        for (at, number), (tensors, own) in sorted(primary.items()):
            layer = layers[at] = self.layers[number]
            are_active |= tensors[0].any()
            if isinstance(layer, FeatureCapsules | RocketCapsules):
                own[0][..., layer.width] = 0  # The constant component is a bias.
            gradients[at] = [each.reshape(len(classes), -1) for each in own]
            if isinstance(layer, PrimaryCapsule1D | FeatureCapsules):
                positions = np.size(tensors[0]) // (layer.num_capsules * layer.capsule_dim)
                parts = (g * u for g, u in zip(own, tensors, strict=True))
                shares.append(sum(p.reshape(len(classes), positions, -1).sum(2) for p in parts))
        if totals.any() and are_active and not any(map(np.any, flatten(gradients))):
            raise _no_gradient("its scores back to its primary capsules")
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
            copies = x - np.multiply.outer(steps, contrast)
            slopes = self._run(self._by_value, copies, credit.gradients)
            effects += np.reshape(slopes * contrast, effects.shape)
        return _adding_up_to(credit.scores, effects / _FADING_STEPS).reshape(-1, *x.shape)

    def token_shares(self, text: tf.Tensor, count: int, credit: Attribution) -> np.ndarray:
        """Divides each score among `count` tokens, by what each adds to the votes.

        After an RNN every capsule has read the whole text, so their own shares are nearly even.
        """
        copies = tf.repeat(text, len(credit.scores), 0)
        effects = self._run(self._by_token, copies, credit.gradients)[:, :count]
        effects /= np.maximum(np.abs(effects).sum(axis=1, keepdims=True), 1e-30)
        rest = (1 - effects.sum(axis=1, keepdims=True)) / max(1, count)
        return credit.scores[:, None] * (effects + rest)

    def _run(self, step: Callable[..., Any], x: Any, *others: Any) -> Any:
        """What `step` returns, as arrays. Tracing takes as long as several eager calls, so it waits
        for the second. A step stays eager if the user's model cannot be watched in a graph."""
        given = map_structure(tf.convert_to_tensor, (x, *others))
        specs = map_structure(lambda t: tf.TensorSpec([None] * t.ndim, t.dtype), given[1:])
        specs = (tf.TensorSpec((len(x), *input_shape(self.model)), given[0].dtype), *specs)
        key = f"{step.__name__} {specs}"
        found = self._graphs.get(key, step)(*given)
        if key in self._tried and key not in self._graphs:
            self._graphs[key] = step
            with suppress(Exception):  # A user's model may raise anything.
                graph = tf.function(step, autograph=False).get_concrete_function(*specs)
                tf.nest.assert_same_structure(graph(*given), found)
                self._graphs[key] = graph
        self._tried.add(key)
        return map_structure(np.array, found)

    def _by_capsule(self, x: tf.Tensor, classes: tf.Tensor) -> Any:
        """The classes' scores, whether those are capsules' lengths, and each primary call's tensors
        and gradients, by its place and its layer's number."""
        with tf.GradientTape(persistent=True, watch_accessed_variables=False) as tape:
            with holding_factors():
                all_scores, are_scores, primary = self._find_primary(x, tape)
            scores = tf.gather(tf.cast(all_scores[0], tf.float32), classes)
        tensors = [call.tensors for call in primary.values()]

        def gradients_of(chosen: tf.Tensor) -> Any:
            return _in_float32(tape.gradient(scores, tensors, chosen, unconnected_gradients="zero"))

        gradients = _for_each(gradients_of, tf.eye(tf.size(classes)), tensors)
        keys = [(at, self.layers.index(call.layer)) for at, call in primary.items()]
        pairs = zip(_in_float32(tensors), gradients, strict=True)
        return scores, are_scores, dict(zip(keys, pairs, strict=True))

    def _by_value(self, copies: tf.Tensor, gradients: dict[int, list[tf.Tensor]]) -> tf.Tensor:
        """For each class, the sum of the copies' slopes of what their capsules supply."""
        with tf.GradientTape(persistent=True, watch_accessed_variables=False) as tape:
            tape.watch(copies)
            calls = self._calls(copies, tape)

        def slope_of(row: dict[int, list[tf.Tensor]]) -> tf.Tensor:
            return tf.reduce_sum(_slope(tape, calls, row, copies), axis=0)

        return _for_each(slope_of, gradients, copies)

    def _by_token(self, copies: tf.Tensor, gradients: dict[int, list[tf.Tensor]]) -> tf.Tensor:
        """Slope times embedding, in a copy of the text for each class."""
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            calls = self._calls(copies, tape)
        [embedded] = next(x for layer, x in calls if isinstance(layer, keras.layers.Embedding))
        return tf.reduce_sum(_in_float32(_slope(tape, calls, gradients, embedded) * embedded), -1)

    def _find_primary(
        self, x: tf.Tensor, tape: tf.GradientTape
    ) -> tuple[Any, tf.Tensor, dict[int, _Call]]:
        """The scores, whether they are capsules' lengths, and the calls with the primary capsules,
        which `tape` is made to watch."""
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
                outputs = map_structure(tf.stop_gradient, outputs)
            if isinstance(layer, PRIMARY_LAYERS) or (isinstance(layer, Squash) and are_new(inputs)):
                tape.watch(tensors := flatten(outputs))
            if tensors:
                primary[len(returned)] = _Call(layer, tensors)
            returned.append(_Call(layer, flatten(outputs)))
            return outputs

        scores = run_intercepted(self.model, x, _WATCHED, watch)
        lengths = [y for layer, ys in returned if isinstance(layer, CapsuleLength) for y in ys]
        lengths += [y for layer, ys in returned if isinstance(layer, Routing) for y in ys[1:]]
        if not (primary and lengths):
            raise _no_capsules()
        return scores, tf.reduce_any([_are_same(y, scores) for y in lengths]), primary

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
    """A user's `call` may be a `tf.function`, whose own graph would bypass the layers."""
    with intercepting(model, kinds, instead):
        before = tf.config.functions_run_eagerly()
        tf.config.run_functions_eagerly(True)
        try:
            return model(x, training=False)
        finally:
            tf.config.run_functions_eagerly(before)


def _in_float32(tensors: Any) -> Any:
    return map_structure(lambda x: tf.cast(tf.convert_to_tensor(x), tf.float32), tensors)


def _for_each(function: Callable[[Any], Any], rows: Any, like: Any) -> Any:
    """A loop, so that one graph serves any number of classes. It returns tensors like `like`."""
    dtypes = map_structure(lambda _: tf.float32, like)
    function = tf.autograph.experimental.do_not_convert(function)
    return tf.map_fn(function, rows, fn_output_signature=dtypes, parallel_iterations=1)


def _are_same(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    """Whatever their shapes. A NaN in `y`, which equals nothing, is taken on trust."""
    x, y = (tf.reshape(tf.cast(each, y.dtype), [-1]) for each in (x, y))
    unequal = tf.raw_ops.NotEqual(x=x, y=y, incompatible_shape_error=False)
    return ~tf.reduce_any(unequal) | tf.reduce_any(tf.math.is_nan(y))


def _slope(tape: tf.GradientTape, calls: list[_Call], gradients: Any, x: tf.Tensor) -> tf.Tensor:
    """Of what the capsules supply. `gradients` have a row for each input, or one for them all."""
    capsules, weights = flatten({at: calls[at].tensors for at in gradients}), []
    for u, g in zip(capsules, flatten(gradients), strict=True):
        rows = tf.shape(tf.reshape(u, (-1, tf.shape(g)[-1])))
        weights.append(tf.reshape(tf.broadcast_to(tf.cast(g, u.dtype), rows), tf.shape(u)))
    if (slope := tape.gradient(capsules, x, weights)) is None:
        raise _no_gradient("its primary capsules back to its input")
    return tf.convert_to_tensor(slope)


def _no_capsules() -> InputError:
    return InputError(
        "Highlights need a model of capsule layers, which ends in CapsuleLength or in a "
        "routing's activations. For an ensemble, use one of its members."
    )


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
