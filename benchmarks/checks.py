"""How far each layer's outputs and gradients lie from the float64 loops in tests/reference."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

import keras_capsules as kc
import reference
from benchmarks import backends

Array = Any
# Rows do not affect each other without batch normalisation, so the slow loops take only these.
_CHECKED_ROWS = 2


class Case(NamedTuple):
    make: Callable[..., keras.Layer]
    shape: tuple[int, ...]
    expected: Callable[[Any, Array], Array]


def _routing(kind: Any, batch: int = 512, **options: Any) -> Case:
    """At 512 rows the votes are too many to store, as in real training."""
    make = partial(kind, 10, 16, **options)
    return Case(make, (batch, 30, 8), lambda layer, x: reference.route(layer, x)[0])


def _windows(kind: Any, *sides: int, **options: Any) -> Case:
    expected = partial(reference.convolve, training=True)
    return Case(partial(kind, 3, 8, 3, **options), (_CHECKED_ROWS, *sides, 4, 6), expected)


def _primary(kind: Any, *sides: int) -> Case:
    return Case(partial(kind, 4, 8, 3, strides=2), (_CHECKED_ROWS, *sides, 16), reference.primary)


def _weightless(kind: Any, expected: Callable[[Array], Array], *sides: int) -> Case:
    return Case(kind, (_CHECKED_ROWS, *sides, 5, 8), lambda _, x: expected(x))


def _longest_only(x: Array) -> Array:
    lengths = np.linalg.norm(x, axis=2, keepdims=True)
    return x * (lengths == lengths.max(axis=1, keepdims=True))


_layers, _constant = kc.layers, {"coupling_gradient": False}
CASES = {
    "dynamic": _routing(_layers.DynamicRouting),
    "dynamic, constant coupling": _routing(_layers.DynamicRouting, **_constant),
    "dynamic, few votes": _routing(_layers.DynamicRouting, batch=_CHECKED_ROWS),
    "consistency by length": _routing(_layers.ConsistencyRouting),
    "consistency by component": _routing(_layers.ConsistencyRouting, 768, logits="component"),
    "consistency by component, constant coupling": _routing(
        _layers.ConsistencyRouting, logits="component", **_constant
    ),
    "hyperplane": _routing(_layers.HyperplaneRouting),
    "attention": _routing(_layers.AttentionRouting),
    "em": _routing(_layers.EMRouting),
    "inverted": _routing(_layers.InvertedAttentionRouting),
    "self": _routing(_layers.SelfRouting),
    "k-means": _routing(_layers.KMeansRouting),
    "dynamic, with options": _routing(
        _layers.DynamicRouting, squash="half", softmax_over="inputs", use_bias=True
    ),
    "interests": _routing(_layers.InterestRouting, _CHECKED_ROWS),
    "heinsen": _routing(_layers.HeinsenRouting, _CHECKED_ROWS),
    "summed windows": _windows(_layers.ConvCapsule2D, 5, 4),
    "summed windows, constant coupling": _windows(_layers.ConvCapsule2D, 5, 4, **_constant),
    "routed windows": _windows(_layers.ConvCapsule2D, 5, 4, window="routed", strides=2),
    "windows in 1D": _windows(_layers.ConvCapsule1D, 7),
    "transposed windows": _windows(_layers.ConvCapsule2DTranspose, 3, 2, strides=2),
    "windows in 3D": _windows(_layers.ConvCapsule3D, 3, 4, 2, strides=2),
    "transposed windows in 3D": _windows(_layers.ConvCapsule3DTranspose, 1, 2, 1, strides=2),
    "primary 1D": _primary(_layers.PrimaryCapsule1D, 9),
    "primary 2D": _primary(_layers.PrimaryCapsule2D, 9, 7),
    "primary 3D": _primary(_layers.PrimaryCapsule3D, 3, 5, 7),
    "features": Case(
        partial(_layers.FeatureCapsules, 4, dropout=0), (_CHECKED_ROWS, 5, 8), reference.features
    ),
    "squash": _weightless(_layers.Squash, partial(np.apply_along_axis, reference.squash, -1)),
    "length": _weightless(_layers.CapsuleLength, partial(np.linalg.norm, axis=-1)),
    "mask": _weightless(_layers.CapsuleMask, _longest_only),
    "flatten": _weightless(_layers.FlattenCapsules, lambda x: x.reshape(len(x), -1, 8), 3),
}


class Check:
    """One case's inputs and weights, and what the reference makes of them.

    Gradients are compared by their slopes along random directions: one for the inputs, and one
    for all the weights.
    """

    def __init__(self, case: Case) -> None:
        keras.utils.set_random_seed(0)
        self.case, self.layer, rng = case, self._built(case, "float32"), np.random.default_rng(0)
        self.x = (rng.normal(size=case.shape) / 3).astype("float32")
        rows = self.x[:_CHECKED_ROWS].astype("float64")
        self.outputs = case.expected(self.layer, rows)
        upstream = rng.normal(size=self.outputs.shape)
        self.upstream = np.zeros((len(self.x), *upstream.shape[1:]), "float32")
        self.upstream[:_CHECKED_ROWS] = upstream
        self.dx = rng.normal(size=rows.shape)
        self.by_weight = {w.path: rng.normal(size=w.shape) for w in self.layer.trainable_variables}
        is_full = getattr(getattr(self.layer, "routing", self.layer), "coupling_gradient", True)
        slope = partial(reference.slope, partial(case.expected, self.layer), rows)
        self.slopes = [
            np.sum(upstream * slope(self.dx, {}, is_full)),
            np.sum(upstream * slope(0 * self.dx, self.by_weight, is_full)),
        ]

    @staticmethod
    def _built(case: Case, policy: str) -> keras.Layer:
        layer = case.make(dtype=policy)
        layer(keras.Input(case.shape[1:]))
        return layer

    def errors(self, policy: str, xla: bool) -> tuple[float, float]:
        """Of the outputs and of the gradients, each as a share of their size."""
        layer = self._built(self.case, policy)
        layer.set_weights(self.layer.get_weights())
        step = backends.training_step(layer, xla)
        found = step(*map(ops.convert_to_tensor, (self.x, self.upstream)))
        outputs, by_input, *by_weight = (
            ops.convert_to_numpy(ops.cast(x, "float32")) for x in found
        )
        gap = np.abs(outputs[:_CHECKED_ROWS] - self.outputs).max() / np.abs(self.outputs).max()
        terms = [[by_input[:_CHECKED_ROWS] * self.dx]]
        if by_weight:
            terms.append([g * d for g, d in zip(by_weight, self.by_weight.values(), strict=True)])
        flat = (np.concatenate([x.ravel() for x in each]) for each in terms)
        pairs = zip(flat, self.slopes, strict=False)
        return gap, np.max([abs(x.sum() - slope) / np.linalg.norm(x) for x, slope in pairs])
