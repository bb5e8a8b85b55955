"""One scale for all the images of a source that are deeper than 8 bits."""

import warnings
from dataclasses import replace
from typing import Any

from keras_capsules._console import say
from keras_capsules._errors import InputError, check_integer
from keras_capsules.data.examples import Examples, Splits
from keras_capsules.data.image_files import ImageFiles, check_image_files
from keras_capsules.data.options import ReadOptions
from keras_capsules.data.pictures import as_picture
from keras_capsules.data.pixels import FULL_DEPTH, check_pixels, is_deep

_USUAL_DEPTHS = (8, 10, 12, 14, FULL_DEPTH)


def with_one_scale(splits: Splits, options: ReadOptions) -> Splits:
    """Brings deep pixels to 0..255, and notes the scale in each split's schema."""
    peaks = [peak for split in splits if split and (peak := _peak(split.inputs)) is not None]
    bits = _choose_bits(max(peaks, default=None), options)
    return splits.map(lambda split: _scaled(split, bits))


def _peak(inputs: Any) -> int | None:
    if isinstance(inputs, ImageFiles):
        return inputs.peak
    return int(inputs.max()) if is_deep(inputs) else None


def _choose_bits(peak: int | None, options: ReadOptions) -> int | None:
    if options.pixel_bits is not None:
        if check_integer("pixel_bits", options.pixel_bits, 8) > FULL_DEPTH:
            raise InputError(f"`pixel_bits` must be from 8 to 16. Received: {options.pixel_bits}")
        return int(options.pixel_bits)
    stored = options.trained.pixel_bits
    if stored or peak is None:
        return stored
    bits = next(bits for bits in _USUAL_DEPTHS if peak < 2**bits)
    if options.schema is None:
        say(
            f"The 16-bit pixels reach {peak:,}, so they are read as {bits}-bit, in which "
            f"{2**bits - 1:,} is white. If the camera has more bits, "
            "pass --pixel-bits (`pixel_bits=`)."
        )
        return bits
    if bits < FULL_DEPTH:
        warnings.warn(
            f"These 16-bit pixels reach only {peak:,}, and the training data set no scale for "
            "them, so they may be read too dark. That is right if the training images were as "
            "dark. Otherwise, train a model with --pixel-bits (`pixel_bits=`).",
            stacklevel=2,
        )
    return None


def _scaled(examples: Examples, bits: int | None) -> Examples:
    inputs = examples.inputs
    if isinstance(inputs, ImageFiles):
        # They were checked at full depth, so only another scale changes their digests.
        if inputs.peak is not None and bits not in (None, FULL_DEPTH):
            inputs = check_image_files([as_picture(x, 0) for x in inputs.paths], bits)
        inputs = replace(inputs, bits=bits)
    elif is_deep(inputs):
        inputs, examples = check_pixels(inputs, bits=bits), replace(examples, scaled_from=bits)
    return replace(examples, inputs=inputs, schema=replace(examples.schema, pixel_bits=bits))
