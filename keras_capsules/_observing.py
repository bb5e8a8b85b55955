"""Watching the capsule layers of any model as it runs eagerly, however they are nested."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

import keras

from keras_capsules._types import Tensor


class LayerOutput(NamedTuple):
    layer: keras.Layer
    capsules: Tensor
    mask: Tensor | None = None
    """Of the capsules."""
    coupling: Tensor | None = None
    """(rows, outputs, inputs), with zeros at padding."""


_OBSERVER: ContextVar[Callable[[LayerOutput], None] | None] = ContextVar("observer", default=None)


@contextmanager
def observing(observer: Callable[[LayerOutput], None]) -> Iterator[None]:
    token = _OBSERVER.set(observer)
    try:
        yield
    finally:
        _OBSERVER.reset(token)


def report(output: Callable[[], LayerOutput]) -> None:
    """Calls `output` only if someone is watching."""
    if observer := _OBSERVER.get():
        observer(output())
