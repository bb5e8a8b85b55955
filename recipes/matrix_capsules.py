"""The matrix capsules of Hinton, Sabour and Frosst 2018: EM routing and the spread loss."""

import argparse
import math
from pathlib import Path
from typing import Any

from common import harness, results

import keras

import keras_capsules as kc

WIDTH = 16  # A pose is a 4×4 matrix.
BATCH_SIZE = 16


def build(shape: tuple[int, ...], classes: int, sizes: list[int], iterations: int) -> keras.Model:
    filters, primary, *hidden = sizes

    def routing(types: int, **options: Any) -> kc.layers.Routing:
        return kc.layers.EMRouting(types, WIDTH, matrix_pose=True, iterations=iterations, **options)

    image = keras.Input(shape, name="image")
    x = keras.layers.Rescaling(1 / 255)(image)
    x = keras.layers.Conv2D(filters, 5, strides=2, activation="relu")(x)
    apart: dict[str, Any] = {"return_activations": True}
    poses, a = kc.layers.PrimaryCapsule2D(
        primary, WIDTH, 1, squash=None, batch_norm=True, flatten=False, **apart
    )(x)
    for types, strides in zip(hidden, (2, 1), strict=True):
        window: dict[str, Any] = {"strides": strides, "padding": "valid", "window": "routed"}
        layer = kc.layers.ConvCapsule2D(types, WIDTH, 3, routing=routing(types), **window, **apart)
        poses, a = layer(poses, activations=a)
    last = routing(classes, coordinate_addition=True, inverse_temperature=0.04)
    capsules = last(poses, activations=a)
    return keras.Model(image, kc.layers.CapsuleLength()(capsules), name="matrix_capsules")


def train(args: argparse.Namespace) -> None:
    accuracies = []
    for seed in range(args.seeds):
        data = kc.data.load(args.data, data_dir=args.data_dir, seed=seed)
        keras.utils.set_random_seed(seed)
        shape = data.train.inputs.shape[1:]
        model = build(shape, len(data.class_names), args.sizes, args.iterations)
        steps = args.epochs * math.ceil(len(data.train) / BATCH_SIZE)
        rate = keras.optimizers.schedules.CosineDecay(args.learning_rate, steps)
        # The gradients grow with the margin, so Adam must soon forget how large they were.
        model.compile(keras.optimizers.Adam(rate, beta_2=0.95), kc.losses.SpreadLoss())
        run = kc.train(
            data,
            (args.out or Path("runs") / "matrix-capsules") / f"seed-{seed}",
            model=model,
            epochs=args.epochs,
            batch_size=BATCH_SIZE,
            callbacks=[kc.callbacks.SpreadSchedule(0.2, 0.5)],
            seed=seed,
            resume=True,
        )
        figures = results.figures_of(run)
        results.record(args.figures, "matrix-capsules", "em", seed, figures)
        accuracies.append(figures["test"])
    results.print_mean(accuracies)


if __name__ == "__main__":
    parser = harness.new_parser(__doc__, seeds=1)
    parser.add_argument("--data", default="sample", help="labelled images (default: sample)")
    parser.add_argument(
        "--sizes",
        type=int,
        nargs=4,
        default=[64, 8, 8, 8],
        metavar=("A", "B", "C", "D"),
        help="filters, and three layers' types (default: 64 8 8 8; the paper's: 64 8 16 16)",
    )
    parser.add_argument("--iterations", type=int, default=2, help="routing passes (default: 2)")
    parser.add_argument("--epochs", type=int, default=10, help="default: 10")
    parser.add_argument("--learning-rate", type=float, default=0.01, help="default: 0.01")
    harness.launch(parser, train)
