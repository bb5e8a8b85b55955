"""How each kind of input is highlighted and drawn."""

import os
import textwrap
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from scipy import ndimage

from keras_capsules._drawing import (
    BLUE,
    COLOURS,
    RED,
    Figure,
    draw_image,
    new_figure,
    plain,
    with_colour_bar,
)
from keras_capsules._errors import InputError
from keras_capsules._sublayers import sublayers
from keras_capsules._tokens import split
from keras_capsules.classification.modalities.attributor import Attributor
from keras_capsules.classification.modalities.backbone_shares import (
    by_word,
    feature_grid,
    over_pixels,
)
from keras_capsules.data.readers.formats import FORMATS
from keras_capsules.data.signals import unpadded
from keras_capsules.data.walking import find_images
from keras_capsules.layers.tokenizer import Tokenizer
from keras_capsules.models.parts import input_shape
from keras_capsules.models.pretrained.encoders import PieceTokenizer
from keras_capsules.models.rocket.kernels import RocketCapsules
from keras_capsules.training.adapting import first_layers

_BLUR_SHARE_OF_SIDE = 1 / 28
_MOST_TOKENS_DRAWN = 60
_MOST_CHANNELS_NAMED = 32
_SHARE = "Share of the score"


class View(ABC):
    # How many inputs a figure has in a row, and a row's height in inches.
    columns: int
    row_height = 2.0
    # Whether a web page shows the parts as its own text, which wraps and can be selected.
    parts_are_words = False

    @abstractmethod
    def spread(
        self, attributor: Attributor, batch: np.ndarray, classes: list[int], by_channel: bool
    ) -> tuple[Any, np.ndarray]:
        """For a batch of one: the input's parts, and each part's share of each class's score."""

    @abstractmethod
    def highlights_figure(
        self, parts: Any, shares: np.ndarray, titles: list[str], limit: float
    ) -> Figure:
        """Draws what `spread` returned, with colours that saturate at `limit`."""

    def channels_figure(self, shares: np.ndarray, titles: list[str], names: list[str]) -> Figure:
        """Draws what `spread` returned by channel, as a bar for each channel's total."""
        figure = new_figure(5.8, 0.5 + 1.2 * len(titles))
        rows = figure.subplots(len(titles), sharex=True, sharey=True, squeeze=False)[:, 0]
        for axes, share, title in zip(rows, shares, titles, strict=True):
            totals = share.reshape(-1, share.shape[-1]).sum(axis=0)
            axes.bar(range(len(totals)), totals, color=_by_sign(totals))
            axes.set_title(title, fontsize=9, loc="left")
        if len(names) <= _MOST_CHANNELS_NAMED // 2:
            axes.set_xticks(range(len(names)), names)
        axes.set_xlabel("Channel")
        figure.supylabel(_SHARE, fontsize=10)
        return figure

    @abstractmethod
    def draw(self, axes: Any, x: Any) -> None: ...

    def listed(self, given: Any) -> tuple[Any, list[str] | None]:
        """What a user asked to have explained, as `predict` takes it, with any names for it."""
        return given, None

    def captions(self, inputs: np.ndarray) -> list[str] | None:
        """What to write above each input that has no name."""
        return None


class ImageView(View):
    columns = 4

    def spread(
        self, attributor: Attributor, batch: np.ndarray, classes: list[int], by_channel: bool
    ) -> tuple[Any, np.ndarray]:
        [image] = batch
        credit = attributor.credit(tf.constant(batch), classes)
        if credit.shares and not by_channel and (grid := feature_grid(attributor.model)):
            pixels = over_pixels(credit.shares[0], grid, image.shape[:2])[..., None]
        else:
            border = np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]])
            pixels = attributor.value_shares(image, np.median(border, axis=0), credit)
        blur = max(image.shape[:2]) * _BLUR_SHARE_OF_SIDE
        pixels = ndimage.gaussian_filter(pixels, (0, blur, blur, 0))
        return image, pixels if by_channel else pixels.sum(axis=-1)

    def highlights_figure(
        self, parts: Any, shares: np.ndarray, titles: list[str], limit: float
    ) -> Figure:
        return _overlays({"": (parts, shares)}, titles, limit)

    def draw(self, axes: Any, x: Any) -> None:
        draw_image(axes, x)

    def listed(self, given: Any) -> tuple[Any, list[str] | None]:
        paths = given if isinstance(given, list | tuple) else [given]
        if not all(isinstance(path, str | os.PathLike) for path in paths):
            return given, None
        if len(paths) == 1 and Path(paths[0]).suffix.lower() in FORMATS:
            return paths[0], None
        found = []
        for path in (Path(path).expanduser() for path in paths):
            files, start = (find_images(path), path) if path.is_dir() else ([path], path.parent)
            found += [(file, file.relative_to(start).as_posix()) for file in files]
        return [file for file, _ in found], [name for _, name in found]


class ArrayView(View):
    """For grids and volumes of measurements, in any units and with any number of channels."""

    columns = 3

    def spread(
        self, attributor: Attributor, batch: np.ndarray, classes: list[int], by_channel: bool
    ) -> tuple[Any, np.ndarray]:
        credit = attributor.credit(tf.constant(batch), classes)
        shares = attributor.value_shares(batch[0], _mean_input(attributor.model), credit)
        return batch[0], shares if by_channel else shares.sum(axis=-1)

    def highlights_figure(
        self, parts: Any, shares: np.ndarray, titles: list[str], limit: float
    ) -> Figure:
        largest = np.unravel_index(shares[0].argmax(), shares.shape[1:])
        grey, cuts = _grey(parts), _slices(largest).items()
        return _overlays({name: (grey[at], shares[:, *at]) for name, at in cuts}, titles, limit)

    def draw(self, axes: Any, x: Any) -> None:
        grey, cuts = _grey(x), _slices(np.array(x.shape[:-1]) // 2).values()
        slices = [grey[at] for at in cuts]
        edges = [[(0, max(map(len, slices)) - len(each)), (0, 1), (0, 0)] for each in slices]
        framed = (np.pad(*pair, constant_values=255) for pair in zip(slices, edges, strict=True))
        draw_image(axes, np.concatenate(list(framed), axis=1)[:, :-1])


class SignalView(View):
    columns = 3

    def spread(
        self, attributor: Attributor, batch: np.ndarray, classes: list[int], by_channel: bool
    ) -> tuple[Any, np.ndarray]:
        [signal] = batch = unpadded(batch)
        credit = attributor.credit(tf.constant(batch), classes)
        first = next(first_layers(attributor.model), None)
        if isinstance(first, RocketCapsules) and list(credit.layers.values()) == [first]:
            [[gradient]] = credit.gradients.values()
            gradients = gradient.reshape(len(classes), -1, first.capsule_dim)
            shares = first.step_shares(signal, gradients)
            # The votes' biases speak for the whole signal.
            shares += (credit.scores - shares.sum(axis=(1, 2)))[:, None, None] / signal.size
        elif credit.shares and not by_channel:
            return signal, np.sum([_stretched(each, len(signal)) for each in credit.shares], axis=0)
        else:
            shares = attributor.value_shares(signal, _mean_input(attributor.model), credit)
        return signal, shares if by_channel else shares.sum(axis=-1)

    def channels_figure(self, shares: np.ndarray, titles: list[str], names: list[str]) -> Figure:
        """Each class has a map of the channels by step, and beside it each channel's total."""
        figure = new_figure(7.5, 0.5 + len(titles) * np.clip(0.16 * len(names), 1.1, 5))
        options = {"sharex": "col", "sharey": True, "width_ratios": (4, 1), "squeeze": False}
        rows, limit = figure.subplots(len(titles), 2, **options), np.abs(shares).max(initial=1e-12)
        for (steps, totals), share, title in zip(rows, shares, titles, strict=True):
            totals.barh(range(len(names)), share.sum(axis=0), color=_by_sign(share.sum(axis=0)))
            image = steps.imshow(share.T, aspect="auto", cmap=COLOURS, vmin=-limit, vmax=limit)
            steps.set_title(title, fontsize=9, loc="left")
            steps.set_ylabel("Channel")
            if len(names) <= _MOST_CHANNELS_NAMED:
                steps.set_yticks(range(len(names)), names, fontsize=8)
        steps.set_xlabel("Step")
        totals.set_xlabel("Total")
        return with_colour_bar(image, _SHARE)

    def highlights_figure(
        self, parts: Any, shares: np.ndarray, titles: list[str], limit: float
    ) -> Figure:
        figure = new_figure(6.6, 0.6 + 1.05 * len(titles))
        rows = figure.subplots(len(titles), sharex=True, squeeze=False)[:, 0]
        for axes, share, title in zip(rows, shares, titles, strict=True):
            axes.plot(parts, color="black", linewidth=0.7)
            box = (-0.5, len(parts) - 0.5, *axes.get_ylim())
            colours = {"cmap": COLOURS, "vmin": -limit, "vmax": limit, "alpha": 0.5}
            image = axes.imshow(share[None], aspect="auto", extent=box, **colours)
            axes.set_title(title, fontsize=9, loc="left")
        rows[-1].set_xlabel("Step")
        return with_colour_bar(image, _SHARE)

    def draw(self, axes: Any, x: Any) -> None:
        axes.plot(x, linewidth=0.7)


class TextView(View):
    columns, row_height, parts_are_words = 2, 1.1, True

    def spread(
        self, attributor: Attributor, batch: np.ndarray, classes: list[int], by_channel: bool
    ) -> tuple[Any, np.ndarray]:
        if by_channel:
            raise InputError("A text has no channels. Leave out `by_channel`.")
        text, layers = tf.constant(batch), list(sublayers(attributor.model))
        taken = text[:, None] if input_shape(attributor.model) == (1,) else text
        credit = attributor.credit(taken, classes)
        pieces = next((x for x in layers if isinstance(x, PieceTokenizer)), None)
        if pieces and credit.shares:
            return by_word(pieces, batch[0], credit.shares[0])
        tokens, steps = tokens_of(attributor.model, text)
        is_placed = credit.shares and not any(isinstance(x, keras.layers.RNN) for x in layers)
        if not is_placed and any(isinstance(x, keras.layers.Embedding) for x in layers):
            return tokens, attributor.token_shares(taken, len(tokens), credit)
        if not credit.shares:
            raise InputError("Highlights need a text model with an Embedding or PrimaryCapsule1D.")
        shares = np.sum([_stretched(each, steps) for each in credit.shares], axis=0)
        return tokens, shares[:, : len(tokens)]

    def highlights_figure(
        self, parts: Any, shares: np.ndarray, titles: list[str], limit: float
    ) -> Figure:
        tokens = parts[:_MOST_TOKENS_DRAWN]
        figure = new_figure(3.4 + 0.3 * len(tokens), 1.6 + 0.3 * len(titles))
        axes = figure.subplots()
        if tokens:
            colours = {"cmap": COLOURS, "vmin": -limit, "vmax": limit}
            image = axes.imshow(shares[:, : len(tokens)], aspect="auto", **colours)
            with_colour_bar(image, _SHARE)
        axes.set_xticks(range(len(tokens)), [plain(token, 14) for token in tokens], rotation=90)
        axes.set_yticks(range(len(titles)), titles)
        return figure

    def draw(self, axes: Any, x: Any) -> None:
        axes.text(0, 1, textwrap.fill(plain(x, 140), 50), va="top", fontsize=9)
        axes.axis("off")

    def captions(self, inputs: np.ndarray) -> list[str]:
        return list(inputs)


def _mean_input(model: keras.Model) -> Any:
    """That of training, if the model starts by standardising. Otherwise the user has done so."""
    first = next(first_layers(model), None)
    return np.asarray(first.mean)[0] if isinstance(first, keras.layers.Normalization) else 0


def _grey(x: np.ndarray) -> np.ndarray:
    """The mean of the standardised channels, as one channel of pixels."""
    values = x.reshape(-1, x.shape[-1]).astype("float64")
    mean = np.mean((values - values.mean(0)) / np.maximum(values.std(0), 1e-300), axis=1)
    return np.reshape(255 * (mean - mean.min()) / (np.ptp(mean) or 1), (*x.shape[:-1], 1))


def _slices(point: Any) -> dict[str, tuple[Any, ...]]:
    """The index of a volume's three planes through `point`, by name, or that of a whole grid."""
    if len(point) == 2:
        return {"": ()}
    planes = enumerate(zip(("Depth", "Row", "Column"), point, strict=True))
    return {f"{name} {at}": (*[slice(None)] * axis, at) for axis, (name, at) in planes}


def _overlays(pictures: dict[str, Any], titles: list[str], limit: float) -> Figure:
    """A row for each named picture and its shares: the picture, then each class's over it."""
    count, (height, width) = len(titles) + 1, next(iter(pictures.values()))[0].shape[:2]
    if len(pictures) == 1 and width > 3 * height:  # Side by side, they would be slivers.
        figure = new_figure(6.6, count * (0.3 + 5.5 * max(0.1, height / width)))
        rows, aspect = [figure.subplots(count)], "auto"
    else:
        figure = new_figure(1 + 1.45 * count, 0.3 + 1.45 * len(pictures))
        rows, aspect = figure.subplots(len(pictures), count, squeeze=False), "equal"
    for (first, *others), (name, (picture, shares)) in zip(rows, pictures.items(), strict=True):
        draw_image(first, picture, "Input")
        first.set(ylabel=name, aspect=aspect)
        for axes, share, title in zip(others, shares, titles, strict=True):
            draw_image(axes, 150 + picture.mean(axis=2, keepdims=True) * 0.4, title)
            opacity = (0.85 * np.sqrt(np.abs(share) / limit)).clip(0, 1)
            image = axes.imshow(
                share, COLOURS, aspect=aspect, vmin=-limit, vmax=limit, alpha=opacity
            )
    return with_colour_bar(image, _SHARE)


def _by_sign(totals: np.ndarray) -> list[str]:
    return [RED if total > 0 else BLUE for total in totals]


def _stretched(shares: np.ndarray, steps: int) -> np.ndarray:
    """Divides each position's share among the steps that it stands for."""
    position_of = np.arange(steps) * shares.shape[1] // steps
    return shares[:, position_of] / np.bincount(position_of)[position_of]


def tokens_of(model: keras.Model, text: tf.Tensor) -> tuple[list[str], int]:
    """The tokens that the model reads, and their number with its padding."""
    for layer in sublayers(model):
        if isinstance(layer, Tokenizer):
            tokens = split(text, layer.tokens, layer.compose)[0, : layer.max_length].numpy()
            return [token.decode() for token in tokens], max(1, len(tokens))
        if isinstance(layer, keras.layers.TextVectorization):
            ids, vocabulary = layer(text)[0].numpy(), layer.get_vocabulary()
            return [str(vocabulary[index]) for index in ids if index], max(1, len(ids))
    raise InputError("Highlights need a text model with kc.layers.Tokenizer or TextVectorization.")
