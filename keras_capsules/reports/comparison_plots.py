"""What the page of a comparison shows."""

import math
from typing import Any

import numpy as np

from keras_capsules._drawing import BLUE, ORANGE, Figure, new_figure, plain
from keras_capsules.classification.measures import report_of, rows_right
from keras_capsules.comparing import summary
from keras_capsules.comparing.results import Results
from keras_capsules.comparing.statistics import LEVEL
from keras_capsules.reports.run_plots import confusion_figure


def paired_figure(results: Results) -> Figure | None:
    """A line across the models for each fold or, on a test set, for each seed."""
    scores = _scale(results) * np.array(list(results.scores.values()))
    pairs = scores[:, 0] if len(results.folds) == 1 else scores.mean(axis=2)
    if np.isnan(pairs).all():
        return None
    figure, places = new_figure(max(5.5, 1.2 * len(pairs)), 3.6), range(len(pairs))
    axes = figure.subplots()
    lines = axes.plot(places, pairs, ".-", color=BLUE, alpha=0.45)
    lines[0].set_label("One seed" if len(results.folds) == 1 else "One fold")
    means = _scale(results) * np.array(list(results.means.values()))
    axes.plot(places, means, "D", color=ORANGE, label="The model's score")
    axes.set_xticks(places, list(map(plain, results.models)))
    axes.set(xlim=(-0.4, len(pairs) - 0.6), ylabel=_label(results, "%"))
    axes.grid(alpha=0.3)
    axes.legend()
    return figure


def leads_figure(results: Results) -> Figure | None:
    first, *others = results.models
    if not others:
        return None
    figure = new_figure(5.5, 1.4 + 0.45 * len(others))
    axes = figure.subplots()
    for place, model in enumerate(others):
        *ends, p = results.difference(model, first)
        mean, low, high = _scale(results) * np.array(ends)
        axes.plot([low, high], [place, place], "|-", color=BLUE)
        axes.plot(mean, place, "o", color=BLUE, markerfacecolor=BLUE if p < LEVEL else "white")
    axes.axvline(0, color="grey", linestyle="--", linewidth=1)
    axes.set_yticks(range(len(others)), list(map(plain, others)))
    axes.set(
        ylim=(len(others) - 0.5, -0.5), xlabel=f"{_label(results, 'points')}, less {plain(first)}"
    )
    axes.grid(alpha=0.3)
    return figure


def confusion_figures(results: Results) -> dict[str, Figure]:
    """By model, of all its held-out answers."""
    record = results.record
    found: dict[str, Figure] = {}
    for model in results.models if record.kind else ():
        if answers := results.answers(model):
            report = report_of(answers["truth"], answers["predicted"], record.class_names)
            found |= {model: confusion_figure(report)} if report["confusion_matrix"] else {}
    return found


def group_rows(results: Results) -> list[list[Any]]:
    """Each group's name, its examples, and each model's accuracy on them. The worst come first."""
    accuracies: dict[str, dict[str, float]] = {}
    sizes: dict[str, int] = {}
    for model in results.models if results.record.kind else ():
        if answers := results.answers(model):
            names, groups = np.unique(answers["group"], return_inverse=True)
            right = np.bincount(groups, rows_right(answers["truth"], answers["predicted"]))
            accuracies[model] = dict(zip(names.tolist(), right / np.bincount(groups), strict=True))
            once = np.unique(answers["row"], return_index=True)[1]
            sizes |= zip(names.tolist(), np.bincount(groups[once]).tolist(), strict=True)
    rows = [
        [name, size, *(accuracies.get(model, {}).get(name, math.nan) for model in results.models)]
        for name, size in sizes.items()
        if name
    ]
    return sorted(rows, key=lambda row: np.nanmean(row[2:]))


def _scale(results: Results) -> int:
    return 100 if summary.is_share(results) else 1


def _label(results: Results, unit: str) -> str:
    name = plain(summary.metric_name(results))
    return name[0].upper() + name[1:] + f" ({unit})" * summary.is_share(results)
