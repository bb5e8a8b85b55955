"""Plots of single inputs."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_capsules._errors import InputError
from keras_capsules.data.labels import multi_hot
from keras_capsules.reports.attribution import Highlights, highlights
from keras_capsules.reports.drawing import BLUE, Figure, draw_image, new_figure, plain
from keras_capsules.reports.subject import subject_of

_MOST_BARS = 10
_MOST_TOKENS = 60
_COLOURS = "RdBu_r"


def plot_scores(source: Any, x: Any, *, class_names: Sequence[str] | None = None) -> Figure:
    """The highest scores that a run or a model gives one input."""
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
) -> Figure:
    """Draws `highlights` for these arguments. Red fed the class, and blue spoke against it."""
    return highlights_figure(highlights(source, x, labels=labels, class_names=class_names))


def highlights_figure(found: Highlights) -> Figure:
    limit = float(np.abs(found.shares).max(initial=1e-12))
    titles = [
        f"{plain(name, 18)} {score:.2f}"
        for name, score in zip(found.labels, found.scores, strict=True)
    ]
    if isinstance(found.parts, list):
        return _token_figure(found.parts[:_MOST_TOKENS], found.shares, titles, limit)
    draw = _image_figure if found.parts.ndim == 3 else _signal_figure
    return draw(found.parts, found.shares, titles, limit)


def _image_figure(image: np.ndarray, shares: np.ndarray, titles: list[str], limit: float) -> Figure:
    figure = new_figure(1.45 * (len(titles) + 1), 1.7)
    first, *others = figure.subplots(1, len(titles) + 1)
    draw_image(first, image, "Input")
    for axes, share, title in zip(others, shares, titles, strict=True):
        draw_image(axes, 150 + image.mean(axis=2, keepdims=True) * 0.4, title)
        opacity = 0.85 * np.sqrt(np.abs(share) / limit)
        axes.imshow(share, cmap=_COLOURS, vmin=-limit, vmax=limit, alpha=opacity.clip(0, 1))
    return figure


def _signal_figure(
    signal: np.ndarray, shares: np.ndarray, titles: list[str], limit: float
) -> Figure:
    figure = new_figure(5.8, 0.4 + 1.05 * len(titles))
    rows = figure.subplots(len(titles), sharex=True, squeeze=False)[:, 0]
    for axes, share, title in zip(rows, shares, titles, strict=True):
        axes.plot(signal, color="black", linewidth=0.7)
        box = (-0.5, len(signal) - 0.5, *axes.get_ylim())
        colours = {"cmap": _COLOURS, "vmin": -limit, "vmax": limit, "alpha": 0.5}
        axes.imshow(share[None], aspect="auto", extent=box, **colours)
        axes.set_title(title, fontsize=9, loc="left")
    rows[-1].set_xlabel("Step")
    return figure


def _token_figure(tokens: list[str], shares: np.ndarray, titles: list[str], limit: float) -> Figure:
    figure = new_figure(2.5 + 0.3 * len(tokens), 1.2 + 0.3 * len(titles))
    axes = figure.subplots()
    if tokens:
        axes.imshow(shares[:, : len(tokens)], cmap=_COLOURS, vmin=-limit, vmax=limit, aspect="auto")
    axes.set_xticks(range(len(tokens)), [plain(token, 14) for token in tokens], rotation=90)
    axes.set_yticks(range(len(titles)), titles)
    return figure


def plot_mistakes(
    source: Any, data: Any = None, *, class_names: Sequence[str] | None = None
) -> Figure:
    """The most confident mistakes on `data`, by default a run's validation data."""
    subject = subject_of(source, class_names, data)
    _, specimens = subject.review(data)
    if specimens is None:
        raise InputError("No labelled examples are stored. Pass some as `data`.")
    count, names = specimens.mistakes, np.array(subject.class_names, object)
    inputs = subject.fitted(specimens.inputs)
    columns = {"image": 4, "signal": 3, "text": 2}[subject.kind]
    rows = max(1, math.ceil(count / columns))
    figure = new_figure(7.5, rows * (1.1 if subject.kind == "text" else 2))
    if not count:
        figure.suptitle("No mistakes")
    truths = multi_hot(specimens.labels, len(names)).astype(bool)
    for row, scores in enumerate(subject.scores(inputs)[:count]):
        axes = figure.add_subplot(rows, columns, row + 1)
        truth, found = plain(", ".join(names[truths[row]]), 18), plain(names[scores.argmax()], 18)
        if subject.kind == "image":
            draw_image(axes, inputs[row])
        elif subject.kind == "signal":
            axes.plot(inputs[row], linewidth=0.7)
        else:
            axes.text(0, 1, textwrap.fill(plain(inputs[row], 140), 50), va="top", fontsize=9)
            axes.axis("off")
        axes.set_title(f"True: {truth}\nTop: {found} {scores.max():.2f}", fontsize=9, loc="left")
    return figure
