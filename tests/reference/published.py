"""The routings that are not variants of dynamic routing, as float64 loops.

Each rule takes one row: votes (i, j, e), which inputs are present, the inputs and their
activations. It returns the outputs before any batch normalisation, the coupling and activations.
"""

import math
from typing import Any

import numpy as np

from reference.slopes import Array, coupling, weight


def _of_pairs(layer: Any, variable: Any, inputs: int) -> Array:
    values = weight(variable)
    return np.stack([values] * inputs) if layer.share_weights else values


def _coupling(layer: Any, logits: Array, present: Array) -> Array:
    return coupling(softmax(layer, logits, present))


def softmax(layer: Any, logits: Array, present: Array) -> Array:
    c, inputs = np.zeros(logits.shape), np.flatnonzero(present)
    rivals = [(i, slice(None)) for i in inputs]
    if layer.softmax_over == "inputs" and len(inputs):
        rivals = [(inputs, j) for j in range(logits.shape[1])]
    for pairs in rivals:
        peak = max(*logits[pairs], *[0] * layer.leaky, -np.inf)
        weights = np.exp(logits[pairs] - peak)
        c[pairs] = weights / (weights.sum() + (math.exp(-peak) if layer.leaky else 0))
    return c


def _sums(c: Array, votes: Array) -> Array:
    inputs, outputs, _ = votes.shape
    return np.array([sum(c[i, j] * votes[i, j] for i in range(inputs)) for j in range(outputs)])


def _scale(layer: Any, present: Array) -> float:
    is_scaled = layer.scale_by_count and layer.softmax_over == "outputs"
    return layer.num_capsules / max(1, present.sum()) if is_scaled else 1


def output_sums(layer: Any, c: Array, votes: Array, present: Array) -> Array:
    bias = weight(layer.sum_bias) if layer.use_bias else 0
    return _scale(layer, present) * _sums(c, votes) + bias


def _sigmoid(z: Array) -> Array:
    return 1 / (1 + np.exp(-z))


def exponential_squash(s: Array) -> Array:
    length = np.linalg.norm(s)
    return -math.expm1(-length) * s / length if length else s


def squash(s: Array) -> Array:
    length = math.sqrt(sum(value * value for value in s))
    return s * length / (1 + length**2)


_SQUASHES = {
    "sabour": squash,
    "exponential": exponential_squash,
    "half": lambda s: s * np.linalg.norm(s) / (0.5 + s @ s),
    "unit": lambda s: s / np.linalg.norm(s) if s.any() else s,
    None: lambda s: s,
    # The one function that the tests give.
    "reversed_tanh": lambda s: np.tanh(s[::-1]),
}


def squashed(kind: Any, sums: Array) -> Array:
    """Each vector on the last axis, by a layer's `squash`."""
    kind = {True: "sabour", False: None}.get(kind, getattr(kind, "__name__", kind))
    return np.apply_along_axis(_SQUASHES[kind], -1, sums)


def k_means(layer: Any, votes: Array, present: Array, *unused: Array) -> tuple[Array, ...]:
    logits = np.zeros(votes.shape[:2])
    for _ in range(layer.iterations):
        c = _coupling(layer, logits, present)
        s = output_sums(layer, c, votes, present)
        for i, j in np.ndindex(logits.shape):
            logits[i, j] = votes[i, j] @ squashed("unit", s[j])
    return s, c, None


def attention(layer: Any, votes: Array, present: Array, *_: Array) -> tuple[Array, ...]:
    scale, logits = _scale(layer, present), np.zeros(votes.shape[:2])
    for i, j in np.ndindex(logits.shape):
        logits[i, j] = sum(votes[i, j] @ other for other in votes[:, j])
    c = _coupling(layer, scale * logits / math.sqrt(layer.capsule_dim), present)
    c += _of_pairs(layer, layer.bias, len(votes)) * present[:, None]
    return output_sums(layer, c, votes, present), c, None


def inverted(layer: Any, votes: Array, present: Array, *unused: Array) -> tuple[Array, ...]:
    logits = np.zeros(votes.shape[:2])
    for _ in range(layer.iterations):
        c = _coupling(layer, logits, present)
        v = output_sums(layer, c, votes, present)
        for j in range(len(v) if layer.capsule_dim > 1 else 0):
            v[j] = (v[j] - v[j].mean()) / math.sqrt(v[j].var() + 1e-5)
            v[j] = weight(layer.gamma) * v[j] + weight(layer.beta)
        for i, j in np.ndindex(logits.shape):
            logits[i, j] = votes[i, j] @ v[j] / math.sqrt(layer.capsule_dim)
    if not layer.readout:
        return v, c, None
    return v, c, _sigmoid(v @ weight(layer.readout_kernel) + weight(layer.readout_bias))


def self_routing(
    layer: Any, votes: Array, present: Array, inputs: Array, a: Array
) -> tuple[Array, ...]:
    gates, logits = (_of_pairs(layer, w, len(votes)) for w in (layer.gate_kernel, layer.gate_bias))
    for i, j in np.ndindex(logits.shape):
        logits[i, j] += layer.gate_scale * inputs[i] @ gates[i, j]
    c = _coupling(layer, logits, present)
    mass = (c * a[:, None]).sum(axis=0)
    return _sums(c * a[:, None], votes) / (mass[:, None] + 1e-9), c, mass / (a.sum() + 1e-9)


def em(layer: Any, votes: Array, present: Array, _: Array, a: Array) -> tuple[Array, ...]:
    outputs = layer.num_capsules
    logits, mean, z = np.zeros(votes.shape[:2]), np.zeros(votes.shape[1:]), np.zeros(outputs)
    kappa = 100 * outputs / max(1, present.sum())
    for t in range(1, layer.iterations + 1):
        c = _coupling(layer, logits, present)
        for j in range(outputs):
            r = c[:, j] * a
            mean[j] = r @ votes[:, j] / (r.sum() + 1e-9)
            variance = r @ (votes[:, j] - mean[j]) ** 2 / (r.sum() + 1e-9) + layer.variance_floor
            cost = kappa * r.sum() * np.sum(weight(layer.beta_u)[j] + np.log(variance) / 2)
            sharpness = layer.inverse_temperature * (1 - 0.95**t)
            z[j] = sharpness * (1000 * weight(layer.beta_a)[j] - cost)
            for i, vote in enumerate(votes[:, j]):
                terms = np.log(2 * math.pi * variance) + (vote - mean[j]) ** 2 / variance
                logits[i, j] = math.log(_sigmoid(z[j])) - terms.sum() / 2
    return mean, c, _sigmoid(z)


def interests(layer: Any, votes: Array, present: Array, *_: Array) -> tuple[Array, ...]:
    logits, first = np.zeros(votes.shape[:2]), weight(layer.first_logits)
    for place, i in enumerate(np.flatnonzero(present)):
        logits[i] = first[place % len(first)]
    if layer.by_count:
        logits[:, max(1, math.floor(math.log2(max(1, present.sum())))) :] = -np.inf
    for _pass in range(layer.iterations):
        c = _coupling(layer, logits, present)
        s = output_sums(layer, c, votes, present)
        for i, j in np.ndindex(logits.shape):
            logits[i, j] += votes[i, j] @ squashed(layer.squash, s[j])
    return s, c, None


def layer_norm(y: Array) -> Array:
    return (y - y.mean()) / math.sqrt(y.var() + 1e-5) if len(y) > 1 else y


def heinsen(layer: Any, votes: Array, present: Array, x: Array, _: Array) -> tuple[Array, ...]:
    w = {variable.name: weight(variable) for variable in layer.weights}
    z, logits = x / math.sqrt(max(1, present.sum())), np.zeros(votes.shape[:2])
    pairs = [(i, j, i * (not layer.share_weights)) for i, j in np.ndindex(logits.shape)]
    for remaining in reversed(range(layer.iterations)):
        c, y = _coupling(layer, logits, present), np.zeros(votes.shape[1:])
        for i, j, own in pairs:
            use, ignore = (
                w[name][j, own] + (w[f"{name}_kernel"][j] @ x[i] if layer.share_weights else 0)
                for name in ("use", "ignore")
            )
            f = present[i] * _sigmoid(
                w["activation_kernel"][own] @ z[i] + w["activation_bias"][own]
            )
            vote = (z[i] * w["vote_scale"][j]) @ w["kernel"] + w["vote_bias"][j]
            if layer.scale_by_count:
                vote = (x[i] * w["vote_scale"][j]) @ w["kernel"] + w["vote_bias"][j]
                vote /= max(1, present.sum())
            y[j] += f * (use * c[i, j] - ignore * (1 - c[i, j])) * vote
        for i, j, own in pairs if remaining else ():
            p = layer_norm(y[j]) @ w["prediction_kernel"] * w["prediction_scale"][j]
            score = x[i] @ (p + w["prediction_bias"][j]) * w["score_scale"][j, own]
            logits[i, j] = math.log(_sigmoid(score + w["score_bias"][j, own]))
    return y, c, None


RULES = {
    "HeinsenRouting": heinsen,
    "InterestRouting": interests,
    "AttentionRouting": attention,
    "EMRouting": em,
    "InvertedAttentionRouting": inverted,
    "KMeansRouting": k_means,
    "SelfRouting": self_routing,
}
