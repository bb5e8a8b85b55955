"""From the shares of a backbone's patches or word pieces to those of pixels or words."""

import math
import re
from itertools import islice
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_capsules.layers import FeatureCapsules
from keras_capsules.models.pretrained.encoders import PieceTokenizer

# A class token, or that and four registers.
_TOKENS_BEFORE_PATCHES = (1, 5)
# What stands between spaces, or one Chinese character.
_WORD = re.compile(r"[\u3400-\u9fff]|[^\s\u3400-\u9fff]+")


def feature_grid(model: keras.Model) -> tuple[int, int] | None:
    """The rows and columns of a backbone's positions or patches, where they are known."""
    layer = next((each for each in model.layers if isinstance(each, FeatureCapsules)), None)
    if layer is None or isinstance(model, keras.Sequential):
        return None
    sides = tuple(keras.tree.flatten(layer.input)[0].shape[1:-1])
    if len(sides) == 1 and sides[0] - math.isqrt(sides[0]) ** 2 in _TOKENS_BEFORE_PATCHES:
        sides = (math.isqrt(sides[0]),) * 2
    return sides if len(sides) == 2 and None not in sides else None


def over_pixels(shares: np.ndarray, grid: tuple[int, int], size: tuple[int, ...]) -> np.ndarray:
    """Spreads each position's share over its pixels, and that of a class token over them all."""
    patches = shares[:, -math.prod(grid) :]
    patches = patches + (shares.sum(axis=1) - patches.sum(axis=1))[:, None] / patches.shape[1]
    down, across = (_overlaps(*pair) for pair in zip(grid, size, strict=True))
    return down.T @ patches.reshape(-1, *grid) @ across


def _overlaps(cells: int, pixels: int) -> np.ndarray:
    """The share of each cell that lies in each pixel, along one side."""
    edges = np.arange(pixels + 1) * cells / pixels - np.arange(cells)[:, None]
    return np.diff(edges.clip(0, 1), axis=1)


def by_word(tokenizer: PieceTokenizer, text: str, shares: np.ndarray) -> tuple[Any, np.ndarray]:
    """Joins the pieces' shares into those of the words, as they were typed."""
    pieces = shares[:, 1:-1]
    words = list(islice(_WORD.finditer(text), tokenizer.max_length))
    if not words:
        return [], pieces[:, :0]
    beginnings = ["", *(text[: word.end()] for word in words)]
    prefix, *ids = tokenizer.token_ids(tf.constant(beginnings)).to_list()
    # The space that ends a prefix may join the first word's piece.
    start = sum(a == b for a, b in zip(prefix, ids[0], strict=False))
    ends = np.array([len(each) for each in ids])
    ends = np.minimum(np.maximum.accumulate(ends), pieces.shape[1])
    count = min(len(words), int(np.sum(ends < pieces.shape[1])) + 1)
    running = np.pad(np.cumsum(pieces, axis=1), [(0, 0), (1, 0)])
    joined = np.diff(running[:, [start, *ends[:count]]], axis=1)
    # The prefix and the start and end tokens speak for the whole text.
    rest = (shares.sum(axis=1) - joined.sum(axis=1))[:, None] / count
    return [word[0] for word in words[:count]], joined + rest
