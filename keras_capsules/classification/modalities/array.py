"""The array modality: grids and volumes of measurements, in any units."""

import math
import os
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from PIL import Image

from keras_capsules._errors import InputError
from keras_capsules.classification.modalities.base import (
    Builder,
    Modality,
    chunks,
    default_schedule,
    predict_batches,
)
from keras_capsules.classification.modalities.views import ArrayView
from keras_capsules.classification.settings import ClassifierSettings
from keras_capsules.data.examples import Examples
from keras_capsules.data.frames import as_array
from keras_capsules.data.grids import check_arrays
from keras_capsules.data.images.files import IMAGE_SUFFIXES
from keras_capsules.data.loaded import Data
from keras_capsules.data.signals import are_ragged
from keras_capsules.models.arrays import is_patch
from keras_capsules.models.parts import input_shape
from keras_capsules.training.adapting import adapt_first_layers, units_of
from keras_capsules.training.settings import Arguments

_PREDICT_VALUES = 2**21
# A linear model's time and memory grow with the values, so it reads means of neighbours.
_MOST_VALUES_FOR_A_BASELINE = 2**14


class Arrays(Modality):
    kind, default_model, learning_rate = "array", "array_capsnet", 4e-3
    view, is_sequence = ArrayView(), False

    def takes(self, shape: tuple[int, ...], dtype: str) -> bool:
        return len(shape) in (3, 4)

    def defaults(self, train: Examples, given: Arguments) -> dict[str, Any]:
        batch_size = int(np.clip(len(train) // 8, 8, 32))
        found = default_schedule(train, given, batch_size, 9, fewest_steps=600, most_steps=20_000)
        return found | {"share_weights": is_patch(train.inputs.shape[1:])}

    def builder(self, data: Data, settings: ClassifierSettings, arguments: Arguments) -> Builder:
        build = super().builder(data, settings, arguments)
        return partial(build, share_weights=settings.share_weights)

    def adapt(self, classifier: keras.Model, inputs: Any) -> None:
        adapt_first_layers(classifier, inputs)

    def read_inputs(self, classifier: keras.Model, inputs: Any) -> Any:
        shape, parts = input_shape(classifier), inputs
        if not isinstance(inputs, list | tuple):
            parts = [inputs]
        if any(isinstance(x, str | os.PathLike | Image.Image) for x in parts):
            found = (self.read_inputs(classifier, self._in_file(x)) for x in parts)
            return np.concatenate(list(found))
        if are_ragged(inputs):
            raise InputError(f"The arrays differ in shape. Bring each to the model's, {shape}.")
        inputs = as_array(inputs)
        # One array may lack the axis of the examples, and one channel needs no axis.
        shapes = (shape, shape[:-1]) if shape[-1] == 1 else (shape,)
        if inputs.shape in shapes or inputs.shape[1:] in shapes:
            inputs = inputs.reshape(-1, *shape)
        _, deviation = units_of(classifier) or (0, 0)
        return self.fitted(classifier, check_arrays(inputs, deviation))

    def _in_file(self, file: Any) -> Any:
        if not isinstance(file, str | os.PathLike) or Path(file).suffix.lower() in IMAGE_SUFFIXES:
            raise InputError(
                f"{file} is no file of arrays. The run was trained on arrays of measurements, and "
                "a picture's pixels need not be in their units. Pass arrays, or an .npy file."
            )
        return self.from_table(file)

    def fitted(self, classifier: keras.Model, inputs: Any) -> np.ndarray:
        takes, holds = input_shape(classifier), inputs.shape[1:]
        if not tf.TensorShape(takes).is_compatible_with(holds):
            raise InputError(
                f"The model takes arrays of shape {takes}, but these are {holds}. Crop or "
                "resample them, and put the channels last."
            )
        return np.asarray(inputs, "float32")

    def values(self, inputs: Any) -> np.ndarray:
        while math.prod(inputs.shape[1:]) > _MOST_VALUES_FOR_A_BASELINE:
            axis = 1 + int(np.argmax(inputs.shape[1:-1]))
            if (side := inputs.shape[axis]) == 1:
                break
            inputs = np.add.reduceat(inputs, range(0, side, 2), axis, "float32")
        return super().values(inputs)

    def scores(self, classifier: keras.Model, inputs: Any) -> Any:
        size = int(np.clip(_PREDICT_VALUES // math.prod(inputs.shape[1:]), 1, 128))
        batches = (self.fitted(classifier, x) for x in chunks(inputs, size))
        return predict_batches(classifier, batches)
