"""Plots of what the class capsules hold."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_capsules._drawing import Figure, class_matrix, draw_image, new_figure
from keras_capsules._errors import InputError
from keras_capsules._sublayers import sublayers
from keras_capsules.layers import CapsuleMask, HyperplaneRouting
from keras_capsules.models import encoder
from keras_capsules.ops.hyperplanes import unit
from keras_capsules.reports.subject import Subject, subject_of

MOST_RECONSTRUCTIONS = 16
_RECONSTRUCTIONS_A_ROW = 8
# The range of Sabour et al.'s figure 4.
_NUDGES = np.linspace(-0.25, 0.25, 7)


def plot_reconstructions(source: Any, images: Any) -> Figure:
    """Shows each image above its reconstruction from the longest class capsule.

    Args:
        source: A run trained with `reconstruction=True`, or what `with_reconstruction` returned.
        images: At most 16, as `Run.predict` takes them.

    Examples:
        >>> data = kc.data.load("sample")
        >>> model = kc.models.with_reconstruction(kc.models.compact_capsnet((28, 28, 1), 10))
        >>> kc.reports.plot_reconstructions(model, data.test.inputs[:8]).savefig("redrawn.png")
    """
    subject = subject_of(source)
    images = subject.read(images, MOST_RECONSTRUCTIONS)
    drawn = _decoded(subject, _longest_capsules(subject, images))
    columns = min(len(images), _RECONSTRUCTIONS_A_ROW)
    rows = 2 * -(-len(images) // columns)
    figure = new_figure(0.4 + 0.75 * columns, 0.8 * rows)
    for index, pair in enumerate(zip(images, drawn, strict=True)):
        row, column = divmod(index, columns)
        for offset, (image, label) in enumerate(zip(pair, ("Input", "Drawn"), strict=True)):
            axes = figure.add_subplot(rows, columns, (2 * row + offset) * columns + column + 1)
            draw_image(axes, image)
            axes.set_ylabel("" if column else label)
    return figure


def plot_dimensions(source: Any, image: Any) -> Figure:
    """What the decoder draws as each dimension of one image's longest capsule is nudged.

    Examples:
        >>> data = kc.data.load("sample")
        >>> model = kc.models.with_reconstruction(kc.models.compact_capsnet((28, 28, 1), 10))
        >>> kc.reports.plot_dimensions(model, data.test.inputs[0]).savefig("dimensions.png")
    """
    subject = subject_of(source)
    [capsules] = _longest_capsules(subject, subject.read(image, most=1))
    longest, dimensions = np.linalg.norm(capsules, axis=1).argmax(), capsules.shape[1]
    nudged = np.tile(capsules, (len(_NUDGES), dimensions, 1, 1))
    nudged[:, :, longest] += _NUDGES[:, None, None] * np.eye(dimensions)
    drawn = _decoded(subject, nudged.reshape(-1, *capsules.shape))
    height, width, channels = drawn.shape[1:]
    grid = drawn.reshape(len(_NUDGES), dimensions, height, width, channels).swapaxes(1, 2)
    figure = new_figure(1 + 0.42 * dimensions, 0.7 + 0.42 * len(_NUDGES) * height / width)
    axes = figure.subplots()
    draw_image(axes, grid.reshape(len(_NUDGES) * height, dimensions * width, channels))
    axes.set_xticks((np.arange(dimensions) + 0.5) * width, range(1, dimensions + 1))
    axes.set_yticks((np.arange(len(_NUDGES)) + 0.5) * height, [f"{n:+.2f}" for n in _NUDGES])
    axes.set(xlabel="Dimension", ylabel="Nudge")
    return figure


def _longest_capsules(subject: Subject, images: np.ndarray) -> np.ndarray:
    if subject.decoder is None:
        raise InputError(
            "There is no decoder. Train with `reconstruction=True` (--reconstruction), or pass "
            "the model that `with_reconstruction` returned."
        )
    return np.asarray(CapsuleMask(dtype="float32")(encoder(subject.model)(images)))


def _decoded(subject: Subject, capsules: np.ndarray) -> np.ndarray:
    assert subject.decoder is not None
    return np.asarray(subject.decoder(capsules)) * 255


def hyperplane_layer(subject: Subject) -> HyperplaneRouting | None:
    layers = [
        layer
        for layer in sublayers(subject.model)
        if isinstance(layer, HyperplaneRouting)
        and layer.num_capsules == len(subject.class_names)
        and not layer.in_convolution  # A grid's capsules are types, not classes.
    ]
    return layers[0] if len(layers) == 1 else None


def plot_normals(source: Any, *, class_names: Sequence[str] | None = None) -> Figure:
    """The angles between the classes' hyperplanes, from 0° (the same) to 90° (orthogonal).

    Examples:
        >>> kc.reports.plot_normals("saved_models/trec").savefig("normals.png")
    """
    subject = subject_of(source, class_names)
    if (layer := hyperplane_layer(subject)) is None:
        raise InputError("Normals need a model with one HyperplaneRouting layer to its classes.")
    normals = np.asarray(unit(layer.normals.numpy()))
    # A normal and its opposite give the same hyperplane.
    angles = np.degrees(np.arccos(np.abs(normals @ normals.T).clip(0, 1)))
    image = class_matrix(angles, angles, subject.class_names, cmap="Oranges_r", vmin=0, vmax=90)
    image.figure.colorbar(image, shrink=0.7, label="Degrees")
    return image.figure
