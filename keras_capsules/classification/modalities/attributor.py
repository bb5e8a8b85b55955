"""Dividing a classifier's scores among its primary capsules, and then among pixels or tokens."""

from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from keras_capsules._errors import InputError
from keras_capsules._observing import LayerOutput, observing
from keras_capsules._sublayers import sublayers
from keras_capsules.layers import FeatureCapsules
from keras_capsules.layers.primary import PrimaryCapsule
from keras_capsules.models.head import head_of, tapped
from keras_capsules.models.rocket.kernels import RocketCapsules
from keras_capsules.ops.holding import holding_factors

_FADING_STEPS = 16


class Attribution(NamedTuple):
    """What one input's primary capsules gave to some classes. Each list has an entry a layer."""

    scores: np.ndarray
    shares: list[np.ndarray]
    """(classes, positions). Together they add up to the scores."""
    gradients: list[np.ndarray]
    """(classes, ..., d): of each score. A capsule supplies its dot product with this."""


class Attributor:
    """With its couplings and the factors of `squash` held, a capsule layer is linear. A score is
    then a sum over the primary capsules, each times its gradient, through any number of layers.

    For one routing, that is the part of `Σ_i c_ij û_ij` along the class capsule that `i` supplies.
    """

    def __init__(self, model: keras.Model) -> None:
        head = head_of(model, skipped=(keras.layers.Dropout,))
        if not head.lengths or not any(map(_is_primary, sublayers(model))):
            raise InputError(
                "Highlights need a model with a primary capsule layer, which ends in "
                "CapsuleLength. For an ensemble, use one of its members."
            )
        self.model = model
        self.embedding = _embedding_under_rnn(model)
        if self.embedding:
            x, scores, _, embedded = tapped(model, self.embedding)
            self.with_embedded = keras.Model(x, [scores, embedded])

    def credit(self, x: tf.Tensor, classes: list[int]) -> Attribution:
        with tf.GradientTape(persistent=True, watch_accessed_variables=False) as tape:
            with holding_factors():
                all_scores, seen = _run(self.model, x, tape)
            scores = [tf.cast(all_scores[0, j], tf.float32) for j in classes]
        capsules = [output.capsules for output in seen]
        by_class = [tape.gradient(s, capsules, unconnected_gradients="zero") for s in scores]
        gradients = [np.concatenate(each).astype("float32") for each in zip(*by_class, strict=True)]
        for index, earlier in enumerate(capsules[:-1]):  # Or it would be counted twice.
            if tape.gradient(capsules[index + 1 :], earlier) is not None:
                gradients[index][:] = 0
        for gradient, (layer, *_) in zip(gradients, seen, strict=True):
            if isinstance(layer, FeatureCapsules | RocketCapsules):
                gradient[..., layer.width] = 0  # The constant component is a bias.
        shares = [
            (g * np.asarray(u, "float32")).reshape(len(classes), -1, _width(layer)).sum(axis=2)
            for (layer, u, *_), g in zip(seen, gradients, strict=True)
        ]
        totals = np.array(scores)
        if totals.any() and any(map(np.any, capsules)) and not any(map(np.any, gradients)):
            raise InputError(
                "Highlights cannot be computed for this model: no gradient leads from its scores "
                "back to its primary capsules. Check your own layers for `stop_gradient`, and that "
                "a routing's outputs come from the votes, not only from the coupling."
            )
        ends = np.cumsum([each.shape[1] for each in shares])[:-1]
        shares = np.split(_adding_up_to(totals, np.concatenate(shares, axis=1)), ends, axis=1)
        return Attribution(totals, shares, gradients)

    def pixel_shares(self, image: np.ndarray, credit: Attribution) -> np.ndarray:
        """Divides each score among the pixels, by what each adds to the votes as the image fades
        in from its background colour.

        A few capsules may each see most of the image, so their grid alone would say little.
        """
        border = np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]])
        contrast = image - np.median(border, axis=0)
        faded = (np.arange(_FADING_STEPS, dtype="float32") + 0.5) / _FADING_STEPS
        copies = tf.constant(image - faded[:, None, None, None] * contrast)
        with tf.GradientTape(persistent=True, watch_accessed_variables=False) as tape:
            tape.watch(copies)
            _, seen = _run(self.model, copies, tape)
            supplied = [_supplied(seen, each) for each in zip(*credit.gradients, strict=True)]
        slopes = np.array([np.mean(tape.gradient(each, copies), axis=0) for each in supplied])
        effects = (slopes * contrast).sum(axis=-1)
        flat = _adding_up_to(credit.scores, effects.reshape(len(effects), -1))
        return flat.reshape(effects.shape)

    def token_shares(self, text: tf.Tensor, count: int, credit: Attribution) -> np.ndarray:
        """Divides each score among `count` tokens, by what each adds to the votes.

        After an RNN every capsule has read the whole text, so their own shares are nearly even.
        """
        assert self.embedding is not None
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(self.embedding.embeddings.value)
            copies = tf.repeat(text, len(credit.scores), 0)
            (_, embedded), seen = _run(self.with_embedded, copies, tape)
            supplied = _supplied(seen, credit.gradients)
        effects = np.asarray(tape.gradient(supplied, embedded) * embedded, "float32")
        effects = effects.sum(-1)[:, :count]
        effects /= np.maximum(np.abs(effects).sum(axis=1, keepdims=True), 1e-30)
        rest = (1 - effects.sum(axis=1, keepdims=True)) / max(1, count)
        return credit.scores[:, None] * (effects + rest)


def _is_primary(layer: keras.Layer) -> bool:
    return isinstance(layer, PrimaryCapsule | FeatureCapsules | RocketCapsules)


def _width(primary: keras.Layer) -> int:
    """The values at one position."""
    return primary.num_capsules * primary.capsule_dim


def _run(model: keras.Model, x: tf.Tensor, tape: tf.GradientTape) -> tuple[Any, list[LayerOutput]]:
    """The model's outputs, and its primary capsules, which `tape` is made to watch."""
    seen = []

    def watch(output: LayerOutput) -> None:
        if _is_primary(output.layer):
            tape.watch(output.capsules)
            seen.append(output)

    with observing(watch):
        return model(x, training=False), seen


def _supplied(seen: list[LayerOutput], gradients: Any) -> tf.Tensor:
    pairs = zip(seen, gradients, strict=True)
    return sum(tf.reduce_sum(tf.cast(each.capsules, tf.float32) * g) for each, g in pairs)


def _adding_up_to(totals: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Biases supply a part that belongs to no input. It goes to each by the size of its share."""
    sizes = np.abs(shares) / np.maximum(np.abs(shares).sum(axis=1, keepdims=True), 1e-30)
    return shares + (totals - shares.sum(axis=1))[:, None] * sizes


def _embedding_under_rnn(model: keras.Model) -> keras.layers.Embedding | None:
    embeddings = [layer for layer in model.layers if isinstance(layer, keras.layers.Embedding)]
    has_rnn = any(isinstance(layer, keras.layers.RNN) for layer in sublayers(model))
    return embeddings[0] if embeddings and has_rnn else None
