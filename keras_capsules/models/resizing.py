"""The resizing in front of a backbone. The layer is private, but stored in users' files."""

import keras

from keras_capsules._types import Tensor
from keras_capsules.ops.resizing import resize


@keras.saving.register_keras_serializable(package="keras_capsules")
class SmoothResizing(keras.layers.Resizing):
    """Keras's antialiased `Resizing`, in a form that XLA can compile."""

    def call(self, images: Tensor) -> Tensor:
        return keras.ops.cast(resize(images, self.height, self.width), self.compute_dtype)
