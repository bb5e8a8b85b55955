"""The signal modality."""

import os
import warnings
from contextlib import suppress
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_capsules._errors import InputError
from keras_capsules.classification.modalities.base import (
    Encoding,
    Modality,
    chunks,
    default_schedule,
    once_a_layer,
    predict_batches,
    traced,
)
from keras_capsules.classification.modalities.views import SignalView
from keras_capsules.data.examples import Examples
from keras_capsules.data.frames import as_array
from keras_capsules.data.readers.unlabelled import are_paths
from keras_capsules.data.signals import (
    are_ragged,
    check_signals,
    each_signal,
    lengths_of,
    padded,
)
from keras_capsules.data.windows import Windows
from keras_capsules.models.parts import input_shape
from keras_capsules.models.rocket.kernels import RocketCapsules, by_steps
from keras_capsules.training.adapting import adapt_first_layers, first_layers, units_of
from keras_capsules.training.settings import Arguments

_PREDICT_BATCH, _TRIAL_STEPS = 128, 1024
_ANY_LENGTH = (
    "Cut or resample them to fit, or train on windows (`window=`). rocket_capsnet takes any "
    "length, and so does a model of your own on whose scores NaN at the end has no effect."
)


class Signals(Modality):
    kind, default_model, learning_rate = "signal", "rocket_capsnet", 4e-3
    view, is_sequence = SignalView(), True

    def takes(self, shape: tuple[int, ...], dtype: str) -> bool:
        return len(shape) == 2

    def defaults(self, train: Examples, given: Arguments) -> dict[str, Any]:
        batch_size = int(np.clip(len(train) // 10, 8, 64))
        return default_schedule(train, given, batch_size, 20, fewest_steps=600, most_steps=20_000)

    def adapt(self, classifier: keras.Model, inputs: Any) -> None:
        adapt_first_layers(classifier, inputs)

    def check_fit(self, classifier: keras.Model, inputs: Any) -> None:
        takes, holds = input_shape(classifier), inputs.shape[1:]
        if not _takes_padding(classifier):
            _refuse_padding(inputs)
        if takes != (None, *holds[1:]) or not _takes_padding(classifier):
            super().check_fit(classifier, inputs)

    def read_inputs(self, classifier: keras.Model, inputs: Any) -> Any:
        if are_paths(files := [inputs] if isinstance(inputs, str | os.PathLike) else inputs):
            parts = [self.read_inputs(classifier, self.from_table(file)) for file in files]
            if len({part.shape[2] for part in parts}) > 1:
                raise InputError("The files hold signals of different shapes. Make them alike.")
            return padded([signal for part in parts for signal in part])
        steps, channels = input_shape(classifier)
        if not are_ragged(inputs):
            inputs = as_array(inputs)
            is_one = inputs.ndim == 2 and inputs.shape[1] == channels
            is_one |= (
                inputs.ndim == 2 and self.schema.channels_first and len(inputs) == channels > 1
            )
            inputs = inputs[None] if is_one or inputs.ndim == 1 else inputs
        # Whatever the source's order, `Examples.inputs` has the channels last.
        is_turned = self.schema.channels_first and all(len(x) == channels for x in inputs)
        _, deviation = units_of(classifier) or (0, 0)
        signals = check_signals(inputs, is_turned, deviation)
        if steps is None and signals.shape[2] == channels and not self.schema.window:
            self._warn_of_lengths(signals)
        return signals

    def _warn_of_lengths(self, signals: np.ndarray) -> None:
        """Of those further outside the training signals' range of lengths than that is wide."""
        if not self.schema.steps:
            return
        (low, high), lengths = self.schema.steps, lengths_of(signals)
        if len(odd := lengths[(lengths < 2 * low - high) | (lengths > 2 * high - low)]):
            trained = " to ".join(f"{steps:,}" for steps in sorted({low, high}))
            warnings.warn(
                f"A signal has {odd[0]:,} steps, but those of training had {trained}, so its "
                "scores may mislead. Check that it is whole, and sampled as they were.",
                stacklevel=4,
            )

    def fitted(self, classifier: keras.Model, inputs: Any) -> np.ndarray:
        return np.asarray(inputs)

    def windows_of(self, signals: Any) -> Windows | None:
        window, stride = self.schema.window, self.schema.stride
        if not (window and len(signals) and isinstance(signals, np.ndarray)):
            return None
        return Windows.of(each_signal(signals), window, stride, "The signal at index {}".format)

    def scores(self, classifier: keras.Model, inputs: Any) -> Any:
        if windows := self.windows_of(inputs):
            return keras.tree.map_structure(windows.means, self.scores(classifier, windows))
        takes = input_shape(classifier)
        if any(
            size not in (None, held) for size, held in zip(takes, inputs.shape[1:], strict=True)
        ):
            remedy = _ANY_LENGTH if takes[1] == inputs.shape[2] else "Check the order of the axes."
            raise InputError(
                f"The model takes signals of (steps, channels) = {takes}, but these are "
                f"{inputs.shape[1:]}. {remedy}"
            )
        if not _takes_padding(classifier) or not len(inputs):
            _refuse_padding(inputs)
            return predict_batches(classifier, map(np.asarray, chunks(inputs, _PREDICT_BATCH)))
        return by_steps(traced(classifier), inputs)

    def input_spec(self, classifier: keras.Model) -> tf.TensorSpec:
        steps, channels = input_shape(classifier)
        return tf.TensorSpec((None, self.schema.window or steps, channels), name=self.kind)

    def encodings(self, classifier: keras.Model) -> dict[str, Encoding]:
        if self.schema.window or not _takes_padding(classifier):
            return {}
        specs = [self.input_spec(classifier), tf.TensorSpec((None,), tf.int32, name="length")]
        return {"padded": Encoding(specs, _cut, _with_lengths)}


def _cut(signals: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
    """A length that a signal cannot have leaves it all NaN, and so without a label."""
    steps = tf.shape(signals)[1]
    is_kept = (tf.range(steps) < lengths[:, None]) & (lengths[:, None] <= steps)
    return tf.where(is_kept[..., None], signals, np.nan)


def _with_lengths(signals: tf.Tensor) -> list[tf.Tensor]:
    return [tf.pad(signals, [[0, 0], [0, 3], [0, 0]]), tf.fill([len(signals)], signals.shape[1])]


@once_a_layer
def _takes_padding(classifier: keras.Model) -> bool:
    """Whether it takes any length, and NaN at the end of a signal changes no score."""
    steps, channels = input_shape(classifier)
    first = list(first_layers(classifier))
    if steps or (first and all(isinstance(layer, RocketCapsules) for layer in first)):
        return not steps
    signal = np.random.default_rng(0).normal(size=(_TRIAL_STEPS, channels or 1)).astype("float32")
    with suppress(tf.errors.InvalidArgumentError, ValueError):  # It may need other lengths.
        alone, beside = (classifier(padded(x)) for x in ([signal], [signal, signal.repeat(2, 0)]))
        pairs = zip(*map(keras.tree.flatten, (alone, beside)), strict=True)
        return all(np.allclose(x[0], y[0], atol=1e-5) for x, y in pairs)
    return False


def _refuse_padding(signals: Any) -> None:
    if (lengths_of(signals) < signals.shape[1]).any():
        raise InputError(f"The signals differ in length, but the model takes one. {_ANY_LENGTH}")
