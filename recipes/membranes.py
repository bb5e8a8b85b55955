"""Segments cell membranes in the ISBI 2012 images, with `segmentation_capsnet` or with a U-Net.

`--data-dir` holds image/0.png to 29.png and label/0.png to 29.png, where 0 marks membrane. They are
consecutive slices, so they are split in blocks: 20 train, 4 validate and the last 6 test. Both
models get the same crops, optimiser and schedule, and keep the epoch that validates best.
"""

import argparse
from functools import partial
from pathlib import Path

from common import harness, isbi, results

import numpy as np
from matplotlib.figure import Figure

import keras_capsules as kc

TITLES = {"capsules": "Capsules", "u-net": "U-Net"}


def picture(image: np.ndarray, masks: dict[str, np.ndarray]) -> Figure:
    figure = Figure((2.4 * (len(masks) + 1), 2.65), layout="constrained")
    panels = {"Test slice": image[..., 0]} | {name: 1 - mask for name, mask in masks.items()}
    for axes, (title, panel) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        axes.imshow(panel[:256, :256], cmap="gray")
        axes.set(title=title, xticks=[], yticks=[])
    return figure


def compare(args: argparse.Namespace) -> None:
    images, masks = isbi.read_slices(args.data_dir)
    out = (args.out or Path("runs") / "membranes") / f"{args.epochs}-epochs-seed-{args.seed}"
    steps = args.epochs * isbi.STEPS_AN_EPOCH
    models = {name: lambda _, name=name: isbi.compiled(name, steps) for name in args.models}
    options = {"seeds": [args.seed], "epochs": args.epochs, "monitor": "iou"}
    result = kc.compare(partial(isbi.batches, images, masks), out, models, resume=True, **options)
    print(result)
    shown = {"Labels": masks[-1]}
    for name, seed, run in results.runs_of(result):
        figures = results.cost_of(run)
        for split in ("validation", "test"):
            figures[split] = isbi.dice(run.metrics[f"{split}_iou"])
            print(f"{name}: {split} Dice {figures[split]:.2%}")
        results.record(args.figures, "membranes", name, seed, figures)
        [scores] = run.predict(images[-2:]).values()
        shown[TITLES[name]] = scores[-1].argmax(axis=-1)
    picture(images[-1], shown).savefig(out / "predictions.png", dpi=100)
    print(f"The predictions are drawn in {out / 'predictions.png'}")


if __name__ == "__main__":
    parser = harness.new_parser(__doc__, models=list(TITLES))
    parser.add_argument("--epochs", type=int, default=8, help="of 100 steps each (default: 8)")
    parser.add_argument("--seed", type=int, default=0, help="default: 0")
    harness.launch(parser, compare)
