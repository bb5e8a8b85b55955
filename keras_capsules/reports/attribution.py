"""Which pixels, steps or words contributed to a class."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_capsules._errors import InputError
from keras_capsules.data.windows import Windows
from keras_capsules.reports.subject import Subject, subject_of

_CLASSES_SHOWN, _MOST_WINDOWS = 3, 200


class Highlights(NamedTuple):
    """How much each part of an input contributed to each of some classes.

    Attributes:
        parts: The image or the signal as the model took it, or the text's tokens.
        labels: The classes' names.
        scores: Their scores.
        shares: For each class, a share for each pixel, step or token. They add up to about its
            score, and a part that counted against the class has a negative one. By channel,
            each class's shares have the shape of `parts`.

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
    by_channel: bool = False,
) -> Highlights:
    """Uses the coupling and the votes to find what in one input contributed to each class.

    Args:
        source: A run, its folder, or a model with any capsule layers and `CapsuleLength` at its
            end. Its capsules may come from a primary layer, or from `Reshape` and `Squash`.
        x: One image, signal, array or text, as `Run.predict` takes it.
        labels: The classes, by name or index. The default is the three with the highest scores.
        class_names: For a bare model.
        by_channel: Keep the input's last axis, so that each electrode, sensor or band has shares
            of its own.

    Examples:
        >>> model = kc.models.hcapsnet(["good", "film"], 2)
        >>> found = kc.reports.highlights(model, "A good film")
        >>> found.parts, found.shares.shape
        (['a', 'good', 'film'], (2, 3))
        >>> model, signal = kc.models.signal_capsnet((50, 6), 2), np.random.normal(size=(50, 6))
        >>> kc.reports.highlights(model, signal, by_channel=True).shares.shape
        (2, 50, 6)
    """
    subject = subject_of(source, class_names)
    batch = subject.read(x, most=1)
    scores = subject.scores(batch)[0]
    labels = [labels] if isinstance(labels, str | int) else labels
    classes = leading_classes(scores) if labels is None else list(map(subject.class_index, labels))
    return highlights_of(subject, batch, scores, classes, by_channel)


def leading_classes(scores: np.ndarray) -> list[int]:
    return np.argsort(-scores, kind="stable")[:_CLASSES_SHOWN].tolist()


def highlights_of(
    subject: Subject,
    batch: np.ndarray,
    scores: np.ndarray,
    classes: list[int],
    by_channel: bool = False,
) -> Highlights:
    def spread(batch: np.ndarray) -> tuple[Any, np.ndarray]:
        return subject.modality.view.spread(subject.attributor, batch, classes, by_channel)

    windows = subject.modality.windows_of(batch)
    parts, shares = _over_windows(windows, spread) if windows else spread(batch)
    return Highlights(parts, [subject.class_names[j] for j in classes], scores[classes], shares)


def _over_windows(windows: Windows, spread: Any) -> tuple[np.ndarray, np.ndarray]:
    """A signal's score is the mean of its windows', and so is each step's share."""
    if len(windows) > _MOST_WINDOWS:
        raise InputError(
            f"The signal has {len(windows):,} windows, but highlights take at most "
            f"{_MOST_WINDOWS}. Give a shorter part of it."
        )
    [signal], each = windows.recordings, [spread(window[None])[1] for window in np.asarray(windows)]
    shares = np.zeros((len(each[0]), len(signal), *each[0].shape[2:]))
    for start, found in zip(windows.starts, each, strict=True):
        shares[:, start : start + windows.steps] += found / len(each)
    return signal, shares
