"""The image modality."""

import math
import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_capsules import models
from keras_capsules._errors import check_choice
from keras_capsules.data.examples import Data
from keras_capsules.data.image_files import ImageFiles
from keras_capsules.data.pixels import check_pixels, conform
from keras_capsules.training.modality import (
    Builder,
    FixedSize,
    chunks,
    default_epochs,
    input_shape,
    predict_batches,
)
from keras_capsules.training.settings import Settings

_PREDICT_VALUES = 2**18


class Images(FixedSize):
    learning_rate = 4e-3

    def defaults(self, data: Data, given: Settings) -> Settings:
        batch_size = int(np.clip(len(data.train) // 8, 8, 64))
        steps = max(1, len(data.train) // (given.batch_size or batch_size))
        return Settings(
            model="compact_capsnet",
            routing="consistency",
            reconstruction=False,
            augment=[],
            epochs=default_epochs(steps, usual=9, fewest_steps=300, most_steps=20_000),
            batch_size=batch_size,
            learning_rate=self.learning_rate,
        )

    def builder(self, data: Data, settings: Settings, vectors: Any) -> Builder:
        builders: dict[str, Any] = {
            "compact_capsnet": models.compact_capsnet,
            "capsnet": models.capsnet,
        }
        builder = builders[check_choice("model", settings.model, builders)]
        return partial(builder, data.train.inputs.shape[1:], len(data.class_names))

    def read_inputs(self, classifier: keras.Model, inputs: Any) -> Any:
        shape = input_shape(classifier)
        if isinstance(inputs, str | os.PathLike):
            inputs = [inputs]
        if isinstance(inputs, list | tuple) and all(
            isinstance(path, str | os.PathLike) for path in inputs
        ):
            paths = np.array([Path(path).expanduser() for path in inputs], object)
            return ImageFiles(paths, paths, shape)
        if isinstance(inputs, ImageFiles):
            return inputs
        inputs = np.asarray(inputs)
        is_one_image = inputs.ndim == 2 or (
            inputs.ndim == 3 and inputs.shape[2] in (1, 3, shape[2])
        )
        if is_one_image and inputs.shape[1:] != shape[:2]:
            inputs = np.atleast_3d(inputs)[None]
        return check_pixels(inputs)

    def scores(self, classifier: keras.Model, inputs: Any) -> np.ndarray:
        shape = input_shape(classifier)
        size = int(np.clip(_PREDICT_VALUES // math.prod(shape), 8, 128))
        if isinstance(inputs, ImageFiles):
            inputs = replace(inputs, image_shape=shape)
        batches = (conform(np.asarray(x), shape) for x in chunks(inputs, size))
        return predict_batches(classifier, batches)
