"""The scale of 16-bit pixels: how it is chosen, and how it brings them to 0..255."""

from collections.abc import Callable
from typing import Any

import numpy as np

from keras_capsules._console import say
from keras_capsules._errors import InputError, check_integer
from keras_capsules.data.options import ReadOptions

FULL_DEPTH = 16
FULL_WHITE = 2**FULL_DEPTH - 1
# The scale of a run from before scales were stored, which may have been trained on any pixels.
UNRECORDED = 0
_USUAL_DEPTHS = (8, 10, 12, 14, FULL_DEPTH)


def is_deep(pixels: np.ndarray) -> bool:
    return pixels.dtype.kind == "u" and pixels.dtype.itemsize == 2


def choose_bits(peaks: list[int | None], options: ReadOptions) -> int | None:
    """The scale of a source, from each split's brightest 16-bit pixel. Training data settles it."""
    peak = max((peak for peak in peaks if peak is not None), default=None)
    if options.pixel_bits is not None:
        if check_integer("pixel_bits", options.pixel_bits, 8) > FULL_DEPTH:
            raise InputError(f"`pixel_bits` must be from 8 to 16. Received: {options.pixel_bits}")
        return int(options.pixel_bits)
    if options.schema or peak is None:
        return options.trained.pixel_bits
    bits = next(bits for bits in _USUAL_DEPTHS if peak < 2**bits)
    say(
        f"The 16-bit pixels reach {peak:,}, so they are read as {bits}-bit, in which "
        f"{2**bits - 1:,} is white. If the camera has more bits, pass --pixel-bits (`pixel_bits=`)."
    )
    return bits


def white_level(peak: Any, bits: int | None, where: Callable[..., Any] = np.where) -> Any:
    """The value that is white in a 16-bit picture. One whose `peak` is above it must be refused.

    With no scale, only a picture that plainly has 8 bits or 16 passes. An export uses `tf.where`.
    """
    if bits:
        return 2.0**bits - 1
    least_of_16_bits = 2**8 if bits == UNRECORDED else 2**14
    return where(peak < least_of_16_bits, 255.0, float(FULL_WHITE))


def off_the_scale(bits: int | None) -> str:
    """Why a picture is refused."""
    if bits:
        cause = f"the scale is {bits} bits, which ends at {2**bits - 1:,}. Rescale them"
    else:
        cause = "training set no scale for pixels of 9 to 14 bits. Convert them to 8 bits"
    return f"{cause}, or train with their bits as --pixel-bits (`pixel_bits=`)."


def scaled(pixels: np.ndarray, bits: int | None, what: str = "The images") -> np.ndarray:
    """Brings one 16-bit picture, or a batch, to 0..255. Other pixels stay as they are."""
    if not is_deep(pixels):
        return pixels
    peaks = pixels.max(axis=(-3, -2, -1), keepdims=True)
    white = np.asarray(white_level(peaks, bits), "float32")
    if len(over := peaks[peaks > white]):
        raise InputError(f"{what}: the pixels reach {over.max():,}, but {off_the_scale(bits)}")
    return pixels.astype("float32") * 255 / white  # The product is exact, so white is just 255.


def unscaled(pixels: np.ndarray, bits: int) -> np.ndarray:
    return np.rint(pixels * np.float32((2**bits - 1) / 255)).astype("uint16")
