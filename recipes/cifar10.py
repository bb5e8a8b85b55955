"""`deep_capsnet` on CIFAR-10, trained with Muon. A tenth of the training images validates.

`--data-dir` is a folder that holds train/CLASS/*.png and test/CLASS/*.png. Without it, the images
come from TensorFlow Datasets.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import harness
import keras
import muon
import numpy as np

import keras_capsules as kc

LEARNING_RATE, TURN, BATCH_SIZE = 1e-2, 1.5, 128


def in_memory(examples: kc.data.Examples | None) -> kc.data.Examples:
    assert examples is not None
    return replace(examples, inputs=np.asarray(examples.inputs).astype("uint8"))


def train(args: argparse.Namespace) -> None:
    data = kc.data.load(args.data_dir or "tfds:cifar10", validation_split=0.1, seed=args.seed)
    # Decoding the files once saves doing so in every epoch.
    data = replace(data, train=in_memory(data.train), validation=in_memory(data.validation))
    keras.utils.set_random_seed(args.seed)
    classes = len(data.class_names)
    if args.passes == 1:  # One pass of dynamic routing couples all pairs alike: it does not route.
        variant, routing = "one pass", kc.layers.DynamicRouting(classes, 16, iterations=1)
    else:
        variant, routing = "consistency", kc.layers.ConsistencyRouting(classes, 16)
    model = kc.models.deep_capsnet(data.train.inputs.shape[1:], classes, routing=routing)
    steps = args.epochs * max(1, len(data.train) // BATCH_SIZE)
    model.compile(muon.for_model(model, LEARNING_RATE, TURN, steps), kc.losses.SparseMarginLoss())
    name = f"{args.epochs}-epochs-{args.passes}-passes-seed-{args.seed}"
    run = kc.train(
        data,
        (args.out or Path("runs") / "cifar10") / name,
        model=model,
        augment=["shift", "flip"],
        epochs=args.epochs,
        batch_size=BATCH_SIZE,
        seed=args.seed,
        resume=True,
    )
    variant = f"{variant}, {args.epochs} epochs"
    harness.record(args.figures, "cifar10", variant, args.seed, harness.figures_of(run))


if __name__ == "__main__":
    parser = harness.new_parser(__doc__)
    parser.add_argument("--epochs", type=int, default=16, help="default: 16")
    parser.add_argument("--passes", type=int, choices=(1, 3), default=3, help="default: 3")
    parser.add_argument("--seed", type=int, default=0, help="default: 0")
    harness.launch(parser, train)
