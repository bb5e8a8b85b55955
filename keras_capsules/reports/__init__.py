"""What a model learnt, as numbers and as matplotlib figures, which need the `reports` extra."""

from keras_capsules.reports.attribution import Highlights, highlights
from keras_capsules.reports.capsule_plots import plot_dimensions, plot_normals, plot_reconstructions
from keras_capsules.reports.coupling_plots import plot_coupling
from keras_capsules.reports.input_plots import plot_highlights, plot_mistakes, plot_scores
from keras_capsules.reports.layer_outputs import Capsules, capsules
from keras_capsules.reports.run_plots import plot_confidence, plot_confusion, plot_history

__all__ = [
    "Capsules",
    "Highlights",
    "capsules",
    "highlights",
    "plot_confidence",
    "plot_confusion",
    "plot_coupling",
    "plot_dimensions",
    "plot_highlights",
    "plot_history",
    "plot_mistakes",
    "plot_normals",
    "plot_reconstructions",
    "plot_scores",
]
