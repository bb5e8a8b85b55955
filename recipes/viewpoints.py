"""Tests on viewpoints that training never showed, with and without shared matrices.

digits: trains on MNIST digits that are only shifted, and tests on distorted ones, like affNIST.
eth-80: trains on the side views of five objects a class, and tests on the other five from above.
Its `--data-dir` holds the 41 views of each object, as CLASS/OBJECT/NAME-POLAR-AZIMUTH.png.

Every model has the trunk of `compact_capsnet`, and the default training settings.
"""

import argparse
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from common import digits, harness, results

import keras
import numpy as np
from PIL import Image

import keras_capsules as kc

Arrays = tuple[np.ndarray, np.ndarray]
DIGIT_FRAME, OBJECT_SIDE, SIDE_VIEW = 40, 32, 90


class Experiment(NamedTuple):
    data: kc.data.Data
    options: dict[str, Any]
    # Test images from familiar viewpoints, and from new ones, which are the data's test split.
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
    held_out = placed, validation.labels
    data = kc.data.load((centred, train.labels), validation=held_out, test=tests["new"])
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
    data = kc.data.load(train, test=new, validation_split=0)
    return Experiment(data, {"augment": ["shift"]}, {"familiar": familiar, "new": new})


EXPERIMENTS = {"digits": shifted_digits, "eth-80": objects}


def build(data: kc.data.Data, share_weights: bool = True) -> keras.Model:
    shape, classes = data.train.inputs.shape[1:], len(data.class_names)
    return kc.models.compact_capsnet(shape, classes, share_weights=share_weights)


MODELS = {
    "cnn": {"model": build, "pooled": True},
    "per-input": partial(build, share_weights=False),
    "shared": build,
    "shared-one-pass": {"model": build, "iterations": 1},
}


def compare_at(seeds: list[int], out: Path, args: argparse.Namespace) -> None:
    data, options, tests = EXPERIMENTS[args.data](args.data_dir, seeds[0])
    options |= {"epochs": args.epochs} if args.epochs else {}
    models = {name: MODELS[name] for name in args.models}
    result = kc.compare(data, out, models, seeds=seeds, resume=True, **options)
    print(result)
    title = f"{args.data}-{args.epochs}-epochs" if args.epochs else args.data
    images, labels = tests["familiar"]
    for name, seed, run in results.runs_of(result):
        familiar = results.accuracy(run.predict(images)["scores"], labels)
        print(f"{name}, seed {seed}: {familiar:.2%} on familiar views", flush=True)
        row = {"familiar": familiar, "new": run.metrics["test_accuracy"]} | results.cost_of(run)
        row |= results.leads_of(result, name, "cnn")
        results.record(args.figures, f"{title}-viewpoints", name, seed, row)


def compare(args: argparse.Namespace) -> None:
    out = (args.out or Path("runs") / "viewpoints") / f"{args.data}-{args.epochs or 'default'}"
    if args.data == "digits":
        compare_at(list(range(args.seeds)), out, args)
    else:  # Each seed tests on other objects, and one comparison has one test set.
        for seed in range(args.seeds):
            compare_at([seed], out / f"draw-{seed}", args)


if __name__ == "__main__":
    parser = harness.new_parser(__doc__, models=list(MODELS), seeds=3)
    parser.add_argument("data", choices=EXPERIMENTS)
    parser.add_argument("--epochs", type=int, help="default: 1 for digits, 30 for eth-80")
    harness.launch(parser, compare)
