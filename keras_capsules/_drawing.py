"""What the plots share. None goes through pyplot, whose state is the user's."""

import io
from typing import Any, TypeAlias

import numpy as np

from keras_capsules._errors import import_extra

Figure: TypeAlias = Any
BLUE, ORANGE, RED = "#2b6cb0", "#d9640d", "#b2182b"
COLOURS = "RdBu_r"
_LONGEST_LABEL = 24
_MOST_LABELLED_CLASSES = 80
_MOST_CLASSES_WITH_NUMBERS = 12


def new_figure(width: float, height: float) -> Figure:
    module = import_extra("matplotlib.figure", "reports", "Plotting")
    figure = module.Figure((width, height), layout="compressed")
    # Without pyplot, a notebook would not know how to show it.
    figure._repr_png_ = lambda: rendered(figure, "png")
    return figure


def rendered(figure: Figure, format: str) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format=format, dpi=130)
    return buffer.getvalue()


def plain(text: str, longest: int = _LONGEST_LABEL) -> str:
    """A user's text as a label: never read as mathematics, and with no control character."""
    text = "".join(c if c.isprintable() else " " for c in text)
    return (text if len(text) <= longest else f"{text[: longest - 1]}…").replace("$", r"\$")


def draw_image(axes: Any, image: np.ndarray, title: str = "") -> None:
    pixels = image if image.shape[2] == 3 else image.mean(axis=2)
    axes.imshow(pixels.clip(0, 255).astype("uint8"), cmap="gray", vmin=0, vmax=255)
    axes.set(xticks=[], yticks=[])
    axes.set_title(title, fontsize=9)


def with_colour_bar(image: Any, label: str) -> Figure:
    """The image's figure, with one bar for all its axes."""
    figure = image.figure
    bar = figure.colorbar(image, ax=figure.axes, aspect=7 * figure.get_figheight())
    bar.set_label(label, fontsize=9)
    bar.ax.tick_params(labelsize=8)
    return figure


def class_matrix(colours: np.ndarray, numbers: np.ndarray, names: list[str], **scale: Any) -> Any:
    """Returns the image of a new figure with a row and a column for each class."""
    count = len(names)
    side = float(np.clip(3 + count * 0.22, 4, 11))
    axes = new_figure(side + 0.8, side).subplots()
    image = axes.imshow(colours, **scale)
    if count <= _MOST_LABELLED_CLASSES:
        labels, size = list(map(plain, names)), 9 if count <= 30 else 6
        axes.set_xticks(range(count), labels, rotation=90 if count > 30 else 45, fontsize=size)
        axes.set_yticks(range(count), labels, fontsize=size)
        for label in axes.get_xticklabels():
            label.set(ha="right", va="center", rotation_mode="anchor")
    if count <= _MOST_CLASSES_WITH_NUMBERS:
        for (row, column), number in np.ndenumerate(numbers):
            is_dark = np.mean(image.to_rgba(colours[row, column])[:3]) < 0.55
            style = {"color": "white" if is_dark else "black", "fontsize": 7 if count > 6 else 9}
            axes.text(column, row, f"{number:.0f}", ha="center", va="center", **style)
    return image
