"""What the package asks of `Examples.inputs`, and how an array in memory answers."""

import hashlib
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from keras_capsules.data.signals import padded, unpadded


class Inputs(Protocol):
    """Inputs that are no NumPy array fill this themselves. `inputs_of` wraps those that are.

    The former must also pass for an array: have a `shape` and a length, select rows by indexing,
    and be read by `np.asarray`. Training then reads them a batch at a time.
    """

    @property
    def paths(self) -> np.ndarray | None:
        """Where each input lies, if they are read as they are needed."""

    @property
    def digests(self) -> np.ndarray:
        """`(n,)` of NumPy's `void`, equal for copies. Stored runs know their data by them."""

    @property
    def extent(self) -> tuple[float, float]:
        """The lowest value and the highest."""

    def joined(self, others: Sequence[Any]) -> Any:
        """These inputs and then other `Examples.inputs` like them."""


class ArrayInputs:
    paths = None

    def __init__(self, values: np.ndarray) -> None:
        self.values = values

    @property
    def digests(self) -> np.ndarray:
        return np.fromiter((hashlib.sha256(_content(x)).digest() for x in self.values), "V32")

    @property
    def extent(self) -> tuple[float, float]:
        return np.nanmin(self.values), np.nanmax(self.values)

    def joined(self, others: Sequence[np.ndarray]) -> np.ndarray:
        parts = [self.values, *others]
        are_signals = self.values.ndim == 3
        return padded([x for part in parts for x in part]) if are_signals else np.concatenate(parts)


def _content(x: Any) -> bytes:
    """The NaN that pads a shorter signal is no part of it."""
    if isinstance(x, str):
        return x.encode()
    return (unpadded(x[None]) if x.ndim == 2 and np.isnan(x[-1, 0]) else x).tobytes()
