"""Finite differences of the references, which read their weights and couplings through here."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

Array = Any
_STEP = 1e-6


@dataclass
class _Evaluation:
    offsets: Mapping[str, Array] = field(default_factory=dict)
    recorded: list[Array] | None = None
    replayed: Iterator[Array] | None = None


_current = [_Evaluation()]
_factors: list[Iterator[Array]] = []


def weight(variable: Any) -> Array:
    return variable.numpy().astype("float64") + _current[-1].offsets.get(variable.path, 0)


def coupling(c: Array) -> Array:
    evaluation = _current[-1]
    if evaluation.recorded is not None:
        evaluation.recorded.append(c.copy())
    return c if evaluation.replayed is None else next(evaluation.replayed).copy()


@contextmanager
def dropped(factors: Array) -> Iterator[None]:
    """In the block, each row in turn has its votes multiplied by its factors, (rows, i, j)."""
    _factors.append(iter(factors))
    try:
        yield
    finally:
        _factors.pop()


def after_dropout(votes: Array) -> Array:
    return votes * next(_factors[-1])[..., None] if _factors else votes


def slope(
    function: Callable[[Array], Array],
    x: Array,
    dx: Array,
    by_weight: Mapping[str, Array],
    coupling_gradient: bool = True,
) -> Array:
    """How fast `function(x)` changes as `x` moves along `dx`, and each weight along the entry for
    its path. Without `coupling_gradient`, every coupling stays what it is at `x`."""
    x, dx = np.asarray(x, "float64"), np.asarray(dx, "float64")
    couplings: list[Array] = []

    def at(t: float, **state: Any) -> Array:
        offsets = {path: t * np.asarray(d, "float64") for path, d in by_weight.items()}
        _current.append(_Evaluation(offsets, **state))
        try:
            return function(x + t * dx)
        finally:
            _current.pop()

    if not coupling_gradient:
        at(0, recorded=couplings)
    ahead, behind = (
        at(t, replayed=None if coupling_gradient else iter(couplings)) for t in (_STEP, -_STEP)
    )
    return (ahead - behind) / (2 * _STEP)
