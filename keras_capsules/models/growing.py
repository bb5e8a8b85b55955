"""Carrying a trained classifier over to other classes, and to more words."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_capsules._embeddings import embedding_table
from keras_capsules._errors import InputError
from keras_capsules.layers.configs import rebuilt
from keras_capsules.layers.routing import Routing
from keras_capsules.layers.tokenizer import FIRST_TOKEN_ID, Tokenizer
from keras_capsules.models.head import head_of
from keras_capsules.models.ngram_layers import reads_ngrams

# From a layer's name to the unbuilt layer that replaces it, and the weights that this is to hold.
Replacements = dict[str, tuple[keras.Layer, list[np.ndarray]]]


def for_classes(classifier: keras.Model, origins: Sequence[int]) -> Replacements:
    """`origins` holds each new class's index among the old ones, or -1."""
    if list(origins) == list(range(classifier.output_shape[-1])):
        return {}
    if (old := head_of(classifier).routing) is None:
        raise InputError(
            "Only a model that ends in a routing layer and CapsuleLength can be given other "
            "classes. Keep the run's classes, in their order, or train from scratch."
        )

    def built(count: int) -> Routing:
        layer = rebuilt(old, num_capsules=count)
        layer.build(old.get_build_config()["input_shape"])
        return layer

    count, places = len(origins), np.array(origins)
    # Whatever the routing, a weight's class axis is one that grows with the classes.
    larger, weights = built(old.num_capsules + 1).weights, built(count).get_weights()
    for index, (before, fresh) in enumerate(zip(old.get_weights(), weights, strict=True)):
        if old.weights[index] is old.kernel and _shares_out_sums(old):
            before = before * (count + old.leaky) / (old.num_capsules + old.leaky)
        axes = np.flatnonzero(np.not_equal(before.shape, larger[index].shape))
        if len(axes) == 1:
            parts = np.split(before, old.num_capsules, axes[0]), np.split(fresh, count, axes[0])
            chosen = [parts[0][at] if at >= 0 else parts[1][j] for j, at in enumerate(places)]
            weights[index] = np.concatenate(chosen, axes[0])
        elif not len(axes):
            weights[index] = before
    return {old.name: (rebuilt(old, num_capsules=count), weights)}


def _shares_out_sums(routing: Routing) -> bool:
    """Whether each class's sum shrinks as the classes grow in number, with nothing to undo that."""
    is_plain = routing.sums_votes and routing.coupling_is_softmax
    return is_plain and not (routing.scale_by_count or routing.batch_norm)


def for_words(
    classifier: keras.Model, tokenizer: Tokenizer, words: Sequence[str], vectors: Any
) -> Replacements:
    """Those of `words` that the vocabulary lacks go at its end."""
    known = list(tokenizer.get_config()["vocabulary"])
    if not (new := sorted(set(words).difference(known))):
        return {}
    embedding = classifier.get_layer("embedding")
    [table] = embedding.get_weights()
    if vectors is None:
        deviation = 0 if reads_ngrams(classifier) else table[FIRST_TOKEN_ID:].std() / 2
        rows = keras.random.normal((len(new), table.shape[1]), 0.0, deviation, "float32").numpy()
    elif (rows := embedding_table(new, vectors)).shape[1] != table.shape[1]:
        raise InputError(
            f"The vectors are {rows.shape[1]} wide, but the run's are {table.shape[1]}. Give the "
            "vectors that it was trained with."
        )
    table = np.concatenate([table, rows])
    return {
        tokenizer.name: (rebuilt(tokenizer, vocabulary=known + new), []),
        embedding.name: (rebuilt(embedding, input_dim=len(table)), [table]),
    }


def with_replacements(classifier: keras.Model, replacements: Replacements) -> keras.Model:
    if not replacements:
        return classifier
    model = keras.models.clone_model(
        classifier, clone_function=lambda layer: replacements.get(layer.name, [layer])[0]
    )
    for layer, weights in replacements.values():
        layer.set_weights(weights)
    # The other layers now belong to two graphs, and a file holds only the new one.
    with tempfile.TemporaryDirectory() as scratch:
        model.save(file := Path(scratch) / "model.keras")
        return keras.saving.load_model(file, compile=False)
