"""The equations as float64 loops, sharing no code with the library."""

import math

import numpy as np


def squash(s):
    length = math.sqrt(sum(value * value for value in s))
    return s * length / (1 + length**2)


def route(layer, inputs, mask=None, kernel=None, normals=None):
    """Returns what `layer` should: (capsules, coupling)."""
    kernel = np.asarray(layer.kernel.numpy() if kernel is None else kernel, "float64")
    mask = np.ones(inputs.shape[:2], bool) if mask is None else mask
    rows = [
        _route_row(layer.get_config(), _votes(layer, row, kernel, normals), present)
        for row, present in zip(np.asarray(inputs, "float64"), mask, strict=True)
    ]
    return tuple(np.array(part) for part in zip(*rows, strict=True))


def _votes(layer, u, kernel, normals):
    votes = np.zeros((len(u), layer.num_capsules, layer.capsule_dim))
    for i, j in np.ndindex(votes.shape[:2]):
        matrix = kernel[j] if layer.share_weights else kernel[i, j]
        project = getattr(layer, "project", None)
        if project:
            n = np.asarray(layer.normals.numpy() if normals is None else normals, "float64")[j]
            n = n / np.linalg.norm(n)
        vote = (u[i] - (u[i] @ n) * n if project == "input" else u[i]) @ matrix
        votes[i, j] = vote - (vote @ n) * n if project == "vote" else vote
    return votes


def _route_row(config, votes, present):
    inputs, outputs, width = votes.shape
    reading = config.get("logits")
    size = np.abs if reading == "component" else np.linalg.norm
    # One logit a component throughout. Except by component, they are all equal.
    b = np.zeros(votes.shape)
    if reading:
        for i, j in np.ndindex(inputs, outputs):
            start = votes[i, j] if reading == "component" else size(votes[i, j])
            b[i, j] = np.clip(start, *config["clip_range"])
    scale = outputs / max(1, present.sum()) if config["scale_by_count"] else 1
    for _ in range(config["iterations"]):
        c = np.zeros(votes.shape)
        for i, e in np.ndindex(inputs, width):
            if present[i]:
                weights = np.exp(b[i, :, e])
                c[i, :, e] = weights / (weights.sum() + config["leaky"])
        v = np.zeros((outputs, width))
        for j in range(outputs):
            v[j] = squash(scale * sum(c[i, j] * votes[i, j] for i in range(inputs)))
        for i, j in np.ndindex(inputs, outputs):
            if reading:
                output, vote = size(v[j]), size(votes[i, j])
                b[i, j] += output * vote * np.cos((output - vote) ** 2)
            else:
                b[i, j] += votes[i, j] @ v[j]
    return v, c.mean(axis=2)


def primary_2d(layer, images):
    kernel, bias = layer.kernel.numpy().astype("float64"), layer.bias.numpy()
    (tall, wide), (down, across) = layer.kernel_size, layer.strides
    if layer.padding == "same":
        sides = zip(images.shape[1:3], layer.kernel_size, layer.strides, strict=True)
        totals = [max(0, (math.ceil(n / s) - 1) * s + k - n) for n, k, s in sides]
        images = np.pad(images, [(0, 0), *[(t // 2, t - t // 2) for t in totals], (0, 0)])
    rows = []
    for image in images:
        capsules = []
        for top in range(0, image.shape[0] - tall + 1, down):
            for left in range(0, image.shape[1] - wide + 1, across):
                window = image[top : top + tall, left : left + wide]
                features = np.tensordot(window, kernel, 3) + bias
                capsules += map(squash, features.reshape(layer.num_capsules, layer.capsule_dim))
        rows.append(capsules)
    return np.array(rows)


def primary_1d(layer, sequence):
    """The capsules of one sequence, which has no padding."""
    kernel, size = layer.kernel.numpy().astype("float64"), layer.kernel_size
    if layer.padding == "same":
        sequence = np.pad(sequence, [((size - 1) // 2, size // 2), (0, 0)])
    capsules = []
    for start in range(0, len(sequence) - size + 1, layer.strides):
        features = np.tensordot(sequence[start : start + size], kernel, 2) + layer.bias.numpy()
        capsules += map(squash, features.reshape(layer.num_capsules, layer.capsule_dim))
    return np.array(capsules)
