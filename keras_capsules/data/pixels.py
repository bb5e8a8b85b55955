"""Image files and arrays to pixels in 0..255, at a model's size."""

from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image, ImageOps

from keras_capsules._errors import InputError

MAX_PIXELS = 120_000_000
UINT16_PER_UINT8 = 257


def check_pixels(images: Any, what: str = "The images") -> np.ndarray:
    """Returns `(n, height, width, channels)` pixels in 0..255, as uint8 or float32."""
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
    return _to_byte_range(images, what)


def _to_byte_range(images: np.ndarray, what: str) -> np.ndarray:
    if images.dtype == np.uint8:
        return images
    low, high = images.min(), images.max()
    if not np.isfinite([low, high]).all():
        row = np.argmin(np.isfinite(images).all(axis=(1, 2, 3)))
        raise InputError(f"{what} hold NaN or infinity, first at index {row}. Fill or remove it.")
    if images.dtype == np.uint16 and high > 255:
        return images.astype("float32") / UINT16_PER_UINT8
    if low < 0 or high > 255:
        raise InputError(
            f"{what} range from {low:g} to {high:g}, but pixels must be in 0..255. Rescale them."
        )
    if images.dtype.kind == "f" and 0 < high <= 1:
        raise InputError(
            f"{what} are floats in 0..1, but pixels must be in 0..255. Multiply them by 255 or, "
            "if they really are that dark, pass them as uint8."
        )
    return images.astype("float32" if images.dtype.kind == "f" else "uint8")


def read_image(path: Path) -> np.ndarray:
    """Returns a file's picture as a viewer shows it: `(height, width, 1 or 3)` in 0..255."""
    if not path.is_file():
        raise FileNotFoundError(f"There is no image file at {path}. Check the path.")
    try:
        with Image.open(path) as opened:
            if opened.width * opened.height > MAX_PIXELS:
                raise ValueError(f"it has more than the limit of {MAX_PIXELS:,} pixels")
            if opened.format == "TIFF" and getattr(opened, "n_frames", 1) > 1:
                raise ValueError("it is a stack of pages; save the one that you mean")
            image = ImageOps.exif_transpose(opened)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(
            f"{path} cannot be read as an image ({error}). Replace or remove it."
        ) from None
    # Pillow's `convert` would clip these deep modes to white.
    if image.mode.startswith("I;16"):
        return np.asarray(image, "float32")[..., None] / UINT16_PER_UINT8
    if image.mode in ("I", "F"):
        raise InputError(f"{path} has 32-bit pixels, whose scale is unknown. Save it as 16-bit.")
    grey = image.mode in ("1", "L", "LA")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.atleast_3d(np.asarray(image.convert("L" if grey else "RGB")))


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
