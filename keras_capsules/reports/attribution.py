"""Which pixels, steps or words contributed to a class."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_capsules.reports.subject import Subject, subject_of

_CLASSES_SHOWN = 3


class Highlights(NamedTuple):
    """How much each part of an input contributed to each of some classes.

    Attributes:
        parts: The image or the signal as the model took it, or the text's tokens.
        labels: The classes' names.
        scores: Their scores.
        shares: For each class, a share for each pixel, step or token. They add up to about its
            score, and a part that counted against the class has a negative one.

    Examples:
        >>> found = kc.reports.highlights("saved_models/trec", "Who wrote Hamlet?")
        >>> found.labels[0], found.parts[found.shares[0].argmax()]
        ('HUM', 'who')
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
    """Uses the coupling and the votes to find what in one input contributed to each class.

    Args:
        source: A run, its folder, or a model with a primary capsule layer, any capsule layers
            after it, and `CapsuleLength` at its end.
        x: One image, signal or text, as `Run.predict` takes it.
        labels: The classes, by name or index. The default is the three with the highest scores.
        class_names: For a bare model.

    Examples:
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
    parts, shares = subject.modality.view.spread(subject.attributor, batch, classes)
    return Highlights(parts, [subject.class_names[j] for j in classes], scores[classes], shares)
