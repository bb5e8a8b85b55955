"""Images that stay on disk until a batch needs them."""

import hashlib
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
from PIL import Image

from keras_capsules._errors import InputError
from keras_capsules.data.images.depth import FULL_DEPTH
from keras_capsules.data.images.pictures import HeldPicture, PictureSource, as_picture, read_picture
from keras_capsules.data.images.pixels import ImageArray, conformed

IMAGE_SUFFIXES = (
    ".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".webp", ".tif", ".tiff", ".gif", ".pgm", ".ppm",
)  # fmt: skip
_LONGEST_KEPT_SIDE, _SHRUNK_SIDE = 256, 128
_MOST_FAULTS_NAMED = 5
# Each thread may hold a full-size photograph.
_THREADS = min(4, os.cpu_count() or 1)


@dataclass(frozen=True, eq=False)
class ImageFiles:
    """Stands in for an array of shape `(n, height, width, channels)`. `np.asarray` reads it.

    Attributes:
        paths: Each file's path, or a `HeldPicture`.
        bits: The scale of 16-bit pixels.
        extent: The lowest and the highest pixel of the files that were checked with these.
        peak: The highest value in those of them that are deeper than 8 bits, if any are.
    """

    paths: np.ndarray
    digests: np.ndarray
    image_shape: tuple[int, ...]
    bits: int | None = None
    extent: tuple[float, float] = (0, 255)
    peak: int | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self), *self.image_shape)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, rows: Any) -> Any:
        if isinstance(rows, int | np.integer):
            picture = read_picture(as_picture(self.paths[rows], int(rows)), self.bits)
            return conformed(picture.pixels, self.image_shape)
        return replace(self, paths=self.paths[rows], digests=self.digests[rows])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        images = np.empty(self.shape, dtype or "float32")
        with ThreadPoolExecutor(_THREADS) as pool:
            for row, image in enumerate(pool.map(self.__getitem__, range(len(self)))):
                images[row] = image
        return images

    def joined(self, others: Sequence["ImageFiles"]) -> "ImageFiles":
        paths = np.concatenate([files.paths for files in (self, *others)])
        digests = np.concatenate([files.digests for files in (self, *others)])
        return replace(self, paths=paths, digests=digests)

    def scaled(self, bits: int | None) -> "ImageFiles":
        if self.peak is None or bits == self.bits:
            return replace(self, bits=bits)
        return check_image_files([as_picture(x, 0) for x in self.paths], bits)

    def read_at(self, shape: tuple[int, ...]) -> "ImageFiles":
        """Files can be read at any size, and as grey or RGB."""
        return replace(self, image_shape=shape)


def images_in(inputs: Any) -> ImageArray | ImageFiles:
    """`Examples.inputs` of images, with the same methods whether they are an array or files."""
    return inputs if isinstance(inputs, ImageFiles) else ImageArray(inputs)


@cache
def readable_suffixes() -> frozenset[str]:
    """All that Pillow opens. A class's folder is searched for the usual ones alone."""
    return frozenset(s for s, name in Image.registered_extensions().items() if name in Image.OPEN)


def check_image_files(paths: Sequence[PictureSource], bits: int | None = FULL_DEPTH) -> ImageFiles:
    """Decodes every file, and chooses a shape: the median's, shrunk if it is large."""
    found = _inspect(paths, bits)
    if faults := [result for result in found if isinstance(result, str)]:
        more = len(faults) - _MOST_FAULTS_NAMED
        rest = [f"{more:,} more files cannot be read either."] if more > 0 else []
        raise InputError("\n".join(faults[:_MOST_FAULTS_NAMED] + rest))
    shapes, digests, lows, highs, peaks = zip(*found, strict=True)
    size = np.median(np.array(shapes)[:, :2], axis=0)
    if size.max() > _LONGEST_KEPT_SIDE:
        size *= _SHRUNK_SIDE / size.max()
    shape = (*(max(1, round(side)) for side in size), max(shape[2] for shape in shapes))
    return ImageFiles(
        np.array([x if isinstance(x, HeldPicture) else str(x) for x in paths], object),
        np.array(digests, "V32"),
        shape,
        bits,
        (float(min(lows)), float(max(highs))),
        max((peak for peak in peaks if peak is not None), default=None),
    )


def faults_of(paths: Sequence[PictureSource | Exception], bits: int | None) -> list[str | None]:
    """Why each file cannot be read, or `None`. An error may stand in the place of a path."""
    return [x if isinstance(x, str) else None for x in _inspect(paths, bits)]


def _inspect(paths: Sequence[PictureSource | Exception], bits: int | None) -> list[Any]:
    """For each, (shape, digest, lowest pixel, highest pixel, peak), or what is wrong."""

    def inspect(path: PictureSource | Exception) -> Any:
        if isinstance(path, Exception):
            return str(path)
        try:
            pixels, peak = read_picture(path, bits, top_bytes=True)  # As stored digests are.
        except (InputError, FileNotFoundError) as error:
            return str(error)
        pixels = np.ascontiguousarray(pixels)
        return pixels.shape, hashlib.sha256(pixels.data).digest(), pixels.min(), pixels.max(), peak

    with ThreadPoolExecutor(_THREADS) as pool:
        return list(pool.map(inspect, paths))
