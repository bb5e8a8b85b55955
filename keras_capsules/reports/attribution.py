"""Which pixels, steps or words fed a class."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from scipy import ndimage

from keras_capsules._errors import InputError
from keras_capsules._sublayers import sublayers
from keras_capsules._tokens import split
from keras_capsules.layers.text import Tokenizer
from keras_capsules.reports.subject import Subject, subject_of
from keras_capsules.training.modality import input_shape

_BLUR_SHARE_OF_SIDE = 1 / 28
_CLASSES_SHOWN = 3


class Highlights(NamedTuple):
    """How much each part of an input fed each of some classes.

    Attributes:
        parts: The image or the signal as the model took it, or the text's tokens.
        labels: The classes' names.
        scores: Their scores.
        shares: For each class, a share for each pixel, step or token. They add up to about its
            score, and a part that spoke against the class has a negative one.
    """

    parts: Any
    labels: list[str]
    scores: np.ndarray
    shares: np.ndarray


def highlights(
    source: Any,
    x: Any,
    *,
    labels: Sequence[str | int] | None = None,
    class_names: Sequence[str] | None = None,
) -> Highlights:
    """Works out from the coupling and the votes what in one input fed each class.

    Args:
        source: A run, its folder, or a model that ends in a primary capsule layer, a routing layer
            and `CapsuleLength`.
        x: One image, signal or text, as `Run.predict` takes it.
        labels: The classes, by name or index. The default is the three with the highest scores.
        class_names: For a bare model.

    Example:
        >>> model = kc.models.hcapsnet(["good", "film"], 2)
        >>> found = kc.reports.highlights(model, "A good film")
        >>> found.parts, found.shares.shape
        (['a', 'good', 'film'], (2, 3))
    """
    subject = subject_of(source, class_names)
    batch = subject.read(x, most=1)
    scores = subject.scores(batch)[0]
    if labels is None:
        return highlights_of(subject, batch, scores, leading_classes(scores))
    labels = [labels] if isinstance(labels, str | int) else labels
    return highlights_of(subject, batch, scores, list(map(subject.class_index, labels)))


def leading_classes(scores: np.ndarray) -> list[int]:
    return np.argsort(-scores, kind="stable")[:_CLASSES_SHOWN].tolist()


def highlights_of(
    subject: Subject, batch: np.ndarray, scores: np.ndarray, classes: list[int]
) -> Highlights:
    parts, x = batch[0], tf.constant(batch)
    taken = x[:, None] if input_shape(subject.model) == (1,) else x
    shares, pull = subject.probe.shares(taken)
    if subject.kind == "image":
        blur = max(parts.shape[:2]) * _BLUR_SHARE_OF_SIDE
        pixels = (subject.probe.pixel_shares(parts, shares[:, j], pull[:, j]) for j in classes)
        spread = np.array([ndimage.gaussian_filter(each, blur) for each in pixels])
    elif subject.kind == "signal":
        spread = _stretched(shares[:, classes].T, len(parts))
    else:
        parts, steps = _tokens(subject.model, x)
        shares, pull = shares[:, classes], pull[:, classes]
        if subject.probe.embedding:
            spread = subject.probe.token_shares(taken, len(parts), shares, pull)
        else:
            spread = _stretched(shares.T, steps)[:, : len(parts)]
    return Highlights(parts, [subject.class_names[j] for j in classes], scores[classes], spread)


def _stretched(shares: np.ndarray, steps: int) -> np.ndarray:
    """Divides each position's share among the steps that it stands for."""
    position_of = np.arange(steps) * shares.shape[1] // steps
    return shares[:, position_of] / np.bincount(position_of)[position_of]


def _tokens(model: keras.Model, text: tf.Tensor) -> tuple[list[str], int]:
    """The tokens that the model reads, and their number with its padding."""
    for layer in sublayers(model):
        if isinstance(layer, Tokenizer):
            tokens = split(text, layer.tokens)[0, : layer.max_length].numpy()
            return [token.decode() for token in tokens], max(1, len(tokens))
        if isinstance(layer, keras.layers.TextVectorization):
            ids, vocabulary = layer(text)[0].numpy(), layer.get_vocabulary()
            return [str(vocabulary[index]) for index in ids if index], max(1, len(ids))
    raise InputError("Highlights need a text model with hcapsnet's tokeniser or TextVectorization.")
