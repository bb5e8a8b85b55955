"""Measuring the capsule layers of a model, to tell why it does not learn."""

from collections import Counter
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from keras_capsules._observing import LayerOutput, observing
from keras_capsules.layers.primary import PrimaryCapsule
from keras_capsules.ops.numerics import length

# `squash` squares a length this short, so the next layer gets almost nothing.
_DEAD_LENGTH = 0.02
# Here the slope of `squash` is 0.002.
_SATURATED_LENGTH = 0.99


class Health(NamedTuple):
    name: str
    length: float
    entropy: float | None
    fault: str | None
    """A sentence that names the layer and the remedy."""


def health_of(model: keras.Model, inputs: Any) -> list[Health]:
    """Of each primary, routing and convolutional capsule layer, in the order that they run."""
    found: list[Health] = []
    uses: Counter[str] = Counter()

    def measure(seen: LayerOutput) -> None:
        uses[name := seen.layer.name] += 1
        found.append(_measured(seen, name if uses[name] == 1 else f"{name}_{uses[name]}"))

    with observing(measure):
        model(_as_tensors(inputs), training=False)
    return found


def first_fault(layers: list[Health]) -> str | None:
    """The layers after a faulty one usually fail only because it does."""
    return next((layer.fault for layer in layers if layer.fault), None)


def _as_tensors(inputs: Any) -> Any:
    if isinstance(inputs, list | tuple) and all(isinstance(x, str) for x in inputs):
        inputs = np.array(inputs, object)

    def convert(x: Any) -> Any:
        is_text = isinstance(x, np.ndarray) and x.dtype.kind in "OU"
        return ops.convert_to_tensor(x.tolist(), "string") if is_text else ops.convert_to_tensor(x)

    return keras.tree.map_structure(convert, inputs)


def _measured(seen: LayerOutput, name: str) -> Health:
    lengths = ops.convert_to_numpy(length(seen.capsules))
    lengths = lengths.reshape(len(lengths), -1)
    present = np.ones(lengths.shape, bool)
    if seen.mask is not None:
        present = ops.convert_to_numpy(seen.mask).reshape(lengths.shape)
    mean = float(lengths[present].sum() / max(1, present.sum()))
    # Most capsules of a healthy class layer are short, so only the longest tell.
    longest = float(np.median(lengths.max(axis=1)))
    entropy = None if seen.coupling is None else _entropy(seen.coupling)
    return Health(name, mean, entropy, _fault(seen.layer, name, mean, longest))


def _entropy(coupling: Any) -> float | None:
    """The mean over inputs, from 0 where each picks one output to 1 where each spreads evenly."""
    c = np.abs(ops.convert_to_numpy(ops.cast(coupling, "float32")))
    totals = c.sum(axis=1, keepdims=True)
    if c.shape[1] == 1 or not totals.any():
        return None
    shares = c / np.where(totals > 0, totals, 1)
    entropies = -(shares * np.log(np.where(shares > 0, shares, 1))).sum(axis=1, keepdims=True)
    return float(entropies.sum() / np.count_nonzero(totals) / np.log(c.shape[1]))


def _fault(layer: keras.Layer, name: str, mean: float, longest: float) -> str | None:
    capsules = f"The capsules of the layer {name!r}"
    if not np.isfinite(mean):
        return f"{capsules} are not finite. Check the inputs for NaN, or lower the learning rate."
    if not getattr(getattr(layer, "routing", layer), "lengths_are_scores", True):
        return None  # Its lengths say nothing.
    if longest >= _DEAD_LENGTH and mean <= _SATURATED_LENGTH:
        return None
    if layer.batch_norm:
        remedy = "Lower the learning rate, or train longer so that its batch statistics settle."
    elif isinstance(layer, PrimaryCapsule):
        remedy = "Scale its inputs to about 1, or give it `batch_norm=True`."
    elif mean > _SATURATED_LENGTH:
        remedy = (
            "If it is hidden, give it `batch_norm=True`. Otherwise try `scale_by_count=True`, the "
            "default initialiser or a lower learning rate."
        )
    else:
        remedy = "Give every hidden capsule layer `batch_norm=True` and the default initialiser."
    if mean > _SATURATED_LENGTH:
        return f"{capsules} are saturated: their mean length is {mean:.4f}. {remedy}"
    return f"{capsules} have died: their mean length is {mean:.2g}. {remedy}"
