"""Image models for accuracy before speed: capsules on a residual trunk, trained with Muon.

A tenth of the training images validates. The model is scored on each image as it is, and on the
mean of its scores for shifted and mirrored views of the image.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from common import harness, optimizers, results
from common.convnets import conv_block

import keras
import numpy as np
from keras import layers

import keras_capsules as kc

LEARNING_RATE, BATCH_SIZE = 1e-2, 128
# Of the views, in rows down and columns right.
SHIFTS = ((0, 0), (-1, -1), (-1, 1), (1, -1), (1, 1))


@dataclass(frozen=True)
class Recipe:
    width: int
    epochs: int
    augment: list[str]
    distortion: Callable[[], keras.Layer]


RECIPES = {
    "fashion-mnist": Recipe(
        width=32,
        epochs=21,
        augment=["shift", "flip"],
        distortion=lambda: layers.RandomErasing((0.5, 0.5), (0.02, 0.3), value_range=(0, 1)),
    ),
    "mnist": Recipe(
        width=24,
        epochs=20,
        augment=["shift"],
        distortion=lambda: keras.Sequential(
            [
                layers.RandomRotation(15 / 360, fill_mode="constant"),
                layers.RandomZoom(0.12, 0.12, fill_mode="constant"),
            ]
        ),
    ),
}


def build(recipe: Recipe) -> keras.Model:
    image, width = keras.Input((28, 28, 1), name="image"), recipe.width
    x = recipe.distortion()(layers.Rescaling(1 / 255)(image))
    for filters in (width, 2 * width):
        x = conv_block(conv_block(x, filters), 2 * filters, pool=True)
    x = layers.Add()([x, conv_block(conv_block(x, 4 * width), 4 * width)])
    x = kc.layers.PrimaryCapsule2D(16, 8, 3, strides=2, batch_norm=True)(x)
    x = kc.layers.ConsistencyRouting(10, 16)(x)
    return keras.Model(image, kc.layers.CapsuleLength()(x), name="residual_capsnet")


def views_of(images: np.ndarray, mirror: bool) -> list[np.ndarray]:
    height, width = images.shape[1:3]
    # The edge repeats into the gap, as it does in training.
    padded = np.pad(images, ((0, 0), (1, 1), (1, 1), (0, 0)), "edge")
    views = [padded[:, 1 - down :, 1 - right :][:, :height, :width] for down, right in SHIFTS]
    return views + [view[:, :, ::-1] for view in views] if mirror else views


def averaged_accuracy(run: kc.Run, examples: kc.data.Examples, mirror: bool) -> float:
    views = views_of(np.asarray(examples.inputs), mirror)
    scores = np.mean([run.predict(view)["scores"] for view in views], axis=0)
    return results.accuracy(scores, examples.labels)


def train(args: argparse.Namespace) -> None:
    name, recipe = args.benchmark, RECIPES[args.benchmark]
    data = kc.data.load(name, data_dir=args.data_dir, validation_split=0.1, seed=args.seed)
    keras.utils.set_random_seed(args.seed)
    model, epochs = build(recipe), args.epochs or recipe.epochs
    steps = epochs * max(1, len(data.train) // BATCH_SIZE)
    model.compile(optimizers.muon(model, LEARNING_RATE, steps), kc.losses.SparseMarginLoss())
    run = kc.train(
        data,
        (args.out or Path("runs") / f"{name}-best") / f"seed-{args.seed}",
        model=model,
        augment=recipe.augment,
        epochs=epochs,
        batch_size=BATCH_SIZE,
        # The last epochs differ by a few images, so accuracy would choose among them by luck.
        monitor="loss",
        seed=args.seed,
        resume=True,
    )
    figures = results.figures_of(run)
    results.record(args.figures, f"{name}-best", "residual", args.seed, figures)

    assert data.validation is not None
    assert data.test is not None
    for split, examples in (("validation", data.validation), ("test", data.test)):
        figures[split] = averaged_accuracy(run, examples, mirror="flip" in recipe.augment)
        print(f"Averaged over views: {split} accuracy {figures[split]:.2%}")
    results.record(args.figures, f"{name}-best", "residual, views", args.seed, figures)


if __name__ == "__main__":
    parser = harness.new_parser(__doc__)
    parser.add_argument("benchmark", choices=RECIPES)
    parser.add_argument("--seed", type=int, default=0, help="default: 0")
    parser.add_argument("--epochs", type=int, help="the default depends on the benchmark")
    harness.launch(parser, train)
