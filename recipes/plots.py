"""Redraws docs/routings.png from the raw figures in docs/figures.jsonl."""

import argparse

from common import results

import numpy as np
from matplotlib.figure import Figure

# Colours and markers both differ, for readers who cannot tell the colours apart.
STYLES = {
    "dynamic": ("#555555", "s"),
    "consistency": ("#2b6cb0", "o"),
    "consistency-component": ("#d9640d", "^"),
}


def routings_figure(groups: results.Groups) -> Figure:
    figure = Figure((7, 3.4), layout="constrained")
    axes = figure.subplots()
    for index, ((_, routing), rows) in enumerate(groups.items()):
        curves = list(results.curves_by_seed(rows).values())
        epochs = np.array(list(curves[0]), int)
        percents = 100 * np.array([list(curve.values()) for curve in curves])
        colour, marker = STYLES[routing]
        # Side by side, so that no routing's seeds hide another's.
        x = epochs + 0.2 * (index - (len(groups) - 1) / 2)
        axes.plot(x, percents.T, marker, color=colour, markersize=3, alpha=0.45)
        axes.plot(x, percents.mean(axis=0), marker=marker, color=colour, label=routing)
    axes.set(xlabel="Epoch", ylabel="Test accuracy (%)", xticks=epochs)
    axes.set_title("Narrow network on Fashion-MNIST: each seed, and their mean", fontsize=10)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    return figure


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    narrow = results.grouped(results.raw_figures(), ["li-fashion-mnist-narrow"])
    routings_figure(narrow).savefig(results.DOCS / "routings.png", dpi=110)
