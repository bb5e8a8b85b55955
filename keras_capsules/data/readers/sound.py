"""WAV files."""

import struct
import warnings
from pathlib import Path

import numpy as np
from scipy.io import wavfile

from keras_capsules._errors import InputError
from keras_capsules.data.options import ReadOptions
from keras_capsules.data.readers.array_files import Arrays

AS_WAV = "Save it again as a WAV file of plain PCM samples, as `ffmpeg -i IN OUT.wav` does."


def read_wav(file: Path, options: ReadOptions) -> Arrays:
    """Samples are brought to -1..1, so files of any depth agree."""
    try:
        with warnings.catch_warnings(action="ignore"):  # Of the tags that editors add.
            warnings.filterwarnings("error", "Reached EOF|Incomplete chunk")
            rate, samples = wavfile.read(file)
    except (wavfile.WavFileWarning, ValueError, struct.error, NameError, ArithmeticError) as error:
        raise InputError(
            f"{file} is truncated, compressed or no WAV file ({error}). {AS_WAV}"
        ) from None
    if samples.dtype.kind in "iu":
        limits = np.iinfo(samples.dtype)
        half = (limits.max - limits.min + 1) // 2
        samples = (samples.astype("float32") - (limits.min + half)) / half
    return Arrays(file, [("x", samples.nbytes)], lambda _: samples, rate)
