"""Trains the default text model once a seed, or once a fold, and reports the mean test accuracy."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from common import harness, results

import numpy as np

import keras_capsules as kc

FOLDS = 10


def main(benchmark: str, cross_validate: bool = False) -> None:
    parser = harness.new_parser(__doc__)
    parser.add_argument("--vectors", help="a file of pretrained word vectors")
    parser.add_argument("--routing", default="hyperplane")
    parser.add_argument(
        "--runs",
        type=int,
        choices=range(1, FOLDS + 1),
        default=FOLDS if cross_validate else 3,
        help=f"how many {'folds' if cross_validate else 'seeds'} (default: %(default)s)",
    )
    parser.add_argument("--epochs", type=int, help="the default suits the data's size")
    parser.add_argument("--validation-split", type=float, default=0.2, help="default: 0.2")
    parser.add_argument(
        "--tf-idf", action="store_true", help="train a linear model on TF-IDF instead"
    )
    harness.launch(parser, partial(reproduce, benchmark, cross_validate))


def first_folds(load: Callable[..., kc.data.Data], count: int) -> Any:
    """Some of the ten folds, as `kc.compare` takes them. Copies of a text share a fold."""
    if count == FOLDS:
        return FOLDS
    texts = load(validation_split=0).train.inputs
    tests: Any = (load(fold=fold).test for fold in range(count))
    held = (np.array([text in own for text in texts]) for own in (set(x.inputs) for x in tests))
    return [(~rows, rows) for rows in held]


def reproduce(benchmark: str, cross_validate: bool, args: argparse.Namespace) -> None:
    if not args.validation_split:
        raise kc.InputError(
            "The recipe chooses on validation data. Give --validation-split above 0."
        )
    variant = "tf-idf" if args.tf_idf else args.routing
    out = args.out or Path("runs") / f"{benchmark}-{variant}"
    load = partial(
        kc.data.load, benchmark, data_dir=args.data_dir, validation_split=args.validation_split
    )
    settings = {"routing": args.routing, "vectors": args.vectors, "epochs": args.epochs}
    models = {variant: "baseline" if args.tf_idf else settings}
    if cross_validate:  # A comparison cannot be resumed with more folds.
        folds = first_folds(load, args.runs)
        result = kc.compare(load(), out / f"{args.runs}-folds", models, folds, resume=True)
    else:
        result = kc.compare(lambda seed: load(seed=seed), out, models, seeds=args.runs, resume=True)
    print(result)
    results.check_whole(result)
    for index in range(args.runs if args.figures else 0):
        fold, seed = (index, 0) if cross_validate else (0, index)
        if args.tf_idf:  # A comparison keeps no validation score of a baseline.
            data = load(fold=fold if cross_validate else None, seed=seed)
            row = {
                "validation": kc.tf_idf_scores(data)["validation"]["accuracy"],
                "test": result.scores[variant][fold, seed],
                "seconds": results.seconds_of(result, variant, fold, seed),
            }
        else:
            row = results.figures_of(result.run(variant, fold, seed))
        results.record(args.figures, benchmark, variant, index, row)
