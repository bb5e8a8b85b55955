"""Averaging an image model's scores over shifted and mirrored copies of its input."""

import numpy as np

import keras_capsules as kc

# Rows down and columns right.
SHIFTS = ((0, 0), (-1, -1), (-1, 1), (1, -1), (1, 1))


def views_of(images: np.ndarray, mirror: bool) -> list[np.ndarray]:
    height, width = images.shape[1:3]
    # The edge repeats into the gap, as it does in training.
    padded = np.pad(images, ((0, 0), (1, 1), (1, 1), (0, 0)), "edge")
    views = [padded[:, 1 - down :, 1 - right :][:, :height, :width] for down, right in SHIFTS]
    return views + [view[:, :, ::-1] for view in views] if mirror else views


def averaged_accuracy(run: kc.Run, examples: kc.data.Examples, mirror: bool) -> float:
    views = views_of(np.asarray(examples.inputs), mirror)
    scores = np.mean([run.predict(view)["scores"] for view in views], axis=0)
    return float(np.mean(scores.argmax(axis=1) == examples.labels))
