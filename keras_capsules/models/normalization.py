"""The batch normalisation of the convolutional trunks."""

import keras
from keras import ops

from keras_capsules._types import Tensor
from keras_capsules.ops.dispatch import on_tensorflow_s_cpu
from keras_capsules.ops.numerics import dtype_of


@keras.saving.register_keras_serializable(package="keras_capsules")
class BatchNormalization(keras.layers.BatchNormalization):
    """Keras's own, which trains on images with TensorFlow's fused op, since that is quicker.

    It has the same name because weight files, and the check of a resumed model, go by that.
    """

    def call(
        self, inputs: Tensor, training: bool | None = None, mask: Tensor | None = None
    ) -> Tensor:
        is_image = len(inputs.shape) == 4 and dtype_of(inputs) == "float32" and mask is None
        is_plain = self.axis == -1 and self.scale and self.center
        is_learning = training and self.trainable and not (self.synchronized or self.renorm)
        if not (is_image and is_plain and is_learning and on_tensorflow_s_cpu()):
            return super().call(inputs, training, mask)
        import tensorflow as tf  # Here, since the models import without TensorFlow.

        outputs, mean, variance = tf.compat.v1.nn.fused_batch_norm(
            inputs, self.gamma, self.beta, epsilon=self.epsilon
        )
        count = ops.cast(ops.prod(tf.shape(inputs)[:-1]), "float32")
        variance *= (count - 1) / count  # The op divides by one less than Keras does.
        for moving, found in ((self.moving_mean, mean), (self.moving_variance, variance)):
            moving.assign(moving * self.momentum + found * (1 - self.momentum))
        return outputs
