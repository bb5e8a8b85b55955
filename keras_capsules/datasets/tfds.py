"""Classification data sets from TensorFlow Datasets."""

import contextlib
import difflib
import math
import sys
import urllib.error
import urllib.request
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import tensorflow as tf

from keras_capsules._errors import InputError, import_extra
from keras_capsules.datasets.data_set import DataSet

_DEFAULT_SIZE = (96, 96)
_MAX_BYTES = 8 * 2**30


def read_tfds(name: str, folder: Path | None, image_size: tuple[int, int] | None) -> DataSet:
    tfds = import_extra("tensorflow_datasets", "datasets", f"Fetching {name!r} through TFDS")
    builder = _find_builder(tfds, name, folder)
    input_key, label_key = _supervised_keys(tfds, builder.info)
    if not builder.is_prepared():
        _prepare(builder, name)
    splits = builder.info.splits
    if "train" not in splits:
        raise InputError(
            f"tfds:{name} has no `train` split, only {list(splits)}. Read it with TFDS and pass "
            "the arrays to `kc.data.load`."
        )

    is_text = isinstance(builder.info.features[input_key], tfds.features.Text)
    found = {}
    for split in (role for role in ("train", "validation", "test") if role in splits):
        rows = builder.as_dataset(split, read_config=tfds.ReadConfig(try_autocache=False))
        pairs = rows.map(lambda row: (row[input_key], row[label_key]))
        try:
            if is_text:
                batches = pairs.batch(4096).as_numpy_iterator()
                inputs, labels = map(np.concatenate, zip(*batches, strict=True))
            else:
                inputs, labels = _read_images(pairs, splits[split].num_examples, image_size)
        except tf.errors.OpError as error:
            raise InputError(
                f"tfds:{name} is damaged ({error.message.strip().splitlines()[0]}). "
                f"Delete {builder.data_dir}, so that it is prepared again."
            ) from None
        # TFDS labels every row of a split -1 where the publisher withholds its labels.
        if split == "train" or (labels != -1).any():
            found[split] = inputs, labels
    return DataSet("text" if is_text else "image", builder.info.features[label_key].names, found)


def _find_builder(tfds: ModuleType, name: str, folder: Path | None) -> Any:
    try:
        return tfds.builder(name, data_dir=folder and str(folder))
    except tfds.core.DatasetNotFoundError:
        close = difflib.get_close_matches(name, tfds.list_builders(with_community_datasets=False))
        hint = f"Did you mean {close[0]!r}?" if close else "See the TFDS catalogue for the names."
        raise InputError(f"TFDS has no data set {name!r}. {hint}") from None
    except ValueError as error:
        raise InputError(f"TFDS cannot use the name {name!r}: {error}") from None


def _supervised_keys(tfds: ModuleType, info: Any) -> tuple[str, str]:
    """The input and the label: TFDS's own choice, or else the only candidates."""

    def keys_of(feature_type: Any) -> list[str]:
        keys = [key for key, value in info.features.items() if isinstance(value, feature_type)]
        return [key for key in keys if key in (info.supervised_keys or ())] or keys

    inputs = keys_of(tfds.features.Image | tfds.features.Text)
    labels = keys_of(tfds.features.ClassLabel)
    if len(inputs) != 1 or len(labels) != 1:
        raise InputError(
            f"tfds:{info.name} must have one input and one class label, but its features are "
            f"{list(info.features.keys())}. Read it with TFDS and pass arrays to `kc.data.load`."
        )
    return inputs[0], labels[0]


def _prepare(builder: Any, name: str) -> None:
    try:
        # This fails at once without a network, where TFDS would retry in silence for minutes.
        if (url := next(iter(builder.url_infos or ()), "")).startswith("http"):
            request = urllib.request.Request(url, method="HEAD")
            with contextlib.suppress(urllib.error.HTTPError):  # Any answer shows a network.
                urllib.request.urlopen(request, timeout=20).close()
        # TFDS reports on standard output, which is kept for results.
        with contextlib.redirect_stdout(sys.stderr):
            builder.download_and_prepare()
    except Exception as error:  # Each data set's own code runs here and raises what it likes.
        cause = " ".join(str(error).split())[:200]
        raise OSError(
            f"Could not download {name!r} ({type(error).__name__}: {cause}). Check the network, or "
            "copy the data to this machine and give its folder with --data-dir (`data_dir=`)."
        ) from error


def _read_images(
    pairs: tf.data.Dataset, count: int, image_size: tuple[int, int] | None
) -> tuple[np.ndarray, np.ndarray]:
    spec = pairs.element_spec[0]
    height, width, channels = spec.shape
    size = image_size or ((height, width) if height and width else _DEFAULT_SIZE)
    shape = (*size, channels or 3)
    if count * math.prod(shape) > _MAX_BYTES:
        raise InputError(
            f"{count:,} images of {size[0]}×{size[1]} exceed the {_MAX_BYTES >> 30} GiB that a "
            "TFDS split may take in memory. Choose a smaller --image-size (`image_size=`)."
        )
    full_scale = 1 if spec.dtype.is_floating else spec.dtype.max
    images, labels = np.empty((count, *shape), np.uint8), np.empty(count, np.int64)

    def resized(image: tf.Tensor, label: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        if (height, width) != size:
            image = tf.image.resize(image, size, antialias=True)
        pixels = tf.round(tf.cast(image, tf.float32) * (255 / full_scale))
        return tf.broadcast_to(pixels, shape), label

    start = 0
    for x, y in pairs.map(resized).batch(256).as_numpy_iterator():
        images[start : start + len(y)], labels[start : start + len(y)] = x, y
        start += len(y)
    return images[:start], labels[:start]
