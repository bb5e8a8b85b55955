"""Plots of a whole run."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_capsules._drawing import BLUE, ORANGE, Figure, class_matrix, new_figure
from keras_capsules._errors import InputError
from keras_capsules.reports.subject import subject_of
from keras_capsules.runs.run import Run
from keras_capsules.tasks import Report


def plot_history(source: Any) -> Figure:
    """The loss and the accuracy by epoch, of a run, its folder, or what `model.fit` returned."""
    history = getattr(
        Run(source) if isinstance(source, str | os.PathLike) else source, "history", 0
    )
    if not history or not isinstance(history, list | dict):
        raise InputError(f"Give a run, or what `model.fit` returned. Received: {source!r}")
    if isinstance(history, list):
        history = {
            k.replace("validation_", "val_"): [row[k] for row in history] for k in history[0]
        }
    has_only_f1 = "accuracy" not in history and "val_micro_f1" in history
    measures = ["loss", "micro_f1" if has_only_f1 else "accuracy"]
    measures = [name for name in measures if {name, f"val_{name}"} & history.keys()]
    figure = new_figure(4.8, 2.3 * len(measures))
    for axes, name in zip(
        figure.subplots(len(measures), squeeze=False).flat, measures, strict=True
    ):
        for key, label, colour in ((name, "training", BLUE), (f"val_{name}", "validation", ORANGE)):
            if values := history.get(key):
                axes.plot(range(1, len(values) + 1), values, ".-", color=colour, label=label)
        axes.set(xlabel="Epoch", ylabel=name.replace("_", " ").title())
        axes.locator_params("x", integer=True, min_n_ticks=1)
        axes.grid(alpha=0.3)
        axes.legend()
    return figure


def plot_confusion(
    source: Any, data: Any = None, *, class_names: Sequence[str] | None = None
) -> Figure:
    """The confusion matrix of a run or a model on `data`, by default a run's validation data."""
    subject = subject_of(source, class_names, data)
    report, _ = subject.review(data)
    if report is None:
        raise InputError("No scores on labelled examples are stored. Pass some as `data`.")
    if report["confusion_matrix"] is None:
        raise InputError("Multi-label data has no confusion matrix. See `evaluate`'s `by_class`.")
    return confusion_figure(report)


def confusion_figure(report: Report) -> Figure:
    counts = np.array(report["confusion_matrix"])
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    image = class_matrix(shares, counts, list(report["by_class"]), cmap="Blues", vmin=0, vmax=1)
    image.axes.set(xlabel="Predicted", ylabel="True")
    image.figure.colorbar(image, shrink=0.7, label="Share of the true class")
    return image.figure
