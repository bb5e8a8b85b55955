"""Plots of a whole run."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_capsules._drawing import BLUE, ORANGE, Figure, class_matrix, new_figure, plain
from keras_capsules._errors import InputError
from keras_capsules.classification.measures import Report
from keras_capsules.reports.subject import report_of
from keras_capsules.run import Run

_MOST_CURVES = 8


def plot_history(source: Any) -> Figure:
    """The loss and each metric by epoch, of a run, its folder, or what `model.fit` returned.

    Examples:
        >>> kc.reports.plot_history("saved_models/trec").savefig("history.png")
    """
    run = Run(source) if isinstance(source, str | os.PathLike) else source
    history = getattr(run, "history", None)
    if not history or not isinstance(history, list | dict):
        raise InputError(f"Give a run, or what `model.fit` returned. Received: {source!r}")
    if isinstance(history, list):
        names = dict.fromkeys(k for row in history for k in row if k not in ("epoch", "seconds"))
        history = {k.replace("validation_", "val_"): [row.get(k) for row in history] for k in names}
    # What was measured in training too. A classifier of several labels has only its F1 after that.
    measures = sorted((k for k in history if not k.startswith("val_")), key=lambda k: k != "loss")
    measures += ["micro_f1"] * ("val_micro_f1" in history and len(measures) == 1)
    measures = measures[:_MOST_CURVES]
    figure = new_figure(4.8, 2.3 * len(measures))
    for row, name in enumerate(measures, start=1):
        axes = figure.add_subplot(len(measures), 1, row)
        for key, label, colour in ((name, "training", BLUE), (f"val_{name}", "validation", ORANGE)):
            if values := history.get(key):
                axes.plot(range(1, len(values) + 1), values, ".-", color=colour, label=label)
        axes.set(xlabel="Epoch", ylabel=plain(name.replace("_", " ").title()))
        axes.locator_params("x", integer=True, min_n_ticks=1)
        axes.grid(alpha=0.3)
        axes.legend()
    return figure


def plot_confusion(
    source: Any, data: Any = None, *, class_names: Sequence[str] | None = None
) -> Figure:
    """The confusion matrix of a run or a model on `data`, by default a run's validation data.

    Examples:
        >>> kc.reports.plot_confusion("saved_models/fashion-mnist", "sample").savefig("classes.png")
    """
    report = report_of(source, class_names, data)
    if report is None:
        raise InputError("No scores on labelled examples are stored. Pass some as `data`.")
    if report["confusion_matrix"] is None:
        raise InputError("Multi-label data has no confusion matrix. See `evaluate`'s `by_class`.")
    return confusion_figure(report)


def confusion_figure(report: Report) -> Figure:
    counts = np.array(report["confusion_matrix"])
    # An example that got no answer is in no column.
    shares = counts / np.maximum([[row["examples"]] for row in report["by_class"].values()], 1)
    image = class_matrix(shares, counts, list(report["by_class"]), cmap="Blues", vmin=0, vmax=1)
    image.axes.set(xlabel="Predicted", ylabel="True")
    image.figure.colorbar(image, shrink=0.7, label="Share of the true class")
    return image.figure


def plot_confidence(source: Any, data: Any = None) -> Figure:
    """How well a run's confidence is calibrated, and its accuracy at each share of rows answered.

    `data` is by default the run's validation data.

    Examples:
        >>> kc.reports.plot_confidence("saved_models/trec").savefig("confidence.png")
    """
    report = report_of(source, None, data)
    if report is None or "coverage" not in report:
        raise InputError(
            "This needs a calibrated run and labelled examples. Run `keras-capsules calibrate` if "
            "the run has no confidence, and pass examples as `data`."
        )
    return confidence_figure(report)


def confidence_figure(report: Report) -> Figure:
    figure = new_figure(8.6, 3.7)
    left, right = figure.subplots(1, 2, width_ratios=[2, 3])
    claimed, found, counts = (
        np.array([each[name] for each in report["reliability"]])
        for name in ("confidence", "accuracy", "examples")
    )
    left.plot([0, 1], [0, 1], "--", color="grey", linewidth=1)
    left.scatter(claimed, found, 8 + 200 * np.sqrt(counts / counts.sum()), BLUE, alpha=0.7)
    left.set(xlabel="Confidence", ylabel="Share that came true", xlim=(0, 1.05), ylim=(-0.05, 1.05))
    left.set_title(f"Calibration error {report['calibration_error']:.3f}", fontsize=10)
    points = report["coverage"]
    shares, accuracies = [p["answered"] for p in points], [p["accuracy"] for p in points]
    right.plot(shares, accuracies, ".-", color=BLUE)
    right.set(xlabel="Rows answered", ylabel="Accuracy on those rows", xlim=(0, 1.03))
    low, high = right.get_ylim()
    right.set_ylim(top=min(high, 1 + (1 - low) / 20))  # No tick above 100%.
    right.xaxis.set_major_formatter("{x:.0%}")
    right.yaxis.set_major_formatter("{x:.1%}")
    top, marked = right.secondary_xaxis("top"), points[::-2]
    labels = [f"{point['min_confidence']:g}" for point in marked]
    top.set_xticks([point["answered"] for point in marked], labels, fontsize=8, rotation=45)
    top.set_xlabel("--min-confidence")
    for axes in (left, right):
        axes.grid(alpha=0.3)
    return figure
