"""The error for a user's mistake, and the argument checks that raise it."""

import importlib.metadata
import math
from collections.abc import Collection
from numbers import Integral, Real
from types import ModuleType
from typing import Any


class InputError(ValueError):
    """An argument or a file is not usable. The message names the cause and the remedy.

    Examples:
        >>> try:
        ...     kc.layers.DynamicRouting(10, 16, iterations=0)
        ... except kc.InputError as error:
        ...     print(error)
        `iterations` must be an integer of at least 1. Received: iterations=0
    """


def check_integer(name: str, value: Any, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(
            f"`{name}` must be an integer of at least {minimum}. Received: {name}={value!r}"
        )
    return int(value)


def check_number(name: str, value: Any, low: float = 0.0, high: float = math.inf) -> float:
    if not isinstance(value, Real) or not math.isfinite(value) or not low <= float(value) <= high:
        rule = f"of at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
        raise InputError(f"`{name}` must be a number {rule}. Received: {name}={value!r}")
    return float(value)


def check_sizes(name: str, value: Any, axes: tuple[str, ...] = ("height", "width")) -> Any:
    """Reads a size given as one integer, or as one for each axis, into a tuple."""
    sizes = value if isinstance(value, list | tuple) else (value,) * len(axes)
    if len(sizes) != len(axes):
        raise InputError(
            f"`{name}` must be one integer or ({', '.join(axes)}). Received: {name}={value!r}"
        )
    return tuple(check_integer(name, size) for size in sizes)


def check_choice(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        listed = ", ".join(map(repr, choices))
        raise InputError(f"`{name}` must be one of {listed}. Received: {name}={value!r}")
    return value


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{purpose} needs the `{extra}` extra ({error.name} is missing). "
            f'In your clone of keras-capsules, run: pip install ".[{extra}]"',
            name=error.name,
        ) from None


def import_keras_hub() -> ModuleType:
    try:
        return import_extra("keras_hub", "pretrained", "A pretrained backbone")
    except ModuleNotFoundError:
        raise
    except ImportError as error:
        versions = (importlib.metadata.version(name) for name in ("keras-hub", "keras"))
        raise InputError(
            "KerasHub {} does not work with Keras {}. ".format(*versions)
            + 'In your clone of keras-capsules, run: pip install ".[pretrained]"'
        ) from error
