"""Image models for accuracy before speed: capsules on a residual trunk.

A tenth of the training images validates. The optimiser and its schedule are the defaults.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import harness
import keras
from keras import layers

import keras_capsules as kc

LEARNING_RATE, BATCH_SIZE = 1e-2, 128


@dataclass(frozen=True)
class Recipe:
    epochs: int
    augment: list[str]
    distortion: Callable[[], keras.Layer]


RECIPES = {
    "fashion-mnist": Recipe(
        epochs=24,
        augment=["shift", "flip"],
        distortion=lambda: layers.RandomErasing((0.5, 0.5), (0.02, 0.3), value_range=(0, 1)),
    ),
    "mnist": Recipe(
        epochs=12,
        augment=["shift"],
        distortion=lambda: layers.RandomRotation(12 / 360, fill_mode="constant"),
    ),
}


def convolution(x: keras.KerasTensor, filters: int, pool: bool = False) -> keras.KerasTensor:
    x = layers.Conv2D(filters, 3, padding="same", use_bias=False)(x)
    # Pooling first leaves a quarter as much to normalise.
    x = layers.MaxPooling2D()(x) if pool else x
    return layers.ReLU()(layers.BatchNormalization(momentum=0.9)(x))


def build(recipe: Recipe) -> keras.Model:
    image = keras.Input((28, 28, 1), name="image")
    x = convolution(recipe.distortion()(layers.Rescaling(1 / 255)(image)), 32)
    for filters in (64, 128):
        x = convolution(x, filters, pool=True)
        x = layers.Add()([x, convolution(convolution(x, filters), filters)])
    x = kc.layers.PrimaryCapsule2D(16, 8, 3, strides=2, batch_norm=True)(x)
    x = kc.layers.ConsistencyRouting(10, 16)(x)
    return keras.Model(image, kc.layers.CapsuleLength()(x), name="residual_capsnet")


def train(args: argparse.Namespace) -> None:
    name, recipe = args.benchmark, RECIPES[args.benchmark]
    data = kc.data.load(name, data_dir=args.data_dir, validation_split=0.1, seed=args.seed)
    keras.utils.set_random_seed(args.seed)
    run = kc.train(
        data,
        (args.out or Path("runs") / f"{name}-best") / f"seed-{args.seed}",
        model=build(recipe),
        augment=recipe.augment,
        epochs=args.epochs or recipe.epochs,
        batch_size=BATCH_SIZE,
        learning_rate=LEARNING_RATE,
        seed=args.seed,
        resume=True,
    )
    harness.record(args.figures, f"{name}-best", "residual", args.seed, harness.figures_of(run))


if __name__ == "__main__":
    parser = harness.new_parser(__doc__)
    parser.add_argument("benchmark", choices=RECIPES)
    parser.add_argument("--seed", type=int, default=0, help="default: 0")
    parser.add_argument("--epochs", type=int, help="the default depends on the benchmark")
    harness.launch(parser, train)
