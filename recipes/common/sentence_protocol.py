"""Trains the default text model once a seed, or once a fold, and reports the mean test accuracy."""

import argparse
import time
from functools import partial
from pathlib import Path

import keras_capsules as kc
from common import harness, results


def main(benchmark: str, cross_validate: bool = False) -> None:
    parser = harness.new_parser(__doc__)
    parser.add_argument("--vectors", help="a file of pretrained word vectors")
    parser.add_argument("--routing", default="hyperplane")
    parser.add_argument(
        "--runs",
        type=int,
        choices=range(1, 11),
        default=10 if cross_validate else 3,
        help=f"how many {'folds' if cross_validate else 'seeds'} (default: %(default)s)",
    )
    parser.add_argument("--epochs", type=int, help="the default suits the data's size")
    parser.add_argument("--validation-split", type=float, default=0.2, help="default: 0.2")
    parser.add_argument(
        "--tf-idf", action="store_true", help="train a linear model on TF-IDF instead"
    )
    harness.launch(parser, partial(reproduce, benchmark, cross_validate))


def reproduce(benchmark: str, cross_validate: bool, args: argparse.Namespace) -> None:
    if not args.validation_split:
        raise kc.InputError(
            "The recipe chooses on validation data. Give --validation-split above 0."
        )
    out = args.out or Path("runs") / f"{benchmark}-{args.routing}"
    accuracies = []
    for index in range(args.runs):
        name, fold, seed = ("fold", index, 0) if cross_validate else ("seed", None, index)
        data = kc.data.load(
            benchmark,
            data_dir=args.data_dir,
            fold=fold,
            validation_split=args.validation_split,
            seed=seed,
        )
        if args.tf_idf:
            began = time.monotonic()
            figures = {split: found["accuracy"] for split, found in kc.tf_idf_scores(data).items()}
            figures["seconds"] = time.monotonic() - began
        else:
            run = kc.train(
                data,
                out / f"{name}-{index}",
                routing=args.routing,
                vectors=args.vectors,
                epochs=args.epochs,
                seed=seed,
                resume=True,
            )
            figures = results.figures_of(run)
        variant = "tf-idf" if args.tf_idf else args.routing
        results.record(args.figures, benchmark, variant, index, figures)
        accuracies.append(figures["test"])
        print(f"{name.title()} {index}: test accuracy {accuracies[-1]:.2%}", flush=True)
    results.print_mean(accuracies)
