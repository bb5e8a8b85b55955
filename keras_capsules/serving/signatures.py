"""What an export takes and returns."""

from collections.abc import Callable
from dataclasses import dataclass

import keras
import tensorflow as tf

from keras_capsules.layers import CapsuleLength
from keras_capsules.modalities import modality_of
from keras_capsules.modalities.base import Encoding
from keras_capsules.models.parts import encoder, input_shape
from keras_capsules.serving.servable import Servable

Outputs = dict[str, tf.Tensor]


@dataclass(frozen=True)
class Signature:
    function: Callable[[tf.Tensor], Outputs]
    spec: tf.TensorSpec
    # Turns the model's own inputs into a request.
    encode: Callable[[tf.Tensor], tf.Tensor] = tf.identity


def input_spec(model: keras.Model) -> tf.TensorSpec:
    return modality_of(model).input_spec(model)


def trial_inputs(model: keras.Model, count: int) -> tf.Tensor:
    return modality_of(model).trial_inputs(model, count)


def call(model: keras.Model, inputs: tf.Tensor) -> tf.Tensor:
    inputs = inputs[:, None] if input_shape(model) == (1,) else inputs
    return tf.cast(model(inputs, training=False), tf.float32)


def signatures_of(servable: Servable) -> dict[str, Signature]:
    model, decision = servable.model, servable.decision
    spec = input_spec(model)
    has_capsules = isinstance(model.layers[-1], CapsuleLength)

    @tf.function(input_signature=[spec], autograph=False)  # One trace serves every signature.
    def run(inputs: tf.Tensor) -> Outputs:
        if not has_capsules:
            return decision.answer(call(model, inputs))
        capsules = call(encoder(model), inputs)
        scores = tf.cast(model.layers[-1](capsules), tf.float32)
        return {**decision.answer(scores), "capsules": capsules}

    def classify(inputs: tf.Tensor) -> Outputs:
        return {name: value for name, value in run(inputs).items() if name != "capsules"}

    def taking(encoding: Encoding) -> Signature:
        return Signature(lambda x: classify(encoding.decode(x)), encoding.spec, encoding.encode)

    found = {"serving_default": Signature(classify, spec)}
    if has_capsules:
        found["capsules"] = Signature(lambda inputs: run(inputs), spec)
    return found | {name: taking(e) for name, e in servable.modality.encodings(model).items()}
