"""Does a model need the gradient of its coupling? Trains it with and without, at the same seeds.

Only validation scores are compared, since they choose the builders' defaults.
"""

import argparse
from pathlib import Path
from typing import Any, NamedTuple

import keras
from common import harness, isbi, results

import keras_capsules as kc


class Comparison(NamedTuple):
    data: str
    options: dict[str, Any]
    seeds: int = 3


COMPARISONS = {
    "compact_capsnet": Comparison("fashion-mnist", {"epochs": 1}),
    "compact_capsnet-em": Comparison("sample", {"routing": "em", "epochs": 5}),
    "hcapsnet": Comparison("trec", {}),
    "deep_capsnet": Comparison("sample", {"model": "deep_capsnet", "epochs": 5}),
    "segmentation_capsnet": Comparison("membranes", {"epochs": 3}, seeds=2),
}


def trained(
    comparison: Comparison, data_dir: str | None, out: Path, seed: int, gradient: bool
) -> tuple[kc.Run, float]:
    """The run, and its validation accuracy or Dice score."""
    options = {**comparison.options, "seed": seed, "resume": True}
    if comparison.data != "membranes":
        data = kc.data.load(comparison.data, data_dir=data_dir, seed=seed)
        run = kc.train(data, out, coupling_gradient=gradient, rival=False, **options)
        return run, run.metrics["validation_accuracy"]
    batches = isbi.batches(*isbi.read_slices(data_dir), seed)
    keras.utils.set_random_seed(seed)
    steps = options["epochs"] * isbi.STEPS_AN_EPOCH
    model = isbi.compiled("capsules", steps, coupling_gradient=gradient)
    run = kc.train(batches, out, model=model, monitor="iou", **options)
    return run, isbi.dice(run.metrics["validation_iou"])


def compare(args: argparse.Namespace) -> None:
    comparison = COMPARISONS[args.model]
    out = (args.out or Path("runs") / "coupling-gradient") / args.model
    for seed in range(args.seeds or comparison.seeds):
        for variant, gradient in {"full": True, "constant": False}.items():
            folder = out / variant / f"seed-{seed}"
            run, score = trained(comparison, args.data_dir, folder, seed, gradient)
            figures = {"data": comparison.data, "validation": score, "epochs": len(run.history)}
            results.record(args.figures, f"{args.model}-gradient", variant, seed, figures)
            print(f"{variant}, seed {seed}: validation {score:.2%}", flush=True)


if __name__ == "__main__":
    parser = harness.new_parser(__doc__)
    parser.add_argument("model", choices=COMPARISONS)
    parser.add_argument("--seeds", type=int, help="default: 3, or 2 for segmentation_capsnet")
    harness.launch(parser, compare)
