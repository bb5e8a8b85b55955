"""The one table of the data sets that are known by name."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from keras_capsules.datasets import images, texts
from keras_capsules.datasets.data_set import DataSet

# Each takes the folder of the publisher's files, or `None` to download them.
DATA_SETS: dict[str, Callable[[Path | None], DataSet]] = {
    "sample": lambda _: images.read_sample(),
    "fashion-mnist": partial(images.read_mnist_like, "fashion_mnist", images.CLOTHES),
    "mnist": partial(images.read_mnist_like, "mnist", images.DIGITS),
    "trec": texts.read_trec,
    "sst2": partial(texts.read_sst, 2),
    "sst5": partial(texts.read_sst, 5),
    "mr": texts.read_mr,
    "subj": texts.read_subj,
}
