"""MNIST's digits in larger frames: placed at random, distorted, or laid over one another."""

import numpy as np
from scipy import ndimage

import keras_capsules as kc

SIDE = 28
PAIR_FRAME = SIDE + 2 * 4  # For shifts of up to 4 pixels.
MOST_DEGREES, MOST_SHEAR, MOST_SCALING = 20, 0.2, 0.2


def placed(digits: np.ndarray, side: int, rng: np.random.Generator) -> np.ndarray:
    """Each digit's 28×28 box at a random place in a black frame."""
    frames = np.zeros((len(digits), side, side, 1), "uint8")
    corners = rng.integers(side - SIDE + 1, size=(len(digits), 2))
    for frame, digit, (top, left) in zip(frames, digits, corners, strict=True):
        frame[top : top + SIDE, left : left + SIDE] = digit
    return frames


def distorted(digits: np.ndarray, side: int, rng: np.random.Generator) -> np.ndarray:
    """Like affNIST: turned, sheared, scaled on each axis, and put anywhere that its ink fits."""

    def distort(digit: np.ndarray) -> np.ndarray:
        angle = np.radians(rng.uniform(-MOST_DEGREES, MOST_DEGREES))
        rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        shear = np.array([[1, 0], [rng.uniform(-MOST_SHEAR, MOST_SHEAR), 1]])
        matrix = np.diag(1 + rng.uniform(-MOST_SCALING, MOST_SCALING, 2)) @ shear @ rotation
        ink = np.argwhere(digit) @ matrix.T
        shift = rng.uniform(-ink.min(axis=0), side - 1 - ink.max(axis=0))
        back = np.linalg.inv(matrix)
        return ndimage.affine_transform(digit, back, -back @ shift, (side, side), order=1)

    return np.stack([distort(digit[..., 0]) for digit in digits])[..., None]


def overlapped(
    examples: kc.data.Examples, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Sabour's MultiMNIST: two digits of different classes, each shifted, added and clipped.

    The targets hold the two classes, and each digit alone at its place.
    """
    rows = rng.integers(len(examples), size=(count, 2))
    while (is_alike := np.equal(*examples.labels[rows.T])).any():
        rows[is_alike, 1] = rng.integers(len(examples), size=is_alike.sum())
    apart = placed(examples.inputs[rows.ravel()], PAIR_FRAME, rng)
    apart = apart.reshape(count, 2, *apart.shape[1:])
    together = apart.sum(axis=1, dtype="uint16").clip(0, 255).astype("uint8")
    return together, {"labels": examples.labels[rows].astype("int32"), "images": apart}
