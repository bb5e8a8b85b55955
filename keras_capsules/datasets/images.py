"""The bundled sample, and MNIST and Fashion-MNIST from their IDX files or through TFDS."""

import gzip
import struct
import zlib
from importlib import resources
from pathlib import Path

import numpy as np

from keras_capsules._errors import InputError
from keras_capsules.datasets.data_set import DataSet
from keras_capsules.datasets.tfds import read_tfds

CLOTHES = [
    "T-shirt/top", "Trouser", "Pullover", "Dress", "Coat",
    "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot",
]  # fmt: skip
DIGITS = list("0123456789")
_UNSIGNED_BYTES = 0x08


def read_sample() -> DataSet:
    file = resources.files("keras_capsules.datasets") / "sample" / "fashion_mnist.npz"
    with file.open("rb") as stream, np.load(stream) as arrays:
        splits = {role: (arrays[f"x_{role}"], arrays[f"y_{role}"]) for role in ("train", "test")}
    return DataSet("image", CLOTHES, splits)


def read_mnist_like(tfds_name: str, class_names: list[str], folder: Path | None) -> DataSet:
    if folder is None:
        return read_tfds(tfds_name, None, None)._replace(class_names=class_names)
    splits = {"train": _read_split(folder, "train"), "test": _read_split(folder, "t10k")}
    return DataSet("image", class_names, splits)


def _read_split(folder: Path, prefix: str) -> tuple[np.ndarray, np.ndarray]:
    files = _find(folder, prefix, "images", 3), _find(folder, prefix, "labels", 1)
    images, labels = _read_idx(files[0], rank=3), _read_idx(files[1], rank=1)
    if len(images) != len(labels):
        raise InputError(
            f"{files[0]} has {len(images):,} images, but {files[1].name} has {len(labels):,} "
            "labels. Download them again."
        )
    return images, labels


def _find(folder: Path, prefix: str, content: str, rank: int) -> Path:
    # Some unpackers write `train-images.idx3-ubyte`.
    names = [f"{prefix}-{content}{mark}idx{rank}-ubyte{gz}" for mark in "-." for gz in ("", ".gz")]
    for name in names:
        if (folder / name).is_file():
            return folder / name
    raise FileNotFoundError(
        f"{folder} has no {names[0]} or {names[1]}. Point the data folder at the data set's four "
        "IDX files, or leave it out to download them."
    )


def _read_idx(path: Path, rank: int) -> np.ndarray:
    content = path.read_bytes()
    try:
        # By content, since browsers unpack a download and keep its name.
        if content.startswith(b"\x1f\x8b"):
            content = gzip.decompress(content)
        magic, *shape = struct.unpack_from(f">{rank + 1}I", content)
        if magic != _UNSIGNED_BYTES << 8 | rank:
            raise ValueError(f"it does not start like an IDX file of rank {rank}")
        return np.frombuffer(content, np.uint8, offset=4 * (rank + 1)).reshape(shape)
    except (OSError, EOFError, ValueError, zlib.error, struct.error) as error:
        raise InputError(f"{path} is truncated or damaged ({error}). Download it again.") from None
