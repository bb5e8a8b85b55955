"""Plots of single inputs."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_capsules._drawing import BLUE, Figure, new_figure, plain
from keras_capsules._errors import InputError
from keras_capsules.data.labels import multi_hot
from keras_capsules.data.schema import Schema
from keras_capsules.reports.attribution import Highlights, highlights
from keras_capsules.reports.subject import NO_EXAMPLES, Subject, subject_of

_MOST_BARS = 10


def plot_scores(source: Any, x: Any, *, class_names: Sequence[str] | None = None) -> Figure:
    """The highest scores that a run or a model gives one input.

    Examples:
        >>> kc.reports.plot_scores("saved_models/trec", "Where is Lima?").savefig("scores.png")
    """
    subject = subject_of(source, class_names)
    scores = subject.scores(subject.read(x, most=1))[0]
    order = np.argsort(scores)[-_MOST_BARS:]
    figure = new_figure(4.8, 0.8 + 0.25 * len(order))
    axes, names = figure.subplots(), [plain(subject.class_names[j]) for j in order]
    bars = axes.barh(range(len(order)), scores[order], color=BLUE, tick_label=names)
    axes.bar_label(bars, fmt="%.2f", padding=2)
    axes.set(xlim=(0, 1.12), xlabel="Score")
    return figure


def plot_highlights(
    source: Any,
    x: Any,
    *,
    labels: Sequence[str | int] | None = None,
    class_names: Sequence[str] | None = None,
    by_channel: bool = False,
) -> Figure:
    """Draws `highlights` for these arguments. Red counts for the class, and blue against it.

    With `by_channel`, bars show each channel's total, and a signal also gets a map by step.

    Examples:
        >>> kc.reports.plot_highlights("saved_models/trec", "Where is Lima?").savefig("words.png")
    """
    subject = subject_of(source, class_names)
    found = highlights(subject, x, labels=labels, by_channel=by_channel)
    if not by_channel:
        return highlights_figure(subject, found)
    names = _channel_names(subject.modality.schema, found.shares.shape[-1])
    return subject.modality.view.channels_figure(found.shares, _titles(found), names)


def highlights_figure(subject: Subject, found: Highlights) -> Figure:
    limit = float(np.abs(found.shares).max(initial=1e-12))
    return subject.modality.view.highlights_figure(found.parts, found.shares, _titles(found), limit)


def _titles(found: Highlights) -> list[str]:
    pairs = zip(found.labels, found.scores, strict=True)
    return [f"{plain(name, 18)} {score:.2f}" for name, score in pairs]


def _channel_names(schema: Schema, count: int) -> list[str]:
    """Those of the training data, or else numbers."""
    names = (schema.recordings or schema).channels
    if series := schema.series:
        names = series.channels if series.channels or series.rows_are_channels else series.inputs
    return [plain(str(name), 14) for name in (names if len(names) == count else range(count))]


def plot_mistakes(
    source: Any, data: Any = None, *, class_names: Sequence[str] | None = None
) -> Figure:
    """The most confident mistakes on `data`, by default a run's validation data.

    Examples:
        >>> kc.reports.plot_mistakes("saved_models/fashion-mnist", "sample").savefig("mistakes.png")
    """
    subject = subject_of(source, class_names, data)
    subject = subject.validated if data is None else subject
    shown = subject.validation_examples() if data is None else subject.assess(data).shown()
    if shown is None:
        raise InputError(NO_EXAMPLES)
    count, names = shown.mistakes, np.array(subject.class_names, object)
    inputs, view = subject.fitted(shown.inputs), subject.modality.view
    rows = max(1, math.ceil(count / view.columns))
    figure = new_figure(7.5, rows * view.row_height)
    if not count:
        figure.suptitle("No mistakes")
    truths = multi_hot(shown.labels, len(names)).astype(bool)
    for row, scores in enumerate(subject.scores(inputs)[:count]):
        axes = figure.add_subplot(rows, view.columns, row + 1)
        truth, found = plain(", ".join(names[truths[row]]), 18), plain(names[scores.argmax()], 18)
        view.draw(axes, inputs[row])
        axes.set_title(f"True: {truth}\nTop: {found} {scores.max():.2f}", fontsize=9, loc="left")
    return figure
