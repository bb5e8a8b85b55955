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
    if len(shape) != 3:
        raise InputError(
            "Only models of strings or of images, (height, width, channels), can be exported this "
            f"way, but this one takes {shape}. Use Keras's own `model.export`."
        )
    return tf.TensorSpec((None, *shape), tf.float32, name="image")


def classify(model: keras.Model, class_names: list[str]) -> Callable[[tf.Tensor], dict]:
    def serving_default(inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        if input_shape(model) == (1,):
            inputs = inputs[:, None]
        scores = tf.cast(model(inputs, training=False), tf.float32)
        label = tf.gather(tf.constant(class_names), tf.argmax(scores, axis=1))
        return {"scores": scores, "label": label}

    return serving_default
