"""The signal modality."""

import os
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_capsules import models
from keras_capsules._errors import InputError, check_choice
from keras_capsules.data.examples import Data
from keras_capsules.data.readers.memory import check_signals, read_arrays
from keras_capsules.training.modality import (
    Builder,
    FixedSize,
    chunks,
    default_epochs,
    input_shape,
    predict_batches,
)
from keras_capsules.training.settings import Settings

_PREDICT_BATCH = 128


class Signals(FixedSize):
    learning_rate = 4e-3

    def defaults(self, data: Data, given: Settings) -> Settings:
        batch_size = int(np.clip(len(data.train) // 10, 8, 64))
        steps = max(1, len(data.train) // (given.batch_size or batch_size))
        return Settings(
            model="signal_capsnet",
            routing="consistency",
            epochs=default_epochs(steps, usual=20, fewest_steps=600, most_steps=20_000),
            batch_size=batch_size,
            learning_rate=self.learning_rate,
        )

    def builder(self, data: Data, settings: Settings, vectors: Any) -> Builder:
        check_choice("model", settings.model, ["signal_capsnet"])
        signals = data.train.inputs

        def build(**options: Any) -> keras.Model:
            model = models.signal_capsnet(signals.shape[1:], len(data.class_names), **options)
            standardize_on(model, signals)
            return model

        return build

    def read_inputs(self, classifier: keras.Model, inputs: Any) -> Any:
        files = inputs if isinstance(inputs, list | tuple) else [inputs]
        if files and all(isinstance(file, str | os.PathLike) for file in files):
            parts = [self.read_inputs(classifier, _read_signals(file)) for file in files]
            if len({part.shape[1:] for part in parts}) > 1:
                raise InputError("The files hold signals of different shapes. Make them alike.")
            return np.concatenate(parts)
        inputs, shape = np.asarray(inputs), input_shape(classifier)
        is_one_signal = inputs.shape == shape or inputs.ndim == 1
        return check_signals(inputs[None] if is_one_signal else inputs)

    def scores(self, classifier: keras.Model, inputs: Any) -> np.ndarray:
        if inputs.shape[1:] != input_shape(classifier):
            raise InputError(
                f"The model takes signals of (steps, channels) = {input_shape(classifier)}, but "
                f"these are {inputs.shape[1:]}. Cut or resample them to fit."
            )
        return predict_batches(classifier, chunks(inputs, _PREDICT_BATCH))


def _read_signals(file: str | os.PathLike[str]) -> np.ndarray:
    arrays = read_arrays(Path(file).expanduser())
    if len(arrays) != 1 and "x_test" not in arrays:
        raise InputError(f"{file} must hold one array of signals, or one named x_test.")
    return arrays.get("x_test", next(iter(arrays.values())))


def standardize_on(model: keras.Model, signals: np.ndarray) -> None:
    # In float64, which `adapt` is not: a sensor's offset can dwarf its spread.
    mean, variance = (f(signals, axis=(0, 1), dtype="float64") for f in (np.mean, np.var))
    standardize = model.get_layer("standardize")
    standardize.set_weights([mean, np.where(variance > 0, variance, 1), np.array(0)])
    standardize.finalize_state()
