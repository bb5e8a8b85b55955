"""Constant matrices that compute a 1-D convolution with fewer multiplications.

For a window `x` and taps `g`, `y = Aᵀ ((G g) ⊙ (B x))`. This is Toom–Cook multiplication,
transposed: evaluate two polynomials at some points, multiply there, and interpolate. `m` outputs
of `r` taps need `m + r − 1` points, not `m · r` products.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

# Beyond these, more real points would cost too many digits, so ±i comes next, for three products.
_REAL_POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)
_MOST_TAPS, _MOST_OUTPUTS = 5, 6


class AxisPlan(NamedTuple):
    """How to convolve along one axis. The outputs come in `tiles`, which share `taps`."""

    inputs: np.ndarray  # (products · tiles, size)
    taps: np.ndarray  # (products, window)
    outputs: np.ndarray  # (outputs, products · tiles)
    tiles: int


@cache
def plan_axis(size: int, window: int, stride: int, padding: str) -> AxisPlan:
    """Every `stride`-th tap forms a convolution of stride 1. They, in short runs, sum to ours."""
    count = math.ceil((size if padding == "same" else size - window + 1) / stride)
    before = max(0, (count - 1) * stride + window - size) // 2 if padding == "same" else 0
    tiles = math.ceil(count / _MOST_OUTPUTS)
    tile = math.ceil(count / tiles)
    inputs, taps, outputs = [], [], []
    for phase in range(min(stride, window)):
        places = np.arange(phase, window, stride)
        for run in np.array_split(places, math.ceil(len(places) / _MOST_TAPS)):
            a, g, b = _toom_cook(tile, len(run))
            steps = np.arange(tiles)[:, None] * tile + np.arange(b.shape[1])
            # One-hot rows that pick the window's inputs. Those in the padding pick nothing.
            picks = (run[0] - before + stride * steps)[..., None] == np.arange(size)
            inputs.append(np.einsum("pn,tns->pts", b, picks).reshape(-1, size))
            taps.append(g @ np.eye(window)[run])
            outputs.append(np.einsum("pm,tu->ptum", a, np.eye(tiles)).reshape(-1, tiles * tile))
    return AxisPlan(np.vstack(inputs), np.vstack(taps), np.vstack(outputs).T[:count], tiles)


def _toom_cook(outputs: int, taps: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`A`, `G` and `B`, each with a row for each product."""
    size = outputs + taps - 1
    if min(outputs, taps) == 1:  # Nothing to save: one product for each input.
        each, all_alike = np.eye(size), np.ones((size, 1))
        return (each, all_alike, each) if taps == 1 else (all_alike, each, each)
    pair = [1j, -1j] if size - 1 > len(_REAL_POINTS) else []
    points = np.array([*pair, *_REAL_POINTS[: size - 1 - len(pair)]], complex)

    def evaluation(terms: int) -> np.ndarray:
        at_infinity = np.eye(terms)[-1]
        return np.vstack([np.vander(points, terms, increasing=True), at_infinity])

    a, g, b = evaluation(outputs), evaluation(taps), np.linalg.inv(evaluation(size)).T
    if pair:
        # The products at ±i are conjugate, so they sum to 2 Re(a g b): three real products.
        x, y, z = 2 * a[0], g[0], b[0]
        a = np.vstack([x.real + x.imag, x.imag - x.real, -x.imag, a[2:]])
        g = np.vstack([y.real, y.imag, y.real + y.imag, g[2:]])
        b = np.vstack([z.real, z.imag, z.real + z.imag, b[2:]])
    return a.real, g.real, b.real
