"""What an export takes and returns."""

from collections.abc import Callable

import keras
import tensorflow as tf

from keras_capsules._errors import InputError
from keras_capsules.training.modality import input_shape


def input_spec(model: keras.Model) -> tf.TensorSpec:
    shape = input_shape(model)
    if model.inputs[0].dtype == "string" and shape in ((), (1,)):
        return tf.TensorSpec((None,), tf.string, name="text")
    if len(shape) not in (2, 3):
        raise InputError(
            "Only models of strings, signals or images can be exported this way, but this one "
            f"takes {shape}. Use Keras's own `model.export`."
        )
    return tf.TensorSpec((None, *shape), tf.float32, name="image" if len(shape) == 3 else "signal")


def classify(
    model: keras.Model, class_names: list[str], thresholds: list[float] | None
) -> Callable[[tf.Tensor], dict]:
    def serving_default(inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        if input_shape(model) == (1,):
            inputs = inputs[:, None]
        scores = tf.cast(model(inputs, training=False), tf.float32)
        label = tf.gather(tf.constant(class_names), tf.argmax(scores, axis=1))
        if thresholds is None:
            return {"scores": scores, "label": label}
        # A row for each input, as REST needs, with "" for an absent class.
        labels = tf.where(scores > tf.constant(thresholds), tf.constant(class_names), "")
        return {"scores": scores, "label": label, "labels": labels}

    return serving_default
