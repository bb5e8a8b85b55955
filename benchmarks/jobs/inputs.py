"""Made-up examples of each kind, the files that hold them, and the plainest way to read those."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv
from PIL import Image

CLASSES = 8
_WORDS = 5000


def texts(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """About 12 words each, and up to 80. A fifth of the words tell the class."""
    spelling = np.random.default_rng(0)
    letters = (spelling.choice([*"etaoinshrdlu"], spelling.integers(2, 9)) for _ in range(_WORDS))
    words = np.array(["".join(each) for each in letters], object)
    lengths = rng.lognormal(2.3, 0.6, len(labels)).astype(int).clip(1, 80)
    ranks = (_WORDS ** rng.random(lengths.sum())).astype(int) - 1  # By Zipf's law.
    ranks += (rng.random(len(ranks)) < 0.2) * 100 * (1 + labels.repeat(lengths))
    rows = np.split(words[ranks % _WORDS], lengths.cumsum()[:-1])
    return np.array([" ".join(row) for row in rows], object)


def waves(labels: np.ndarray, rng: np.random.Generator, steps: int) -> np.ndarray:
    """With a frequency for each class. Longer ones are fainter, so that none is too easy."""
    angles = np.arange(steps) * (0.3 + 0.3 * labels[:, None]) + rng.uniform(0, 7, (len(labels), 1))
    noisy = 5 / np.sqrt(steps) * np.sin(angles) + rng.normal(size=angles.shape)
    return noisy.astype("float32")[..., None]


def signals(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Of 50 to 150 steps."""
    is_over = np.arange(150) >= rng.integers(50, 151, (len(labels), 1))
    return np.where(is_over[..., None], np.nan, waves(labels, rng, 150))


def images(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    stripes = waves(labels, rng, 32)[..., None] + rng.normal(size=(len(labels), 32, 32, 3))
    return (128 + 30 * stripes).clip(0, 255).astype("uint8")


def arrays(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    noise = rng.standard_normal((len(labels), 16, 16, 8), "float32")
    return waves(labels, rng, 16)[..., None] + noise


def _write_texts(file: Path, inputs: np.ndarray, labels: np.ndarray) -> None:
    pyarrow.csv.write_csv(pa.table({"text": inputs, "label": labels}), file)


def _write_pictures(folder: Path, inputs: np.ndarray, labels: np.ndarray) -> None:
    for row, (pixels, label) in enumerate(zip(inputs, labels, strict=True)):
        (place := folder / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(place / f"{row}.png")


def _read_pictures(folder: Path) -> list[np.ndarray]:
    return [np.asarray(Image.open(file)) for file in folder.glob("*/*.png")]


def _write_arrays(file: Path, inputs: np.ndarray, labels: np.ndarray) -> None:
    np.savez(file, x=inputs, y=labels)


def _read_arrays(file: Path) -> dict[str, np.ndarray]:
    with np.load(file) as opened:
        return dict(opened)


class Kind(NamedTuple):
    make: Callable[[np.ndarray, np.random.Generator], np.ndarray]
    suffix: str
    write: Callable[[Path, np.ndarray, np.ndarray], None]
    read: Callable[[Path], Any]
    # How many examples its largest file holds.
    many: int = 10_000


KINDS = {
    "text": Kind(texts, ".csv", _write_texts, pyarrow.csv.read_csv, 200_000),
    "image": Kind(images, "", _write_pictures, _read_pictures),
    "signal": Kind(signals, ".npz", _write_arrays, _read_arrays),
    "array": Kind(arrays, ".npz", _write_arrays, _read_arrays),
}


def examples(make: Callable[..., np.ndarray], count: int, seed: int) -> tuple[Any, np.ndarray]:
    labels = np.arange(count) % CLASSES
    return make(labels, np.random.default_rng([seed, count])), labels
