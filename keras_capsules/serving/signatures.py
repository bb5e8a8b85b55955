"""What an export takes and returns."""

from collections.abc import Callable
from dataclasses import dataclass

import keras
import numpy as np
import tensorflow as tf

from keras_capsules.layers import CapsuleLength
from keras_capsules.models import encoder
from keras_capsules.serving.decoding import decode_files
from keras_capsules.training.modality import input_shape, kind_of

Outputs = dict[str, tf.Tensor]
# Stands in for a size that the model leaves open.
_TRIAL_SIZE = 32
_TRIAL_TEXTS = ("What is this?", "It isn't a good film, but the story was fine.", "", "Été 2020")


@dataclass(frozen=True)
class Signature:
    function: Callable[[tf.Tensor], Outputs]
    spec: tf.TensorSpec
    # Turns the model's own inputs into a request.
    encode: Callable[[tf.Tensor], tf.Tensor] = tf.identity


def input_spec(model: keras.Model) -> tf.TensorSpec:
    if (kind := kind_of(model)) == "text":
        return tf.TensorSpec((None,), tf.string, name=kind)
    return tf.TensorSpec((None, *input_shape(model)), tf.float32, name=kind)


def trial_inputs(spec: tf.TensorSpec, count: int) -> tf.Tensor:
    """Made-up inputs, with which to warm a server up and to check an export."""
    if spec.dtype == tf.string:
        return tf.constant([_TRIAL_TEXTS[row % len(_TRIAL_TEXTS)] for row in range(count)])
    shape = (count, *(size or _TRIAL_SIZE for size in spec.shape[1:]))
    rng = np.random.default_rng(0)
    values = rng.integers(0, 256, shape) if spec.name == "image" else rng.normal(size=shape)
    return tf.constant(values, tf.float32)


def call(model: keras.Model, inputs: tf.Tensor) -> tf.Tensor:
    inputs = inputs[:, None] if input_shape(model) == (1,) else inputs
    return tf.cast(model(inputs, training=False), tf.float32)


def signatures_of(
    model: keras.Model, class_names: list[str], thresholds: list[float] | None
) -> dict[str, Signature]:
    spec = input_spec(model)
    has_capsules = isinstance(model.layers[-1], CapsuleLength)

    @tf.function(input_signature=[spec], autograph=False)  # One trace serves every signature.
    def run(inputs: tf.Tensor) -> Outputs:
        if not has_capsules:
            return _decided(call(model, inputs), class_names, thresholds)
        capsules = call(encoder(model), inputs)
        scores = tf.cast(model.layers[-1](capsules), tf.float32)
        return {**_decided(scores, class_names, thresholds), "capsules": capsules}

    def classify(inputs: tf.Tensor) -> Outputs:
        return {name: value for name, value in run(inputs).items() if name != "capsules"}

    def classify_files(files: tf.Tensor) -> Outputs:
        return classify(decode_files(files, input_shape(model)))

    found = {"serving_default": Signature(classify, spec)}
    if has_capsules:
        found["capsules"] = Signature(lambda inputs: run(inputs), spec)
    if spec.name == "image" and spec.shape[1:].is_fully_defined() and spec.shape[3] in (1, 3):
        files = tf.TensorSpec((None,), tf.string, name="image_bytes")
        found["encoded_image"] = Signature(classify_files, files, _as_png)
    return found


def _decided(scores: tf.Tensor, class_names: list[str], thresholds: list[float] | None) -> Outputs:
    names = tf.constant(class_names)
    outputs = {"scores": scores, "label": tf.gather(names, tf.argmax(scores, axis=1))}
    if thresholds is not None:
        # A row for each input, as REST needs, with "" for an absent class.
        outputs["labels"] = tf.where(scores > tf.constant(thresholds), names, "")
    return outputs


def _as_png(images: tf.Tensor) -> tf.Tensor:
    return tf.io.encode_png(tf.cast(images, tf.uint8))
