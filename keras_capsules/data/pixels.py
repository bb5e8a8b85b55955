"""Arrays to pixels in 0..255, at a model's size."""

from typing import Any

import numpy as np
import tensorflow as tf

from keras_capsules._errors import InputError

FULL_DEPTH = 16


def check_pixels(images: Any, what: str = "The images", bits: int | None = None) -> np.ndarray:
    """Returns `(n, height, width, channels)` pixels in 0..255, as uint8 or float32.

    `bits` is how many bits of uint16 pixels are in use. Without it, that is 16 for an image with a
    value above 255, and 8 for any other.
    """
    images = check_image_shape(images, what)
    if not is_deep(images):
        return _in_byte_range(images, what)
    if bits is None and (are_deep := images.max(axis=(1, 2, 3), keepdims=True) > 255).any():
        return np.where(are_deep, from_deep(images, FULL_DEPTH, what), images)
    bits = bits or 8
    return from_deep(images, bits, what).astype("uint8" if bits == 8 else "float32", copy=False)


def is_deep(images: np.ndarray) -> bool:
    return images.dtype.kind == "u" and images.dtype.itemsize == 2


def from_deep(values: np.ndarray, bits: int | None, what: str) -> np.ndarray:
    """Maps the highest value of `bits` bits to 255."""
    white = 2 ** (bits or FULL_DEPTH) - 1
    if values.max() > white:
        raise InputError(
            f"{what}: the pixels reach {values.max():,}, but the scale is {bits} bits, which ends "
            f"at {white:,}. Rescale them, or train with a higher --pixel-bits (`pixel_bits=`)."
        )
    return values.astype("float32") * 255 / white  # The product is exact, so white is just 255.


def check_image_shape(images: Any, what: str = "The images") -> np.ndarray:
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
    return images


def _in_byte_range(images: np.ndarray, what: str) -> np.ndarray:
    if images.dtype == np.uint8:
        return images
    low, high = images.min(), images.max()
    if not np.isfinite([low, high]).all():
        row = np.argmin(np.isfinite(images).all(axis=(1, 2, 3)))
        raise InputError(f"{what} hold NaN or infinity, first at index {row}. Fill or remove it.")
    if low < 0 or high > 255:
        raise InputError(
            f"{what} range from {low:g} to {high:g}, but pixels must be in 0..255. Rescale them "
            "or, if they come from a deeper camera, pass them as uint16."
        )
    if images.dtype.kind == "f" and 0 < high <= 1:
        raise InputError(
            f"{what} are floats in 0..1, but pixels must be in 0..255. Multiply them by 255 or, "
            "if they really are that dark, pass them as uint8."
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
