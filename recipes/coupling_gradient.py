"""Does a model need the gradient of its coupling? Trains it with and without, at the same seeds.

Only validation scores are recorded, since they choose the builders' defaults. The comparison that
is printed above them is on the test data.
"""

import argparse
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from common import harness, isbi, results

import keras

import keras_capsules as kc


class Comparison(NamedTuple):
    data: str
    options: dict[str, Any]
    seeds: int = 3


COMPARISONS = {
    "compact_capsnet": Comparison("fashion-mnist", {"epochs": 1}),
    "compact_capsnet-em": Comparison("sample", {"routing": "em", "epochs": 5}),
    "hcapsnet": Comparison("trec", {"model": "hcapsnet"}),
    "deep_capsnet": Comparison("sample", {"model": "deep_capsnet", "epochs": 5}),
    "segmentation_capsnet": Comparison("membranes", {"epochs": 3}, seeds=2),
}
GRADIENTS = {"full": True, "constant": False}


def segmenter(gradient: bool, epochs: int, _: kc.data.Batches) -> keras.Model:
    return isbi.compiled("capsules", epochs * isbi.STEPS_AN_EPOCH, coupling_gradient=gradient)


def compare(args: argparse.Namespace) -> None:
    name, options, seeds = COMPARISONS[args.model]
    out = (args.out or Path("runs") / "coupling-gradient") / args.model
    options = options | {"seeds": args.seeds or seeds, "resume": True}
    if name == "membranes":
        batches = partial(isbi.batches, *isbi.read_slices(args.data_dir))
        functions = {k: partial(segmenter, v, options["epochs"]) for k, v in GRADIENTS.items()}
        result = kc.compare(batches, out, functions, monitor="iou", **options)
    else:
        load = partial(kc.data.load, name, data_dir=args.data_dir)
        settings = {k: {"coupling_gradient": v} for k, v in GRADIENTS.items()}
        result = kc.compare(lambda seed: load(seed=seed), out, settings, **options)
    print(result)
    for variant, seed, run in results.runs_of(result):
        score = run.metrics[f"validation_{result.metric}"]
        score = isbi.dice(score) if name == "membranes" else score
        figures = {"data": name, "validation": score, "epochs": len(run.history)}
        results.record(args.figures, f"{args.model}-gradient", variant, seed, figures)
        print(f"{variant}, seed {seed}: validation {score:.2%}")


if __name__ == "__main__":
    parser = harness.new_parser(__doc__)
    parser.add_argument("model", choices=COMPARISONS)
    parser.add_argument("--seeds", type=int, help="default: 3, or 2 for segmentation_capsnet")
    harness.launch(parser, compare)
