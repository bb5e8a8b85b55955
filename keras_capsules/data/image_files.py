"""Images that stay on disk until a batch needs them."""

import hashlib
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from keras_capsules._errors import InputError
from keras_capsules.data.pixels import conform, read_image

IMAGE_SUFFIXES = (
    ".png",
    ".jpg",
    ".jpeg",
    ".jfif",
    ".bmp",
    ".webp",
    ".tif",
    ".tiff",
    ".gif",
    ".pgm",
    ".ppm",
)
_LONGEST_KEPT_SIDE, _SHRUNK_SIDE = 256, 128
_MOST_FAULTS_NAMED = 5
# Each thread may hold a full-size photograph.
_THREADS = min(4, os.cpu_count() or 1)


@dataclass(frozen=True, eq=False)
class ImageFiles:
    """Stands in for an array of shape `(n, height, width, channels)`. `np.asarray` reads it."""

    paths: np.ndarray
    digests: np.ndarray
    image_shape: tuple[int, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self), *self.image_shape)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, rows: Any) -> Any:
        if isinstance(rows, int | np.integer):
            return conform(read_image(Path(self.paths[rows])), self.image_shape).numpy()
        return replace(self, paths=self.paths[rows], digests=self.digests[rows])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        images = np.empty(self.shape, dtype or "float32")
        with ThreadPoolExecutor(_THREADS) as pool:
            for row, image in enumerate(pool.map(self.__getitem__, range(len(self)))):
                images[row] = image
        return images


def check_image_files(paths: Sequence[Path]) -> ImageFiles:
    """Decodes every file, and chooses a shape: the median's, shrunk if it is large."""
    with ThreadPoolExecutor(_THREADS) as pool:
        found = list(pool.map(_inspect, paths))
    if faults := [result for result in found if isinstance(result, str)]:
        more = len(faults) - _MOST_FAULTS_NAMED
        rest = [f"{more:,} more files cannot be read either."] if more > 0 else []
        raise InputError("\n".join(faults[:_MOST_FAULTS_NAMED] + rest))
    shapes, digests = zip(*found, strict=True)
    size = np.median(np.array(shapes)[:, :2], axis=0)
    if size.max() > _LONGEST_KEPT_SIDE:
        size *= _SHRUNK_SIDE / size.max()
    shape = (*(max(1, round(side)) for side in size), max(shape[2] for shape in shapes))
    return ImageFiles(np.array(list(map(str, paths)), object), np.array(digests, object), shape)


def _inspect(path: Path) -> Any:
    """(shape, digest of the pixels), or what is wrong."""
    try:
        pixels = read_image(path)
    except (InputError, FileNotFoundError) as error:
        return str(error)
    return pixels.shape, hashlib.sha256(np.ascontiguousarray(pixels).data).digest()
