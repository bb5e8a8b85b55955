"""Image models for accuracy before speed: capsules on a residual trunk, trained with Muon.

A tenth of the training images validates. The model is scored on each image as it is, and on the
mean of its scores for several views of the image.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import harness
import keras
import muon
import views
from keras import layers

import keras_capsules as kc

LEARNING_RATE, TURN, BATCH_SIZE = 1e-2, 1.5, 128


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


def convolution(x: keras.KerasTensor, filters: int, pool: bool = False) -> keras.KerasTensor:
    x = layers.Conv2D(filters, 3, padding="same", use_bias=False)(x)
    # Pooling first leaves a quarter as much to normalise.
    x = layers.MaxPooling2D()(x) if pool else x
    return layers.ReLU()(layers.BatchNormalization(momentum=0.9)(x))


def build(recipe: Recipe) -> keras.Model:
    image, width = keras.Input((28, 28, 1), name="image"), recipe.width
    x = recipe.distortion()(layers.Rescaling(1 / 255)(image))
    for filters in (width, 2 * width):
        x = convolution(convolution(x, filters), 2 * filters, pool=True)
    x = layers.Add()([x, convolution(convolution(x, 4 * width), 4 * width)])
    x = kc.layers.PrimaryCapsule2D(16, 8, 3, strides=2, batch_norm=True)(x)
    x = kc.layers.ConsistencyRouting(10, 16)(x)
    return keras.Model(image, kc.layers.CapsuleLength()(x), name="residual_capsnet")


def train(args: argparse.Namespace) -> None:
    name, recipe = args.benchmark, RECIPES[args.benchmark]
    data = kc.data.load(name, data_dir=args.data_dir, validation_split=0.1, seed=args.seed)
    keras.utils.set_random_seed(args.seed)
    model, epochs = build(recipe), args.epochs or recipe.epochs
    steps = epochs * max(1, len(data.train) // BATCH_SIZE)
    model.compile(muon.for_model(model, LEARNING_RATE, TURN, steps), kc.losses.SparseMarginLoss())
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
    figures = harness.figures_of(run)
    harness.record(args.figures, f"{name}-best", "residual", args.seed, figures)

    assert data.validation is not None
    assert data.test is not None
    for split, examples in (("validation", data.validation), ("test", data.test)):
        figures[split] = views.averaged_accuracy(run, examples, mirror="flip" in recipe.augment)
        print(f"Averaged over views: {split} accuracy {figures[split]:.2%}")
    harness.record(args.figures, f"{name}-best", "residual, views", args.seed, figures)


if __name__ == "__main__":
    parser = harness.new_parser(__doc__)
    parser.add_argument("benchmark", choices=RECIPES)
    parser.add_argument("--seed", type=int, default=0, help="default: 0")
    parser.add_argument("--epochs", type=int, help="the default depends on the benchmark")
    harness.launch(parser, train)
