"""Telling a folder of segmentation masks from a class."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np

from keras_capsules._errors import InputError
from keras_capsules.data.examples import abridged
from keras_capsules.data.images.pictures import read_picture
from keras_capsules.data.options import OR_CLASSES, OTHER_TASK

_MASK_WORD = r"(masks?|labels?|annotations?|seg(mentations?)?|gt|ground[ _-]?truth)"
_MOST_COLOURS_OF_A_MASK = 16


def refuse_masks(folder: Path, images: Iterable[tuple[Path, str]]) -> None:
    """Two folders with the same file names, of which just one is named or looks like masks."""
    files: dict[str, dict[str, Path]] = {}
    for file, name in images:
        stem = re.sub(rf"[ _.-]{_MASK_WORD}$", "", file.stem, flags=re.I)
        files.setdefault(name, {})[stem] = file

    def are_masks(name: str) -> bool:
        def colours(file: Path) -> int:
            pixels = read_picture(file).pixels
            step = max(pixels.shape) // 256 + 1
            return len(np.unique(pixels[::step, ::step].reshape(-1, pixels.shape[2]), axis=0))

        some = list(files[name].values())[:5]
        return max(map(colours, some)) <= _MOST_COLOURS_OF_A_MASK

    largest = max(files.values(), key=len)
    paired = [
        name for name, own in files.items() if 10 * len(own.keys() & largest) > 9 * len(largest)
    ]
    if not 2 <= len(paired) <= 3 or len(paired) < len(files) - 1 or len(largest) < 3:
        return
    are_images = any(re.fullmatch(r"im(ages?|gs?)", name, re.I) for name in paired)
    masks = [name for name in paired if are_images and re.fullmatch(_MASK_WORD, name, re.I)]
    with suppress(InputError):  # Reading every file reports them all.
        masks = masks or list(filter(are_masks, paired))
    if 0 < len(masks) < len(paired):
        raise InputError(
            f"{abridged(paired)} in {folder} have the same file names, and {masks[0]!r} looks like "
            f"the masks of the others, as for segmentation. {OTHER_TASK} {OR_CLASSES}"
        )
