"""The picture of one routing's coupling, laid out by where its inputs lie."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from keras_capsules._drawing import COLOURS, Figure, new_figure, plain, with_colour_bar
from keras_capsules._errors import InputError, check_choice
from keras_capsules._patching import patched
from keras_capsules.classification.classifier import Classifier
from keras_capsules.classification.modalities.views import ArrayView, tokens_of
from keras_capsules.layers import FeatureCapsules, Squash
from keras_capsules.layers.primary import PrimaryCapsule
from keras_capsules.reports.layer_outputs import CAPSULE_LAYERS, Call, calls_of, count_of, read

_MOST_MAPS, _MAPS_A_ROW = 11, 6
_MOST_ROWS, _MOST_TOKENS = 30, 60


def plot_coupling(
    source: Any, x: Any, *, layer: str | None = None, class_names: Sequence[str] | None = None
) -> Figure:
    """Shows where a routing sent the votes of one input, with its longest outputs first.

    Up to 11 outputs each get a map of a grid's positions, or up to 30 a row of words, steps or
    input capsules. The capsules at a position are averaged, and so is a volume's depth. Red is
    above the mean coupling, and blue below it.

    Args:
        source: A run, its folder, or any Keras model that has been built.
        x: One input, as `capsules` takes it, with or without a batch axis.
        layer: A routing or convolutional layer, as `capsules` names it. The default is the last.
        class_names: The names of its outputs. A run names those of its last routing.

    Examples:
        >>> kc.reports.plot_coupling("saved_models/trec", "Where is Lima?").savefig("coupling.png")
    """
    model, run, batch = read(source, x, is_one=True)
    if (count := count_of(batch)) != 1:
        raise InputError(f"Give one input to show. Received {count:,}.")
    calls = calls_of(model, batch, CAPSULE_LAYERS | keras.layers.Reshape)
    routed = {call.name: at for at, call in enumerate(calls) if call.found.coupling is not None}
    if not routed:
        raise InputError("The model has no routing, and so no coupling. Use `kc.reports.capsules`.")
    last = list(routed)[-1]
    at = routed[check_choice("layer", last if layer is None else layer, routed)]
    if run and class_names is None and calls[at].name == last:
        names = getattr(run.record, "class_names", ())
        class_names = names if len(names) == _outputs(calls[at]) else None
    order, titles = _longest_first(calls[at], class_names)
    shares, sides = _by_position(calls[at], calls[:at])
    mean = float(shares.filled(0).sum() / max(1, shares.count()))
    reach = max(np.abs(shares - mean).filled(0).max(initial=0), abs(mean) / 100, 1e-12)
    colours = {"cmap": COLOURS, "vmin": mean - reach, "vmax": mean + reach}
    first = keras.tree.flatten(batch)[0]
    if shares.ndim > 2:
        maps = np.moveaxis(shares.mean(axis=tuple(range(shares.ndim - 3))), -1, 0)[order]
        view = run.modality.view if isinstance(run, Classifier) else ArrayView()
        picture = np.asarray(first[0]) if len(first.shape) == 4 and shares.ndim == 3 else None
        image = _draw_maps(maps[:_MOST_MAPS], titles, colours, view, picture)
    else:
        is_placed = bool(sides) or at == min(routed.values())
        tokens = _tokens(model, first, len(shares)) if is_placed else []
        image = _draw_rows(shares.T[order[:_MOST_ROWS]], titles, colours, tokens)
        image.axes.set_xlabel("" if tokens else "Position" if sides else "Input capsule")
    figure = with_colour_bar(image, "Coupling")
    # The scale is centred, but should show no negative coupling where there is none.
    figure.axes[-1].set_ylim(bottom=max(mean - reach, shares.filled(0).min(initial=0)))
    return figure


def _outputs(call: Call) -> int:
    return call.found.capsules.shape[-2]


def _longest_first(call: Call, names: Sequence[str] | None) -> tuple[np.ndarray, list[str]]:
    """The order of a layer's outputs, and in that order their names and lengths."""
    count, (capsules, _, _, activations) = _outputs(call), call.found
    names = [f"Capsule {j}:" for j in range(count)] if names is None else names
    if len(names) != count:
        raise InputError(f"{call.name!r} has {count} outputs, but `class_names` has {len(names)}.")
    lengths = np.linalg.norm(capsules, axis=-1) if activations is None else activations
    lengths = lengths.reshape(-1, count).mean(axis=0)
    order = np.argsort(-lengths, kind="stable")
    return order, [f"{plain(str(names[j]), 14)} {lengths[j]:.2f}" for j in order]


def _by_position(call: Call, earlier: list[Call]) -> tuple[Any, tuple[int, ...]]:
    """The mean coupling, (*sides, outputs), and those sides. Without any, each input's own."""
    c = call.found.coupling
    assert c is not None
    # An input that gives nothing is padding.
    c = np.ma.masked_where(np.broadcast_to(~c.any(axis=-1, keepdims=True), c.shape), c)
    if c.ndim > 3 or len(c) > 1:  # Each position or row has a routing of its own.
        c = (c[0] if len(c) == 1 else c).mean(axis=-2)
        return c, c.shape[:-1]
    sides = _sides(call.input, earlier) if c.size else ()
    return (c.reshape(*sides, -1, c.shape[-1]).mean(axis=-2) if sides else c[0]), sides


def _sides(capsules: Any, earlier: list[Call]) -> tuple[int, ...]:
    """Of the grid that capsules came from. Their values tell which layer made them."""
    values, width = ops.convert_to_numpy(ops.cast(capsules, "float32")).ravel(), capsules.shape[-1]
    for at, (_, layer, x, found) in enumerate(earlier):
        if not np.array_equal(found.capsules.ravel(), values):
            continue
        if isinstance(layer, keras.layers.Reshape):
            return tuple(x.shape[1:-1]) if x.shape[-1] % width == 0 else ()
        if found.capsules.shape[-1] != width:
            break
        if isinstance(layer, PrimaryCapsule):
            with patched(layer, "flatten", False):
                shapes: Any = layer.compute_output_shape(tuple(x.shape))
            return tuple((shapes[0] if isinstance(shapes[0], tuple) else shapes)[1:-2])
        if isinstance(layer, Squash):
            return _sides(x, earlier[:at])
        is_features = isinstance(layer, FeatureCapsules)
        return tuple(x.shape[1:-1] if is_features else found.capsules.shape[1:-2])
    return tuple(capsules.shape[1:-2])


def _tokens(model: keras.Model, batch: Any, positions: int) -> list[str]:
    """Those of a text, if each has a position of its own."""
    with suppress(InputError):
        if tf.is_tensor(batch) and batch.dtype == tf.string:
            tokens, steps = tokens_of(model, tf.reshape(batch, (1,)))
            return tokens if steps == positions and len(tokens) <= _MOST_TOKENS else []
    return []


def _draw_maps(maps: Any, titles: list[str], colours: Any, view: Any, picture: Any) -> Any:
    count = len(maps) + (picture is not None)
    columns, rows = min(count, _MAPS_A_ROW), -(-count // _MAPS_A_ROW)
    figure = new_figure(1 + 1.35 * columns, 0.1 + 1.55 * rows)
    panels = [figure.add_subplot(rows, columns, place + 1) for place in range(count)]
    aspect = "auto" if max(maps.shape[1:]) > 2 * min(maps.shape[1:]) else "equal"
    if picture is not None:
        view.draw(first := panels.pop(0), picture)
        first.set_aspect(aspect)
        first.set_title("Input", fontsize=9)
    for axes, each, title in zip(panels, maps, titles, strict=False):
        image = axes.imshow(each, aspect=aspect, **colours)
        axes.set(xticks=[], yticks=[])
        axes.set_title(title, fontsize=9)
    return image


def _draw_rows(rows: Any, titles: list[str], colours: Any, tokens: list[str]) -> Any:
    width = 3.6 + 0.3 * len(tokens) if tokens else 7.5
    axes = new_figure(width, 1.3 + 0.25 * len(rows)).subplots()
    image = axes.imshow(rows[:, : len(tokens) or None], aspect="auto", **colours)
    axes.set_yticks(range(len(rows)), titles[: len(rows)], fontsize=9)
    axes.locator_params(axis="x", integer=True)
    if tokens:
        axes.set_xticks(range(len(tokens)), [plain(token, 14) for token in tokens], rotation=90)
    return image
