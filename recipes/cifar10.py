"""`deep_capsnet` on CIFAR-10, trained with Muon. A tenth of the training images validates.

A first stage only shifts and mirrors the images a little, so the model learns quickly. A second
stage, at half the learning rate, distorts them more, so that it stops overfitting.

`--data-dir` is a folder that holds train/CLASS/*.png and test/CLASS/*.png. Without it, the images
come from TensorFlow Datasets.
"""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

from common import harness, optimizers, results

import keras
import numpy as np

import keras_capsules as kc

LEARNING_RATE, BATCH_SIZE = 1e-2, 128


def in_memory(examples: kc.data.Examples | None) -> kc.data.Examples:
    assert examples is not None
    return replace(examples, inputs=np.asarray(examples.inputs).astype("uint8"))


def build(data: kc.data.Data, passes: int) -> keras.Model:
    classes = len(data.class_names)
    if passes == 1:  # One pass of dynamic routing couples all pairs alike: it does not route.
        routing: kc.layers.Routing = kc.layers.DynamicRouting(classes, 16, iterations=1)
    else:
        routing = kc.layers.ConsistencyRouting(classes, 16)
    return kc.models.deep_capsnet(data.train.inputs.shape[1:], classes, routing=routing)


def stronger_augmentation() -> list[Any]:
    moved = keras.layers.RandomTranslation(0.08, 0.08, "reflect", "nearest")
    erased = keras.layers.RandomErasing((0.5, 0.5), (0.05, 0.2), fill_value=128)
    return ["shift", "flip", moved, erased]


def train(args: argparse.Namespace) -> None:
    data = kc.data.load(args.data_dir or "tfds:cifar10", validation_split=0.1, seed=args.seed)
    # Decoding the files once saves doing so in every epoch.
    data = replace(data, train=in_memory(data.train), validation=in_memory(data.validation))
    out = args.out or Path("runs") / "cifar10"

    def stage(model: keras.Model, name: str, epochs: int, rate: float, augment: Any) -> kc.Run:
        steps = epochs * max(1, len(data.train) // BATCH_SIZE)
        model.compile(optimizers.muon(model, rate, steps), kc.losses.SparseMarginLoss())
        return kc.train(
            data,
            out / f"{name}-epochs-{args.passes}-passes-seed-{args.seed}",
            model=model,
            augment=augment,
            epochs=epochs,
            batch_size=BATCH_SIZE,
            seed=args.seed,
            resume=True,
        )

    keras.utils.set_random_seed(args.seed)
    name, model = str(args.epochs), build(data, args.passes)
    run = stage(model, name, args.epochs, LEARNING_RATE, ["shift", "flip"])
    figures = results.figures_of(run)
    if args.later_epochs:
        keras.utils.set_random_seed(args.seed)
        name, model = f"{name}+{args.later_epochs}", build(data, args.passes)
        model.set_weights(run.model.get_weights())
        run = stage(model, name, args.later_epochs, LEARNING_RATE / 2, stronger_augmentation())
        seconds, figures = figures["epoch_seconds"], results.figures_of(run)
        figures["epoch_seconds"] = min(seconds, figures["epoch_seconds"])
        figures["epochs"] += args.epochs
    variant = f"{'one pass' if args.passes == 1 else 'consistency'}, {name} epochs"
    results.record(args.figures, "cifar10", variant, args.seed, figures)


if __name__ == "__main__":
    parser = harness.new_parser(__doc__)
    parser.add_argument("--epochs", type=int, default=16, help="of the first stage (default: 16)")
    parser.add_argument("--later-epochs", type=int, default=9, help="of the second (default: 9)")
    parser.add_argument("--passes", type=int, choices=(1, 3), default=3, help="default: 3")
    parser.add_argument("--seed", type=int, default=0, help="default: 0")
    harness.launch(parser, train)
