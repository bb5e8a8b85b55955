"""What each layer should return, from its weights and its inputs."""

import math
from typing import Any

import numpy as np

from reference.published import RULES, layer_norm, output_sums, softmax, squashed
from reference.slopes import Array, after_dropout, coupling, weight


def route(
    layer: Any,
    inputs: Array,
    mask: Array = None,
    kernel: Array = None,
    normals: Array = None,
    training: bool = False,
    activations: Array = None,
) -> tuple[Array, ...]:
    """Returns what `layer` should: (capsules, coupling), and then any activations given apart."""
    kernel = weight(layer.kernel) if kernel is None else np.asarray(kernel, "float64")
    mask = np.ones(inputs.shape[:2], bool) if mask is None else mask
    inputs = np.where(mask[..., None], np.asarray(inputs, "float64"), 0)
    given = (
        np.linalg.norm(inputs, axis=2) if activations is None else np.where(mask, activations, 0)
    )
    rows = [
        _row(layer, _votes(layer, u, kernel, normals), present, u, a)
        for u, present, a in zip(inputs, mask, given, strict=True)
    ]
    sums, couplings, a = (np.array(part) for part in zip(*rows, strict=True))
    if layer.return_activations:
        return sums, couplings, a
    return _outputs(layer, sums, a, mask.any(axis=1), training), couplings


def route_with_coordinates(layer: Any, grids: Array) -> Array:
    """Of EM routing, for a grid."""
    kernel, rows = weight(layer.kernel), []
    for grid in grids.astype("float64"):
        votes = []
        for y, x in np.ndindex(grid.shape[:2]):
            votes.append(_votes(layer, grid[y, x], kernel, None))
            votes[-1][..., 3] += (x + 0.5) / grid.shape[1]
            votes[-1][..., 7] += (y + 0.5) / grid.shape[0]
        a = np.linalg.norm(grid, axis=-1).ravel()
        rows.append(_row(layer, np.concatenate(votes), np.ones(len(a), bool), None, a))
    sums, _, a = (np.array(part) for part in zip(*rows, strict=True))
    return _outputs(layer, sums, a, np.ones(len(grids), bool), False)


def _row(
    layer: Any, votes: Array, present: Array, inputs: Array, activations: Array
) -> tuple[Array, ...]:
    """The last pass's sums, its coupling, and the outputs' activations or NaN."""
    votes = after_dropout(votes)
    if rule := RULES.get(type(layer).__name__):
        sums, c, a = rule(layer, votes, present, inputs, activations)
    else:
        (sums, c), a = _route_row(layer, votes, present), None
    return sums, c, np.full(layer.num_capsules, np.nan) if a is None else a


def _outputs(layer: Any, sums: Array, activations: Array, live: Array, training: bool) -> Array:
    """Normalises the sums, (..., j, e), and gives them their lengths, where `live`."""
    if layer.batch_norm:
        gamma, beta, mean, variance = (
            weight(variable).reshape(sums.shape[-2:]) for variable in layer.normalization.weights
        )
        if training:
            mean, variance = sums[live].mean(axis=0), sums[live].var(axis=0)
        sums = gamma * (sums - mean) / np.sqrt(variance + 1e-6) + beta
    if layer.return_activations:
        return sums * live[..., None, None], activations * live[..., None]
    if not np.isnan(activations).all():
        lengths = np.linalg.norm(sums, axis=-1, keepdims=True)
        sums = sums * activations[..., None] / np.where(lengths > 0, lengths, 1)
    elif getattr(layer, "normalize", False):
        sums = squashed(layer.squash, np.apply_along_axis(layer_norm, -1, sums))
    else:
        sums = squashed(layer.squash, sums)
    return sums * live[..., None, None]


def convolve(
    layer: Any, grids: Array, mask: Array = None, training: bool = False, activations: Array = None
) -> Array:
    """What a convolutional capsule layer should return."""
    routing, grids = layer.routing, np.asarray(grids, "float64")
    kernel = weight(layer.kernel)
    mask = np.ones(grids.shape[:-1], bool) if mask is None else mask
    given = np.linalg.norm(grids, axis=-1) if activations is None else activations
    batch, *sides, types, _ = grids.shape
    sizes, axes = np.atleast_1d(layer.kernel_size), _all_sources(layer, sides)
    shape = (batch, *map(len, axes))
    sums, live = np.zeros((*shape, layer.num_capsules, layer.capsule_dim)), np.ones(shape, bool)
    activations = np.zeros(sums.shape[:-1])
    for b, *position in np.ndindex(shape):
        inputs = np.zeros((*sizes, *grids.shape[-2:]))
        votes = np.zeros((*sizes, types, *sums.shape[-2:]))
        present, a = np.zeros((*sizes, types), bool), np.zeros((*sizes, types))
        for tap in np.ndindex(*sizes):
            source = [axis[p][t] for axis, p, t in zip(axes, position, tap, strict=True)]
            if None not in source:
                present[tap] = mask[b, *source]
                inputs[tap] = np.where(present[tap][:, None], grids[b, *source], 0)
                a[tap] = np.where(present[tap], given[b, *source], 0)
                votes[tap] = _votes(routing, inputs[tap], kernel[tap], None)
        if len(sides) == 1:
            centre, last = position[0] * layer.strides, axes[0][position[0]][-1]
            live[b, *position] = mask[b, centre if layer.padding == "same" else last].any()
        votes, present = votes.reshape(-1, *votes.shape[-3:]), present.reshape(-1, types)
        inputs = inputs.reshape(-1, *grids.shape[-2:])
        a = a.reshape(-1, types)
        if layer.window == "summed":
            votes, present = votes.sum(axis=0), np.asarray(present.any(axis=0) | (len(sides) > 1))
            inputs, a = inputs.swapaxes(0, 1), a.mean(axis=0)
        votes, inputs = votes.reshape(-1, *sums.shape[-2:]), inputs.reshape(a.size, -1)
        row = _row(routing, votes, present.ravel(), inputs, a.ravel())
        sums[b, *position], _, activations[b, *position] = row
    return _outputs(routing, sums, activations, live, training)


def _all_sources(layer: Any, sides: Array) -> list[Array]:
    arguments = map(np.atleast_1d, (layer.kernel_size, layer.strides, layer.dilation_rate))
    return [_sources(layer, *axis) for axis in zip(sides, *arguments, strict=True)]


def _sources(layer: Any, side: int, size: int, stride: int, dilation: int) -> Array:
    """For each output along an axis, the input that each tap reads, or `None`."""
    same, span = layer.padding == "same", (size - 1) * dilation + 1
    taps = range(0, span, dilation)
    if "Transpose" in type(layer).__name__:
        excess = max(span - stride, 0)
        count, cut = side * stride + excess * (not same), excess // 2 * same
        writers = {(x * stride + tap - cut, tap): x for x in range(side) for tap in taps}
        return [[writers.get((out, tap)) for tap in taps] for out in range(count)]
    count = math.ceil((side if same else side - span + 1) / stride)
    before = max(0, (count - 1) * stride + span - side) // 2
    if "1D" in type(layer).__name__:
        before = (span - 1) // 2
    starts = (out * stride - before * same for out in range(count))
    return [[s + tap if 0 <= s + tap < side else None for tap in taps] for s in starts]


def _votes(layer: Any, u: Array, kernel: Array, normals: Array) -> Array:
    votes = np.zeros((len(u), layer.num_capsules, layer.capsule_dim))
    for i, j in np.ndindex(votes.shape[:2]):
        matrix = kernel if kernel.ndim == 2 else kernel[j] if layer.share_weights else kernel[i, j]
        if getattr(layer, "matrix_pose", False):
            votes[i, j] = (u[i].reshape(matrix.shape) @ matrix).ravel()
            continue
        project = getattr(layer, "project", None)
        if project:
            n = np.asarray(weight(layer.normals) if normals is None else normals, "float64")[j]
            n = n / np.linalg.norm(n)
        vote = (u[i] - (u[i] @ n) * n if project == "input" else u[i]) @ matrix
        votes[i, j] = vote - (vote @ n) * n if project == "vote" else vote
    return votes


def _route_row(layer: Any, votes: Array, present: Array) -> tuple[Array, Array]:
    """The last pass's sums and coupling."""
    inputs, outputs, width = votes.shape
    reading = getattr(layer, "logits", None)
    size = np.abs if reading == "component" else np.linalg.norm
    # One logit a component throughout. Except by component, they are all equal.
    b = np.zeros(votes.shape)
    if reading:
        for i, j in np.ndindex(inputs, outputs):
            start = votes[i, j] if reading == "component" else size(votes[i, j])
            b[i, j] = np.clip(start, *layer.clip_range)
    for _ in range(layer.iterations):
        c = coupling(np.stack([softmax(layer, b[..., e], present) for e in range(width)], axis=2))
        s = output_sums(layer, c, votes, present)
        v = squashed(layer.squash, s)
        for i, j in np.ndindex(inputs, outputs):
            if reading:
                output, vote = size(v[j]), size(votes[i, j])
                b[i, j] += output * vote * np.cos((output - vote) ** 2)
            else:
                b[i, j] += votes[i, j] @ v[j]
    return s, c.mean(axis=2)


def primary(layer: Any, inputs: Array) -> Array:
    """Of any rank, for inputs without padding."""
    kernel, sizes = weight(layer.kernel), np.atleast_1d(layer.kernel_size)
    sources = _all_sources(layer, inputs.shape[1:-1])
    found = np.zeros((len(inputs), *map(len, sources), kernel.shape[-1])) + weight(layer.bias)
    for b, *position in np.ndindex(found.shape[:-1]):
        for tap in np.ndindex(*sizes):
            source = [axis[p][t] for axis, p, t in zip(sources, position, tap, strict=True)]
            if None not in source:
                found[b, *position] += inputs[b, *source] @ kernel[tap]
    found = found.reshape(len(inputs), -1, kernel.shape[-1] // layer.num_capsules)
    poses = squashed(layer.squash, found[..., : layer.capsule_dim])
    return (poses, 1 / (1 + np.exp(-found[..., -1]))) if layer.return_activations else poses


def features(layer: Any, inputs: Array) -> Array:
    """Of `FeatureCapsules`, without dropout."""
    rows = []
    for f in np.asarray(inputs, "float64"):
        x = f / max(np.linalg.norm(f.mean(axis=0)), np.linalg.norm(f, axis=1).mean() / 4)
        rows.append(np.hstack([x, np.ones((len(x), 1)), np.maximum(x @ weight(layer.kernel), 0)]))
    return np.array(rows)
