"""Choosing between two equal computations by the batch size, which a graph may not know."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import keras
from keras import ops

from keras_capsules._types import Tensor

_USUAL_TRAINING_BATCH = 64
_LARGEST_USUAL_BATCH = 128
_SMALL_PATH_ONLY = ContextVar("small_path_only", default=False)


@contextmanager
def single_path() -> Iterator[None]:
    """Graphs traced in the block have no branch, for converters that copy the weights into each."""
    token = _SMALL_PATH_ONLY.set(True)
    try:
        yield
    finally:
        _SMALL_PATH_ONLY.reset(token)


def on_tensorflow_s_cpu() -> bool:
    """The shortcuts that suit its kernels have been measured nowhere else."""
    return keras.config.backend() == "tensorflow" and not keras.distribution.list_devices("gpu")


def by_batch_size(
    x: Tensor, limit: float, small: Callable[[], Any], large: Callable[[], Any], training: bool
) -> Any:
    """`small()` if `x` has at most `limit` rows, else `large()`."""
    if _SMALL_PATH_ONLY.get():
        return small()
    batch = x.shape[0]
    if not isinstance(batch, int):
        # A branch doubles the graph, and slows its gradient. It pays where one graph must serve
        # both single requests and batches.
        if not training and 1 <= limit < _LARGEST_USUAL_BATCH:
            return ops.cond(ops.shape(x)[0] <= int(limit), small, large)
        batch = _USUAL_TRAINING_BATCH
    return small() if batch <= limit else large()
