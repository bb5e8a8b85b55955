"""Images in an array, and bringing them to a model's size."""

from typing import Any

import numpy as np
import tensorflow as tf

from keras_capsules._errors import InputError
from keras_capsules.data.images import depth
from keras_capsules.data.inputs import ArrayInputs

_OR_ARRAYS = 'To train on the values as they are, pass --kind array (`kind="array"`).'


class ImageArray(ArrayInputs):
    """Answers for an array what `ImageFiles` does for files."""

    @property
    def peak(self) -> int | None:
        return int(self.values.max()) if depth.is_deep(self.values) else None

    def scaled(self, bits: int | None) -> np.ndarray:
        pixels, peak = depth.scaled(self.values, bits), self.peak
        are_bytes = peak is not None and depth.white_level(peak, bits) == 255
        return pixels.astype("uint8") if are_bytes else pixels

    def read_at(self, shape: tuple[int, ...]) -> np.ndarray:
        return self.values  # It has been read.


def check_pixels(images: Any, what: str = "The images") -> np.ndarray:
    """Returns `(n, height, width, channels)` in 0..255, or as uint16, which is yet to be scaled."""
    images = np.asarray(images)
    if images.ndim == 3:
        images = images[..., None]
    if images.ndim != 4 or images.dtype.kind not in "uif" or 0 in images.shape:
        raise InputError(
            f"{what} must be numbers of shape (n, height, width, channels), or (n, height, width) "
            f"if grey. Received: shape={images.shape}, dtype={images.dtype}"
        )
    if images.shape[1] in (1, 3) and images.shape[3] > 16:
        raise InputError(
            f"{what} have shape {images.shape}, which looks channels-first. "
            "Move the channels last: `x.transpose(0, 2, 3, 1)`."
        )
    if images.dtype == np.uint8 or depth.is_deep(images):
        return images
    low, high = images.min(), images.max()
    if not np.isfinite([low, high]).all():
        row = np.argmin(np.isfinite(images).all(axis=(1, 2, 3)))
        raise InputError(f"{what} hold NaN or infinity, first at index {row}. Fill or remove it.")
    if low < 0 or high > 255:
        raise InputError(
            f"{what} range from {low:g} to {high:g}, but pixels must be in 0..255. Rescale them "
            f"or, if they come from a deeper camera, pass them as uint16. {_OR_ARRAYS}"
        )
    if images.dtype.kind == "f" and 0 < high <= 1:
        raise InputError(
            f"{what} are floats in 0..1, but pixels must be in 0..255. Multiply them by 255 or, "
            f"if they really are that dark, pass them as uint8. {_OR_ARRAYS}"
        )
    return images.astype("float32" if images.dtype.kind == "f" else "uint8")


def conform(images: Any, shape: tuple[int, ...]) -> tf.Tensor:
    """Brings one image or a batch to `(height, width, channels)`, as float32."""
    images = tf.cast(images, tf.float32)
    channels = (images.shape[-1], shape[2])
    if channels == (1, 3):
        images = tf.image.grayscale_to_rgb(images)
    elif channels == (3, 1):
        images = tf.image.rgb_to_grayscale(images)
    elif channels[0] != channels[1]:
        raise InputError(
            f"The images have {channels[0]} channels, but {channels[1]} are needed. "
            "Only grey (1) and RGB (3) are converted into each other."
        )
    if tuple(images.shape[-3:-1]) == tuple(shape[:2]):
        return images
    return tf.image.resize(images, shape[:2], antialias=True)


def conformed(images: Any, shape: tuple[int, ...]) -> np.ndarray:
    """`conform` on the host, since a whole data set may not fit on a GPU."""
    with tf.device("CPU:0"):
        return conform(images, shape).numpy()
