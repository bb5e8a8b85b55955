"""One picture, in a file or in memory, to pixels in 0..255, as a viewer shows it."""

import io
import os
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from PIL import ExifTags, Image, UnidentifiedImageError

from keras_capsules._errors import InputError
from keras_capsules.data.images.depth import FULL_DEPTH, FULL_WHITE, scaled, white_level

MAX_PIXELS = 120_000_000
# The EXIF orientations that swap rows with columns, and then reverse the rows, and the columns.
TRANSPOSED, UPSIDE_DOWN, MIRRORED = (5, 6, 7, 8), (3, 4, 7, 8), (2, 3, 6, 7)
_FAULTS = (OSError, ValueError, SyntaxError, struct.error, Image.DecompressionBombError)


class Picture(NamedTuple):
    """`pixels` is `(height, width, 1 or 3)`. A file of over 8 bits has `peak`, its top value."""

    pixels: np.ndarray
    peak: int | None = None


@dataclass(frozen=True, eq=False)
class HeldPicture:
    """A picture in memory: the bytes of a file, or what Pillow has opened. It prints as `name`."""

    name: str
    content: bytes | Image.Image

    def __str__(self) -> str:
        return self.name


PictureSource = Path | HeldPicture


def as_picture(given: Any, row: int) -> PictureSource:
    """From a path, or an image of Pillow's."""
    if isinstance(given, HeldPicture):
        return given
    if isinstance(given, str | os.PathLike):
        return Path(given).expanduser()
    if not isinstance(given, Image.Image):
        raise InputError(
            f"Image {row + 1} is a {type(given).__name__}, but others are paths or opened "
            "pictures. Give them all in one of those forms, or all as arrays."
        )
    # Until Pillow has decoded a file, nothing can have changed it, and the file has every bit.
    name = getattr(given, "filename", None)
    if name and getattr(given, "tile", None) and not given.tell():
        return Path(os.fsdecode(name))
    return HeldPicture(f"Image {row + 1}", given.copy())


def _open(path: PictureSource) -> Any:
    if isinstance(path, Path):
        return Image.open(path)
    held = path.content
    return Image.open(io.BytesIO(held)) if isinstance(held, bytes) else held.copy()


def read_picture(
    path: PictureSource, bits: int | None = FULL_DEPTH, top_bytes: bool = False
) -> Picture:
    """`bits` is the scale of 16-bit pixels. With `top_bytes`, colour of all 16 is cut to 8."""
    if isinstance(path, Path) and not path.is_file():
        raise FileNotFoundError(f"There is no image file at {path}. Check the path.")
    try:
        with _open(path) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(f"it has more than the limit of {MAX_PIXELS:,} pixels")
            if image.format == "TIFF" and getattr(image, "n_frames", 1) > 1:
                raise ValueError("it is a stack of pages; save the one that you mean")
            is_deep = _is_deep(image)
            image.load()  # Pillow turns a TIFF file here, and drops its tag.
            orientation = _orientation(image)
            pixels, peak = (
                _read_deep(image, path, bits, top_bytes) if is_deep else (_read_bytes(image), None)
            )
    except InputError:
        raise
    except (*_FAULTS, tf.errors.InvalidArgumentError) as error:
        cause = "its format is unknown" if isinstance(error, UnidentifiedImageError) else error
        raise InputError(
            f"{path} cannot be read as an image ({cause}). Replace or remove it."
        ) from None
    if orientation in TRANSPOSED:
        pixels = pixels.swapaxes(0, 1)
    axes = [axis for axis, turns in enumerate((UPSIDE_DOWN, MIRRORED)) if orientation in turns]
    return Picture(np.flip(pixels, tuple(axes)), peak)


def _orientation(image: Image.Image) -> object:
    try:
        return image.getexif().get(ExifTags.Base.Orientation)
    except _FAULTS:  # The picture is whole, and a viewer would show it unturned.
        return None


def _is_deep(image: Any) -> bool:
    """Pillow's mode does not tell for colour, which it cuts to 8 bits. Its decoder's mode does."""
    if image.mode in ("I", "F") or image.mode.startswith("I;16"):
        return True
    if image.format == "TIFF":
        return np.max(image.getexif().get(ExifTags.Base.BitsPerSample, 1)) > 8
    arguments = image.tile[0].args if getattr(image, "tile", None) else None
    if image.format == "PPM":
        return isinstance(arguments, tuple) and arguments[-1] > 255
    return image.format == "PNG" and ";16" in str(arguments)


def _read_bytes(image: Image.Image) -> np.ndarray:
    grey = image.mode in ("1", "L", "LA")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.atleast_3d(np.asarray(image.convert("L" if grey else "RGB")))


def _read_deep(image: Any, path: PictureSource, bits: int | None, top_bytes: bool) -> Picture:
    # Pillow's `convert` would clip these grey modes to white.
    if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):
        values = np.asarray(image, "uint16")[..., None]
        return Picture(scaled(values, bits, str(path)), int(values.max()))
    if image.mode in ("I", "F"):
        raise InputError(
            f"{path} has 32-bit or signed pixels, whose scale is unknown. Save it as unsigned "
            "16-bit."
        )
    if image.format != "PNG":
        pixels = _read_bytes(image)
        if white_level(peak := int(pixels.max()) << 8, bits) != FULL_WHITE:
            raise InputError(
                f"{path} holds colour that uses only some of its 16 bits, and only the top 8 can "
                f"be read from a {image.format} file. Save it as a 16-bit PNG file."
            )
        return Picture(pixels, peak)
    content = path.read_bytes() if isinstance(path, Path) else path.content
    values = tf.io.decode_png(content, dtype=tf.uint16).numpy()
    colour, alpha = np.split(values, [1 if values.shape[2] < 3 else 3], axis=2)
    peak = int(colour.max())
    if top_bytes and white_level(peak, bits) == FULL_WHITE:
        return Picture(_read_bytes(image), peak)
    pixels = scaled(colour, bits, str(path))
    if alpha.size:
        opacity = scaled(alpha, FULL_DEPTH) / 255
        pixels = np.round(pixels * opacity + 255 * (1 - opacity))
    return Picture(pixels, peak)
