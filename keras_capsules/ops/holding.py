"""Making a network linear in its capsules, so that a gradient divides a score among them."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from keras import ops

from keras_capsules._types import Tensor

_HOLDING = ContextVar("holding", default=False)


@contextmanager
def holding_factors() -> Iterator[None]:
    """In the block, couplings and the factors of `squash` count as constants in any gradient."""
    token = _HOLDING.set(True)
    try:
        yield
    finally:
        _HOLDING.reset(token)


def is_holding() -> bool:
    return _HOLDING.get()


def held(factor: Tensor) -> Tensor:
    return ops.stop_gradient(factor) if is_holding() else factor
