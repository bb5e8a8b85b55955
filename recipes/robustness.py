"""Tests on MNIST where capsules are said to win, against a pooled model on the same trunk.

affine: trained on digits that are only shifted; tested on rotated, sheared and scaled ones.
pairs: two different digits overlap in one image; an answer is right if its top two are those.
1-percent, 10-percent: that share of the training labels, of which a fifth validates.
Both models get the default training settings.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import harness
import keras
import numpy as np
import ordinary
from scipy import ndimage
from sklearn.model_selection import train_test_split

import keras_capsules as kc

TASKS = ("1-percent", "10-percent", "affine", "pairs")
EPOCHS = {"affine": 2, "pairs": 2}
MOST_DEGREES, MOST_SHEAR, MOST_SCALING, MOST_SHIFT = 40, 0.3, 0.2, 4
PAIRS = {"train": 48_000, "validation": 2_000, "test": 10_000}
Arrays = tuple[np.ndarray, np.ndarray]


def distorted(images: np.ndarray) -> np.ndarray:
    rng, centre = np.random.default_rng(0), (np.array(images.shape[1:3]) - 1) / 2

    def distort(image: np.ndarray) -> np.ndarray:
        angle = np.radians(rng.uniform(-MOST_DEGREES, MOST_DEGREES))
        rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        shear = np.array([[1, 0], [rng.uniform(-MOST_SHEAR, MOST_SHEAR), 1]])
        matrix = rotation @ shear @ np.diag(1 + rng.uniform(-MOST_SCALING, MOST_SCALING, 2))
        return ndimage.affine_transform(image[..., 0], matrix, centre - matrix @ centre, order=1)

    return np.stack(list(map(distort, images)))[..., None]


def overlapped(digits: kc.data.Examples, count: int) -> Arrays:
    """As the MultiMNIST of Sabour et al.: each digit is shifted within a 36×36 frame."""
    rng, side = np.random.default_rng(0), digits.inputs.shape[1]
    rows = rng.integers(len(digits), size=(2 * count, 2))
    rows = rows[digits.labels[rows[:, 0]] != digits.labels[rows[:, 1]]][:count]
    frames = np.zeros((len(rows), side + 2 * MOST_SHIFT, side + 2 * MOST_SHIFT, 1), int)
    for frame, pair in zip(frames, rows, strict=True):
        for row in pair:
            top, left = rng.integers(2 * MOST_SHIFT + 1, size=2)
            frame[top : top + side, left : left + side] += digits.inputs[row]
    return frames.clip(0, 255).astype("uint8"), np.eye(10, dtype=int)[digits.labels[rows]].sum(1)


def data_for(task: str, mnist: kc.data.Data, seed: int) -> kc.data.Data:
    assert mnist.test is not None
    if task == "affine":
        return mnist
    if task == "pairs":
        train, validation, test = (overlapped(getattr(mnist, k), n) for k, n in PAIRS.items())
        return kc.data.load(train, validation=validation, test=test)
    count = (
        (len(mnist.train) + len(mnist.validation or ())) * int(task.removesuffix("-percent")) // 100
    )
    images, labels = mnist.train.inputs, mnist.train.labels
    x, _, y, _ = train_test_split(
        images, labels, train_size=count, stratify=labels, random_state=seed
    )
    return kc.data.load((x, y), test=(mnist.test.inputs, mnist.test.labels), seed=seed)


def top_accuracy(run: kc.Run, images: np.ndarray, labels: np.ndarray) -> float:
    """The share of images whose highest scores are those of their one or two labels."""
    ranked = np.argsort(-run.predict(images)["scores"])
    if labels.ndim == 1:
        return float(np.mean(ranked[:, 0] == labels))
    return float(np.mean(np.take_along_axis(labels, ranked[:, :2], 1).all(axis=1)))


def task_figures(task: str, run: kc.Run, data: kc.data.Data) -> Iterator[tuple[str, harness.Row]]:
    figures = harness.figures_of(run)
    if task == "affine":
        yield "undistorted", dict(figures)
    for split in ("validation", "test"):
        examples = getattr(data, split)
        images = distorted(examples.inputs) if task == "affine" else examples.inputs
        figures[split] = top_accuracy(run, images, examples.labels)
    yield task, figures


def compare(args: argparse.Namespace) -> None:
    mnist = kc.data.load("mnist", data_dir=args.data_dir)
    for seed in range(args.seeds):
        for task in args.tasks:
            data = data_for(task, mnist, seed)
            for variant in ("default", "pooled"):
                keras.utils.set_random_seed(seed)
                model = kc.models.compact_capsnet(data.train.inputs.shape[1:], 10)
                if variant == "pooled":
                    model = ordinary.pooled(model, data.train.multi_label)
                run = kc.train(
                    data,
                    (args.out or Path("runs/robustness")) / f"{task}-{variant}-{seed}",
                    model=model,
                    augment=["shift"] if task == "affine" else None,
                    epochs=args.epochs or EPOCHS.get(task),
                    seed=seed,
                    resume=True,
                )
                for name, figures in task_figures(task, run, data):
                    harness.record(args.figures, f"mnist-{name}", variant, seed, figures)
                    print(f"{name}, {variant}, seed {seed}: {figures['test']:.2%}", flush=True)


if __name__ == "__main__":
    parser = harness.new_parser(__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--seeds", type=int, default=3, help="default: 3")
    parser.add_argument("--epochs", type=int, help="the default depends on the task")
    harness.launch(parser, compare)
