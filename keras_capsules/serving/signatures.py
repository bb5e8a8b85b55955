"""What an export takes and returns."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import tensorflow as tf

from keras_capsules.modalities import modality_of
from keras_capsules.modalities.base import Encoding
from keras_capsules.models.parts import input_shape
from keras_capsules.runs.traits import with_traits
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


def call(model: keras.Model, inputs: tf.Tensor) -> Any:
    inputs = inputs[:, None] if input_shape(model) == (1,) else inputs
    return keras.tree.map_structure(lambda x: tf.cast(x, tf.float32), model(inputs, training=False))


def signatures_of(servable: Servable) -> dict[str, Signature]:
    model, decision = servable.model, servable.decision
    spec = input_spec(model)
    described = with_traits(model)
    has_capsules = "capsules" in described.output

    @tf.function(input_signature=[spec], autograph=False)  # One trace serves every signature.
    def run(inputs: tf.Tensor) -> Outputs:
        traits = call(described, inputs)
        return decision.answer(traits) | {name: traits[name] for name in {"capsules"} & {*traits}}

    def classify(inputs: tf.Tensor) -> Outputs:
        return {name: value for name, value in run(inputs).items() if name != "capsules"}

    def taking(encoding: Encoding) -> Signature:
        return Signature(lambda x: classify(encoding.decode(x)), encoding.spec, encoding.encode)

    found = {"serving_default": Signature(classify, spec)}
    if has_capsules:
        found["capsules"] = Signature(lambda inputs: run(inputs), spec)
    return found | {name: taking(e) for name, e in servable.modality.encodings(model).items()}
