"""Watching the capsule layers of any model as it runs eagerly, however they are nested."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

import keras

from keras_capsules._patching import patched
from keras_capsules._sublayers import sublayers
from keras_capsules._types import Tensor


class LayerOutput(NamedTuple):
    layer: keras.Layer
    capsules: Tensor
    mask: Tensor | None = None
    """Of the capsules."""
    coupling: Tensor | None = None
    """(rows, outputs, inputs), with zeros at padding. A grid's rows are (phase, position, b)."""


_OBSERVER: ContextVar[Callable[[LayerOutput], None] | None] = ContextVar("observer", default=None)
_INTERCEPTING = threading.RLock()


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


@contextmanager
def intercepting(model: keras.Model, kinds: Any, instead: Callable[..., Any]) -> Iterator[None]:
    """In this thread, each layer of these kinds returns `instead(layer, inputs, call)`.

    `inputs` lists the float tensors that the layer was given, and `call()` gives its own outputs.
    """
    thread = threading.get_ident()

    def intercepted(layer: keras.Layer, own: Any, /, *args: Any, **kwargs: Any) -> Any:
        if threading.get_ident() != thread:
            return own(*args, **kwargs)
        given = [args, [x for name, x in kwargs.items() if not name.endswith("mask")]]
        tensors = filter(keras.ops.is_tensor, keras.tree.flatten(given))
        inputs = [x for x in tensors if keras.backend.is_float_dtype(x.dtype)]
        return instead(layer, inputs, partial(own, *args, **kwargs))

    with _INTERCEPTING, ExitStack() as stack:
        for layer in sublayers(model):
            if isinstance(layer, kinds):
                stack.enter_context(patched(layer, "call", partial(intercepted, layer, layer.call)))
        yield
