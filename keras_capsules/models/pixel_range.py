"""The range of pixels that a decoder draws in, as its lowest and its highest value."""

import math
from collections.abc import Sequence

import keras
import numpy as np
from keras import ops

from keras_capsules._errors import InputError, check_number
from keras_capsules._sublayers import flat_layers
from keras_capsules._types import Tensor

# Bytes this small are black to the eye, and standardised pixels are no larger.
_LARGEST_SCALED_PIXEL = 8
# Those that take bytes to 0..1 and to -1..1.
_SCALES_OF_BYTES = (1 / 255, 2 / 255)


def stated_range(classifier: keras.Model, given: Sequence[float] | None) -> list[float] | None:
    """The one that is given, or else that of bytes if the classifier starts by scaling those."""
    if given is None:
        return [0.0, 255.0] if _scales_bytes(classifier) else None
    ends = [check_number("pixel_range", end, -math.inf) for end in np.ravel(given).tolist()]
    if len(ends) != 2 or ends[0] >= ends[1]:
        raise InputError(
            "`pixel_range` must be the lowest and the highest value of a pixel, such as (0, 255). "
            f"Received: pixel_range={given!r}"
        )
    return ends


def _scales_bytes(classifier: keras.Model) -> bool:
    for layer in flat_layers(classifier):
        if isinstance(layer, keras.layers.Rescaling):
            return any(np.allclose(layer.scale, scale) for scale in _SCALES_OF_BYTES)
        if layer.weights:
            break
    return False


def ranges_of(images: Tensor) -> Tensor:
    """For each image, 0..255 or 0..1, widened to hold it. The result is `(batch, 2)`."""
    low, high = ops.min(images, axis=(1, 2, 3)), ops.max(images, axis=(1, 2, 3))
    white = ops.where(high > _LARGEST_SCALED_PIXEL, 255.0, 1.0)
    return ops.stack([ops.minimum(low, 0.0), ops.maximum(high, white)], axis=1)


def range_of_batch(images: Tensor) -> Tensor:
    """The one that holds every image, also those of other replicas."""
    ranges = ranges_of(images)
    if keras.config.backend() == "tensorflow":
        import tensorflow as tf  # Here, since the models import without TensorFlow.

        if (context := tf.distribute.get_replica_context()) and context.num_replicas_in_sync > 1:
            ranges = context.all_gather(ranges, axis=0)
    return ops.stack([ops.min(ranges[:, 0]), ops.max(ranges[:, 1])])
