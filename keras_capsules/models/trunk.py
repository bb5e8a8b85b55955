"""The wide convolutions of `deep_capsnet`. The layer is private, but stored in users' files."""

import keras

from keras_capsules._types import Tensor
from keras_capsules.ops.convolution import convolved


@keras.saving.register_keras_serializable(package="keras_capsules")
class TransformConv2D(keras.layers.Conv2D):
    """A `Conv2D` with no bias or activation, which convolves as `PrimaryCapsule2D` does."""

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        return convolved(inputs, self.kernel, self.strides, self.padding, "auto", bool(training))
