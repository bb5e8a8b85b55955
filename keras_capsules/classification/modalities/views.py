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

from keras_capsules._drawing import Figure, draw_image, new_figure, plain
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
from keras_capsules.models.rocket.builder import rocket_of

_BLUR_SHARE_OF_SIDE = 1 / 28
_MOST_TOKENS_DRAWN = 60
_COLOURS = "RdBu_r"


class View(ABC):
    # How many inputs a figure has in a row, and a row's height in inches.
    columns: int
    row_height = 2.0
    # Whether a web page shows the parts as its own text, which wraps and can be selected.
    parts_are_words = False

    @abstractmethod
    def spread(
        self, attributor: Attributor, batch: np.ndarray, classes: list[int]
    ) -> tuple[Any, np.ndarray]:
        """For a batch of one: the input's parts, and each part's share of each class's score."""

    @abstractmethod
    def highlights_figure(
        self, parts: Any, shares: np.ndarray, titles: list[str], limit: float
    ) -> Figure:
        """Draws what `spread` returned, with colours that saturate at `limit`."""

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
        self, attributor: Attributor, batch: np.ndarray, classes: list[int]
    ) -> tuple[Any, np.ndarray]:
        [image] = batch
        blur = max(image.shape[:2]) * _BLUR_SHARE_OF_SIDE
        credit = attributor.credit(tf.constant(batch), classes)
        if grid := feature_grid(attributor.model):
            pixels = over_pixels(credit.shares[0], grid, image.shape[:2])
        else:
            pixels = attributor.pixel_shares(image, credit)
        return image, np.array([ndimage.gaussian_filter(each, blur) for each in pixels])

    def highlights_figure(
        self, parts: Any, shares: np.ndarray, titles: list[str], limit: float
    ) -> Figure:
        figure = new_figure(1.45 * (len(titles) + 1), 1.7)
        first, *others = figure.subplots(1, len(titles) + 1)
        draw_image(first, parts, "Input")
        for axes, share, title in zip(others, shares, titles, strict=True):
            draw_image(axes, 150 + parts.mean(axis=2, keepdims=True) * 0.4, title)
            opacity = 0.85 * np.sqrt(np.abs(share) / limit)
            axes.imshow(share, cmap=_COLOURS, vmin=-limit, vmax=limit, alpha=opacity.clip(0, 1))
        return figure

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


class SignalView(View):
    columns = 3

    def spread(
        self, attributor: Attributor, batch: np.ndarray, classes: list[int]
    ) -> tuple[Any, np.ndarray]:
        [signal] = batch = unpadded(batch)
        credit = attributor.credit(tf.constant(batch), classes)
        if rocket := rocket_of(attributor.model):
            shares = rocket.step_shares(signal, credit.gradients[0])
            # The votes' biases speak for the whole signal.
            return signal, shares + (credit.scores - shares.sum(axis=1))[:, None] / len(signal)
        return signal, np.sum([_stretched(each, len(signal)) for each in credit.shares], axis=0)

    def highlights_figure(
        self, parts: Any, shares: np.ndarray, titles: list[str], limit: float
    ) -> Figure:
        figure = new_figure(5.8, 0.4 + 1.05 * len(titles))
        rows = figure.subplots(len(titles), sharex=True, squeeze=False)[:, 0]
        for axes, share, title in zip(rows, shares, titles, strict=True):
            axes.plot(parts, color="black", linewidth=0.7)
            box = (-0.5, len(parts) - 0.5, *axes.get_ylim())
            colours = {"cmap": _COLOURS, "vmin": -limit, "vmax": limit, "alpha": 0.5}
            axes.imshow(share[None], aspect="auto", extent=box, **colours)
            axes.set_title(title, fontsize=9, loc="left")
        rows[-1].set_xlabel("Step")
        return figure

    def draw(self, axes: Any, x: Any) -> None:
        axes.plot(x, linewidth=0.7)


class TextView(View):
    columns, row_height, parts_are_words = 2, 1.1, True

    def spread(
        self, attributor: Attributor, batch: np.ndarray, classes: list[int]
    ) -> tuple[Any, np.ndarray]:
        text = tf.constant(batch)
        taken = text[:, None] if input_shape(attributor.model) == (1,) else text
        credit = attributor.credit(taken, classes)
        if pieces := next(
            (x for x in attributor.model.layers if isinstance(x, PieceTokenizer)), None
        ):
            return by_word(pieces, batch[0], credit.shares[0])
        tokens, steps = _tokens(attributor.model, text)
        if attributor.embedding:
            return tokens, attributor.token_shares(taken, len(tokens), credit)
        shares = np.sum([_stretched(each, steps) for each in credit.shares], axis=0)
        return tokens, shares[:, : len(tokens)]

    def highlights_figure(
        self, parts: Any, shares: np.ndarray, titles: list[str], limit: float
    ) -> Figure:
        tokens = parts[:_MOST_TOKENS_DRAWN]
        figure = new_figure(2.5 + 0.3 * len(tokens), 1.2 + 0.3 * len(titles))
        axes = figure.subplots()
        if tokens:
            axes.imshow(
                shares[:, : len(tokens)], cmap=_COLOURS, vmin=-limit, vmax=limit, aspect="auto"
            )
        axes.set_xticks(range(len(tokens)), [plain(token, 14) for token in tokens], rotation=90)
        axes.set_yticks(range(len(titles)), titles)
        return figure

    def draw(self, axes: Any, x: Any) -> None:
        axes.text(0, 1, textwrap.fill(plain(x, 140), 50), va="top", fontsize=9)
        axes.axis("off")

    def captions(self, inputs: np.ndarray) -> list[str]:
        return list(inputs)


def _stretched(shares: np.ndarray, steps: int) -> np.ndarray:
    """Divides each position's share among the steps that it stands for."""
    position_of = np.arange(steps) * shares.shape[1] // steps
    return shares[:, position_of] / np.bincount(position_of)[position_of]


def _tokens(model: keras.Model, text: tf.Tensor) -> tuple[list[str], int]:
    """The tokens that the model reads, and their number with its padding."""
    for layer in sublayers(model):
        if isinstance(layer, Tokenizer):
            tokens = split(text, layer.tokens, layer.compose)[0, : layer.max_length].numpy()
            return [token.decode() for token in tokens], max(1, len(tokens))
        if isinstance(layer, keras.layers.TextVectorization):
            ids, vocabulary = layer(text)[0].numpy(), layer.get_vocabulary()
            return [str(vocabulary[index]) for index in ids if index], max(1, len(ids))
    raise InputError("Highlights need a text model with hcapsnet's tokeniser or TextVectorization.")
