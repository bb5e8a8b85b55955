"""The image modality."""

import math
import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from PIL import Image

from keras_capsules.classification.modalities.base import (
    Builder,
    Encoding,
    Modality,
    chunks,
    default_schedule,
    predict_batches,
)
from keras_capsules.classification.modalities.image_decoding import decode_files
from keras_capsules.classification.modalities.views import ImageView
from keras_capsules.classification.settings import ClassifierSettings
from keras_capsules.data.examples import Examples, at_scale
from keras_capsules.data.images.depth import is_deep, scaled
from keras_capsules.data.images.files import ImageFiles, images_in
from keras_capsules.data.images.pictures import HeldPicture, as_picture
from keras_capsules.data.images.pixels import check_pixels, conformed
from keras_capsules.data.loaded import Data
from keras_capsules.data.readers.formats import FORMATS
from keras_capsules.models.parts import input_shape
from keras_capsules.training.settings import Arguments

_Picture = str | os.PathLike | Image.Image | HeldPicture
_PREDICT_VALUES = 2**18
# A linear model gains nothing from more pixels, and its time and memory grow with them.
_MOST_SIDE_FOR_VALUES = 64
_FEW_PHOTOGRAPHS, _LEAST_SIDE_OF_A_PHOTOGRAPH = 10_000, 64


class Images(Modality):
    kind, default_model, learning_rate = "image", "compact_capsnet", 4e-3
    view, is_sequence = ImageView(), False

    def takes(self, shape: tuple[int, ...], dtype: str) -> bool:
        return len(shape) == 3

    def defaults(self, train: Examples, given: Arguments) -> dict[str, Any]:
        batch_size = int(np.clip(len(train) // 8, 8, 64))
        found = default_schedule(train, given, batch_size, 9, fewest_steps=300, most_steps=20_000)
        # The papers' networks keep their heads, and a configured routing says whether it shares.
        is_open = given.get("model", self.default_model) == self.default_model
        is_open &= not isinstance(given.get("routing"), dict)
        return found | {"share_weights": is_open and _are_photographs(train)}

    def builder(self, data: Data, settings: ClassifierSettings, arguments: Arguments) -> Builder:
        build = super().builder(data, settings, arguments)
        return partial(build, share_weights=settings.share_weights)

    def backbone_arguments(self, data: Data, settings: ClassifierSettings) -> dict[str, Any]:
        """Files are read at the backbone's own size, unless the user chose one."""
        are_files = images_in(data.train.inputs).paths is not None
        is_open = are_files and "image_size" not in data.arguments
        return {"input_shape": None if is_open else data.train.inputs.shape[1:]}

    def wants_backbone(
        self, train: Examples, settings: ClassifierSettings, baseline_wins: bool
    ) -> bool:
        return _are_photographs(train) and len(train) < _FEW_PHOTOGRAPHS

    def sized_for(self, classifier: keras.Model, examples: Examples) -> Examples:
        return replace(examples, inputs=images_in(examples.inputs).read_at(input_shape(classifier)))

    def read_inputs(self, classifier: keras.Model, inputs: Any) -> Any:
        shape, bits = input_shape(classifier), self.schema.pixel_bits
        if isinstance(inputs, ImageFiles):
            return inputs  # Loading has brought them to 0..255, as it does an array.
        if isinstance(inputs, str | os.PathLike) and Path(inputs).suffix.lower() in FORMATS:
            inputs = self.from_table(inputs)
        if isinstance(inputs, _Picture):
            inputs = [inputs]
        if getattr(inputs, "ndim", 0) == 1 and np.asarray(inputs).dtype.kind in "UO":
            inputs = list(inputs)  # A data frame's column.
        if isinstance(inputs, list | tuple) and (
            not inputs or any(isinstance(x, _Picture) for x in inputs)
        ):
            paths = np.array([as_picture(x, row) for row, x in enumerate(inputs)], object)
            return ImageFiles(paths, paths, shape, bits)
        if isinstance(inputs, list | tuple) and not _can_be_stacked(inputs):
            named = {f"The pixels of image {row + 1}": x for row, x in enumerate(inputs)}
            each = (scaled(check_pixels([x], name), bits, name) for name, x in named.items())
            return np.concatenate([conformed(x, shape) for x in each])
        inputs = np.asarray(inputs)
        is_one_image = inputs.ndim == 2 or (
            inputs.ndim == 3 and inputs.shape[2] in (1, 3, shape[2])
        )
        if is_one_image and inputs.shape[1:] != shape[:2]:
            inputs = np.atleast_3d(inputs)[None]
        return scaled(check_pixels(inputs), bits)

    def read_alike(self, examples: Examples) -> Examples:
        bits = self.schema.pixel_bits
        return examples if bits is None else at_scale(examples, bits)

    def fitted(self, classifier: keras.Model, inputs: Any) -> np.ndarray:
        shape = input_shape(classifier)
        return conformed(np.asarray(images_in(inputs).read_at(shape)), shape)

    def values(self, inputs: Any) -> np.ndarray:
        *sides, channels = inputs.shape[1:]
        shape = (*(min(side, _MOST_SIDE_FOR_VALUES) for side in sides), channels)
        parts = (conformed(np.asarray(x), shape) for x in chunks(inputs, 256))
        return super().values(np.concatenate(list(parts)))

    def scores(self, classifier: keras.Model, inputs: Any) -> Any:
        size = int(np.clip(_PREDICT_VALUES // math.prod(input_shape(classifier)), 8, 128))
        batches = (self.fitted(classifier, x) for x in chunks(inputs, size))
        return predict_batches(classifier, batches)

    def _draw(self, classifier: keras.Model, rng: Any, shape: tuple[int, ...]) -> np.ndarray:
        return rng.integers(0, 256, shape)

    def encodings(self, classifier: keras.Model) -> dict[str, Encoding]:
        shape = input_shape(classifier)
        if None in shape or shape[2] not in (1, 3):
            return {}
        files = tf.TensorSpec((None,), tf.string, name="image_bytes")
        decode = partial(decode_files, shape=shape, bits=self.schema.pixel_bits)
        return {"encoded_image": Encoding([files], decode, _as_png)}


def _are_photographs(examples: Examples) -> bool:
    *size, channels = examples.inputs.shape[1:]
    return channels == 3 and min(size) >= _LEAST_SIDE_OF_A_PHOTOGRAPH


def _can_be_stacked(images: Sequence[Any]) -> bool:
    """In one array, 8-bit and 16-bit pictures could no longer be told apart."""
    return len({(x.shape, is_deep(x)) for x in map(np.asarray, images)}) == 1


def _as_png(images: tf.Tensor) -> list[tf.Tensor]:
    return [tf.io.encode_png(tf.cast(images, tf.uint8))]
