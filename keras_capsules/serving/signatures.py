"""What an export takes and returns."""

from collections.abc import Callable

import keras
import tensorflow as tf

from keras_capsules._errors import InputError
from keras_capsules.training.modalities import input_shape


def input_spec(model: keras.Model) -> tf.TensorSpec:
    shape = input_shape(model)
    if len(shape) != 3:
        raise InputError(
            "Only models of images, (height, width, channels), can be exported this way, but this "
            f"one takes {shape}. Use Keras's own `model.export`."
        )
    return tf.TensorSpec((None, *shape), tf.float32, name="image")


def classify(model: keras.Model, class_names: list[str]) -> Callable[[tf.Tensor], dict]:
    def serving_default(inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        scores = tf.cast(model(inputs, training=False), tf.float32)
        label = tf.gather(tf.constant(class_names), tf.argmax(scores, axis=1))
        return {"scores": scores, "label": label}

    return serving_default
