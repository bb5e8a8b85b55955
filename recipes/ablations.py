"""Compares the default model with a pooled baseline on the same trunk, and with its ablations.

The default and the pooled model each get the better of two learning rates, on seed 0's validation
data. The ablations take the default's.
"""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

from common import harness, results

import keras_capsules as kc

LEARNING_RATES = {"fashion-mnist": (4e-3, 1e-2), "trec": (6e-3, 2e-3)}
EPOCHS = {"fashion-mnist": 4, "trec": 25}
TUNED: dict[str, dict[str, Any]] = {"default": {}, "pooled": {"pooled": True}}
USUAL: dict[str, Any] = {"one-pass": {"iterations": 1}, "dynamic": {"routing": "dynamic"}}
NO_PENALTY = kc.layers.HyperplaneRouting(6, 16, scale_by_count=True, normal_regularizer=None)
ABLATIONS = {"fashion-mnist": USUAL, "trec": USUAL | {"no-penalty": {"routing": NO_PENALTY}}}


def compare(args: argparse.Namespace) -> None:
    name, out = args.benchmark, args.out or Path("runs") / f"{args.benchmark}-ablations"
    compared = partial(
        kc.compare,
        lambda seed: kc.data.load(name, data_dir=args.data_dir, seed=seed),
        resume=True,
        vectors=args.vectors,
        model="hcapsnet" if name == "trec" else None,
        epochs=args.epochs or EPOCHS[name],
    )

    def best_rate(variant: str) -> float:
        tried = {str(x): TUNED[variant] | {"learning_rate": x} for x in LEARNING_RATES[name]}
        runs = results.runs_of(compared(out / f"{variant}-rates", tried, seeds=1))
        scores = {float(rate): run.metrics["validation_accuracy"] for rate, _, run in runs}
        return max(scores, key=scores.__getitem__)

    rates = {variant: best_rate(variant) for variant in TUNED}
    models = {
        variant: settings | {"learning_rate": rates.get(variant, rates["default"])}
        for variant, settings in (TUNED | ABLATIONS[name]).items()
    }
    result = compared(out / "models", models, seeds=args.seeds)
    print(result)
    for variant, seed, run in results.runs_of(result):
        row = results.figures_of(run) | {"learning_rate": models[variant]["learning_rate"]}
        results.record(args.figures, f"{name}-ablations", variant, seed, row)


if __name__ == "__main__":
    parser = harness.new_parser(__doc__, seeds=3)
    parser.add_argument("benchmark", choices=ABLATIONS)
    parser.add_argument("--vectors", help="for trec, a file of pretrained word vectors")
    parser.add_argument("--epochs", type=int, help="default: 4 for images, 25 for text")
    harness.launch(parser, compare)
