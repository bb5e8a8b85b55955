"""Trains the default text model once a seed, or once a fold, and reports the mean test accuracy.

Run the same command again to resume.
"""

import argparse
import statistics
from pathlib import Path

import keras_capsules as kc


def main(benchmark: str, cross_validate: bool = False) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--vectors", help="a file of pretrained word vectors")
    parser.add_argument("--routing", default="hyperplane")
    parser.add_argument("--data-dir", help="the publisher's files, in place of a download")
    parser.add_argument("--out", type=Path, help=f"default: runs/{benchmark}-ROUTING")
    parser.add_argument(
        "--runs",
        type=int,
        choices=range(1, 11),
        default=10 if cross_validate else 3,
        help=f"how many {'folds' if cross_validate else 'seeds'} (default: %(default)s)",
    )
    parser.add_argument("--epochs", type=int, help="the default suits the data's size")
    args = parser.parse_args()
    try:
        reproduce(benchmark, cross_validate, args)
    except (kc.InputError, OSError, ModuleNotFoundError) as error:
        parser.exit(2, f"Error: {error}\n")


def reproduce(benchmark: str, cross_validate: bool, args: argparse.Namespace) -> None:
    out = args.out or Path("runs") / f"{benchmark}-{args.routing}"
    accuracies = []
    for index in range(args.runs):
        name, fold, seed = ("fold", index, 0) if cross_validate else ("seed", None, index)
        run = kc.train(
            kc.data.load(benchmark, data_dir=args.data_dir, fold=fold, seed=seed),
            out / f"{name}-{index}",
            routing=args.routing,
            vectors=args.vectors,
            epochs=args.epochs,
            seed=seed,
            resume=True,
        )
        accuracies.append(run.metrics["test_accuracy"])
        print(f"{name.title()} {index}: test accuracy {accuracies[-1]:.2%}", flush=True)
    if len(accuracies) > 1:
        print(f"Mean: {statistics.mean(accuracies):.2%} ± {statistics.stdev(accuracies):.2%}")
