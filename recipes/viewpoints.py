"""Tests on viewpoints that training never showed, with and without shared matrices.

digits: trains on MNIST digits that are only shifted, and tests on distorted ones, like affNIST.
eth-80: trains on the side views of five objects a class, and tests on the other five from above.
Its `--data-dir` holds the 41 views of each object, as CLASS/OBJECT/NAME-POLAR-AZIMUTH.png.

Every model has the trunk of `compact_capsnet`, and the default training settings.
"""

import argparse
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
from common import convnets, digits, harness, results
from PIL import Image

import keras_capsules as kc

Arrays = tuple[np.ndarray, np.ndarray]
MODELS = ("per-input", "shared", "shared-one-pass", "cnn")
DIGIT_FRAME, OBJECT_SIDE, SIDE_VIEW = 40, 32, 90


class Experiment(NamedTuple):
    data: kc.data.Data
    options: dict[str, Any]
    # Test images from familiar viewpoints, and from new ones.
    tests: dict[str, Arrays]


def shifted_digits(data_dir: str | None, seed: int) -> Experiment:
    """The best epoch is chosen on shifted digits, so nothing learns of the distortions."""
    mnist, rng = kc.data.load("mnist", data_dir=data_dir), np.random.default_rng(0)
    train, validation, test = mnist.train, mnist.validation, mnist.test
    assert validation is not None
    assert test is not None
    margin = (DIGIT_FRAME - digits.SIDE) // 2
    centred = np.pad(train.inputs, [(0, 0), (margin, margin), (margin, margin), (0, 0)])
    placed = digits.placed(validation.inputs, DIGIT_FRAME, rng)
    tests = {
        "familiar": (digits.placed(test.inputs, DIGIT_FRAME, rng), test.labels),
        "new": (digits.distorted(test.inputs, DIGIT_FRAME, rng), test.labels),
    }
    reach = margin / DIGIT_FRAME
    shift = keras.layers.RandomTranslation(reach, reach, "constant", "nearest")
    data = kc.data.load((centred, train.labels), validation=(placed, validation.labels))
    return Experiment(data, {"augment": [shift], "epochs": 1}, tests)


def objects(data_dir: str | None, seed: int) -> Experiment:
    """The seed draws the objects. Too few are left to validate on, so the last epoch is kept."""
    folder = harness.data_folder(data_dir, "ETH-80's classes")
    files = sorted(folder.glob("*/*/*-[0-9][0-9][0-9]-[0-9][0-9][0-9].png"))
    if not files:
        raise kc.InputError(f"{folder} has no CLASS/OBJECT/NAME-POLAR-AZIMUTH.png files.")
    greys = (Image.open(file).convert("L").resize((OBJECT_SIDE, OBJECT_SIDE)) for file in files)
    images = np.stack([np.asarray(grey) for grey in greys])[..., None]
    classes, labels = np.unique([file.parent.parent.name for file in files], return_inverse=True)
    rng, known = np.random.default_rng(seed), set()
    for name in classes:
        own = sorted({file.parent for file in files if file.parent.parent.name == name})
        known |= {own[at] for at in rng.permutation(len(own))[: len(own) // 2]}
    is_known = np.array([file.parent in known for file in files])
    is_side = np.array([int(file.stem.split("-")[-2]) == SIDE_VIEW for file in files])
    train, familiar, new = (
        (images[rows], labels[rows])
        for rows in (is_known & is_side, ~is_known & is_side, ~is_known & ~is_side)
    )
    data = kc.data.load(train, validation_split=0)
    return Experiment(data, {"augment": ["shift"]}, {"familiar": familiar, "new": new})


EXPERIMENTS = {"digits": shifted_digits, "eth-80": objects}


def build(name: str, data: kc.data.Data) -> keras.Model:
    classes = len(data.class_names)
    one_pass = kc.layers.ConsistencyRouting(classes, 16, iterations=1, coupling_gradient=False)
    model = kc.models.compact_capsnet(
        data.train.inputs.shape[1:],
        classes,
        routing=one_pass if name == "shared-one-pass" else "consistency",
        share_weights=name != "per-input",
    )
    return convnets.pooled(model) if name == "cnn" else model


def trained(name: str, experiment: Experiment, seed: int, args: argparse.Namespace) -> kc.Run:
    options = experiment.options | ({"epochs": args.epochs} if args.epochs else {})
    out = args.out or Path("runs") / "viewpoints"
    folder = out / f"{args.data}-{args.epochs or 'default'}" / name / f"seed-{seed}"
    keras.utils.set_random_seed(seed)
    model = build(name, experiment.data)
    return kc.train(experiment.data, folder, model=model, seed=seed, resume=True, **options)


def compare(args: argparse.Namespace) -> None:
    title = f"{args.data}-{args.epochs}-epochs" if args.epochs else args.data
    for seed in range(args.seeds):
        experiment = EXPERIMENTS[args.data](args.data_dir, seed)
        for name in args.models:
            run = trained(name, experiment, seed, args)
            figures = {
                views: results.accuracy(run.predict(images)["scores"], labels)
                for views, (images, labels) in experiment.tests.items()
            }
            row = figures | results.cost_of(run)
            results.record(args.figures, f"{title}-viewpoints", name, seed, row)
            shown = ", ".join(f"{share:.2%} on {views} views" for views, share in figures.items())
            print(f"{name}, seed {seed}: {shown}", flush=True)


if __name__ == "__main__":
    parser = harness.new_parser(__doc__, models=MODELS, seeds=3)
    parser.add_argument("data", choices=EXPERIMENTS)
    parser.add_argument("--epochs", type=int, help="default: 1 for digits, 30 for eth-80")
    harness.launch(parser, compare)
