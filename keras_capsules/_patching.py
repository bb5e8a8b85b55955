"""Changing an attribute for a while."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def patched(owner: Any, name: str, value: Any) -> Iterator[None]:
    """`owner` is an object or a class. What it only inherited, it inherits again afterwards."""
    own = [vars(owner)[name]] if name in vars(owner) else []
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, *own) if own else delattr(owner, name)
