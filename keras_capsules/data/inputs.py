"""What the package asks of `Examples.inputs`, and how an array in memory answers."""

import hashlib
from collections.abc import Iterable, Sequence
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
    def digests(self) -> Iterable[bytes]:
        """One for each input, equal where the inputs are. Stored runs know their data by them."""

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
    def digests(self) -> Iterable[bytes]:
        return (hashlib.sha256(self._content(x)).digest() for x in self.values)

    @property
    def extent(self) -> tuple[float, float]:
        return np.nanmin(self.values), np.nanmax(self.values)

    def joined(self, others: Sequence[np.ndarray]) -> np.ndarray:
        return np.concatenate([self.values, *others])

    def _content(self, x: Any) -> bytes:
        return x.tobytes()


class TextInputs(ArrayInputs):
    def _content(self, x: str) -> bytes:
        return x.encode()


class SignalInputs(ArrayInputs):
    """The NaN that pads a shorter signal is no part of it."""

    def joined(self, others: Sequence[np.ndarray]) -> np.ndarray:
        return padded([signal for signals in (self.values, *others) for signal in signals])

    def _content(self, x: np.ndarray) -> bytes:
        return (unpadded(x[None]) if np.isnan(x[-1, 0]) else x).tobytes()
