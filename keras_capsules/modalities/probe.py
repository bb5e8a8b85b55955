"""Reading the coupling and the votes out of a classifier."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_capsules._errors import InputError
from keras_capsules._sublayers import sublayers
from keras_capsules.layers import (
    CapsuleLength,
    HyperplaneRouting,
    PrimaryCapsule1D,
    PrimaryCapsule2D,
)
from keras_capsules.layers.routing import Routing
from keras_capsules.ops.hyperplanes import fold_projection

_HEAD: tuple[Any, ...] = ((PrimaryCapsule1D, PrimaryCapsule2D), Routing, CapsuleLength)
_FADING_STEPS = 16


class Probe:
    """A class capsule is `squash(Σ_i c_ij û_ij)`. An input capsule's share of its length is the
    part of that sum, along the class capsule, that the input supplies."""

    def __init__(self, model: keras.Model) -> None:
        head = [layer for layer in model.layers if not isinstance(layer, keras.layers.Dropout)][-3:]
        if len(head) < 3 or not all(map(isinstance, head, _HEAD)):
            raise InputError(
                "Highlights need a model that ends in a primary capsule layer, a routing layer and "
                "CapsuleLength. For an ensemble, use one of its members."
            )
        self.model = model
        self.primary, routing, _ = head
        self.embedding = _embedding_under_rnn(model)
        traced = [self.embedding] if self.embedding else []
        inputs, (capsules, *embedded) = _outputs_of(model, [self.primary, *traced])
        twin = type(routing).from_config({**routing.get_config(), "return_coupling": True})
        outputs = twin(capsules)
        twin.set_weights(routing.get_weights())
        self.inner = keras.Model(inputs, [capsules, *outputs])
        self.lower = keras.Model(inputs, [capsules, *embedded] if embedded else capsules)
        self.kernel = routing.kernel.numpy()
        if isinstance(routing, HyperplaneRouting):
            folded = fold_projection(self.kernel, routing.normals.numpy(), routing.project)
            self.kernel = np.asarray(folded)

    def shares(self, x: tf.Tensor) -> tuple[np.ndarray, np.ndarray]:
        """For a batch of one: each position's share of each score, (positions, j), and `pull`.

        `pull` is (i, j, d), and the share of input `i` is `u_i · pull_ij`.
        """
        u, v, c = (np.asarray(part[0], "float32") for part in self.inner(x, training=False))
        kernel = self.kernel if self.kernel.ndim == 4 else self.kernel[None]
        pull = c[:, :, None] * np.einsum("ijde,je->ijd", kernel, v)
        shares = np.einsum("id,ijd->ij", u, pull)
        total = shares.sum(axis=0)
        scale = np.divide(np.linalg.norm(v, axis=1), total, np.zeros_like(total), where=total > 0)
        by_position = (shares * scale).reshape(-1, self.primary.num_capsules, len(v)).sum(axis=1)
        return by_position, pull * scale[:, None]

    def pixel_shares(self, image: np.ndarray, shares: np.ndarray, pull: np.ndarray) -> np.ndarray:
        """Divides one class's whole share among the pixels, by what each adds to the votes as the
        image fades in from its background colour.

        A few capsules may each see most of the image, so their grid alone would say little.
        """
        border = np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]])
        contrast = image - np.median(border, axis=0)
        faded = (np.arange(_FADING_STEPS, dtype="float32") + 0.5) / _FADING_STEPS
        copies = tf.constant(image - faded[:, None, None, None] * contrast)
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(copies)
            own = tf.cast(self.lower(copies, training=False), tf.float32) * pull
        effects = (np.mean(tape.gradient(own, copies), axis=0) * contrast).sum(axis=-1)
        sizes = np.abs(effects) / max(np.abs(effects).sum(), 1e-30)
        return effects + (shares.sum() - effects.sum()) * sizes

    def token_shares(
        self, text: tf.Tensor, count: int, shares: np.ndarray, pull: np.ndarray
    ) -> np.ndarray:
        """Divides some classes' whole shares among `count` tokens, by what each adds to the votes.

        After an RNN every capsule has read the whole text, so their own shares are nearly even.
        """
        assert self.embedding is not None
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(self.embedding.embeddings.value)
            capsules, embedded = self.lower(tf.repeat(text, pull.shape[1], 0), training=False)
            own = tf.cast(capsules, tf.float32) * pull.swapaxes(0, 1)
        effects = np.asarray(tape.gradient(own, embedded) * embedded, "float32").sum(-1)[:, :count]
        effects /= np.maximum(np.abs(effects).sum(axis=1, keepdims=True), 1e-30)
        rest = (1 - effects.sum(axis=1, keepdims=True)) / max(1, count)
        return shares.sum(axis=0)[:, None] * (effects + rest)


def _embedding_under_rnn(model: keras.Model) -> keras.layers.Embedding | None:
    embeddings = [layer for layer in model.layers if isinstance(layer, keras.layers.Embedding)]
    has_rnn = any(isinstance(layer, keras.layers.RNN) for layer in sublayers(model))
    return embeddings[0] if embeddings and has_rnn else None


def _outputs_of(
    model: keras.Model, layers: list[keras.Layer]
) -> tuple[keras.KerasTensor, list[keras.KerasTensor]]:
    """The model's input, and what each of `layers` makes of it."""
    if not isinstance(model, keras.Sequential):
        return model.inputs[0], [layer.output for layer in layers]
    # Its layers belong to several graphs once it has been reloaded.
    x = inputs = keras.Input(batch_shape=model.inputs[0].shape, dtype=model.inputs[0].dtype)
    outputs = {}
    for layer in model.layers:
        x = outputs[layer.name] = layer(x)
    return inputs, [outputs[layer.name] for layer in layers]
