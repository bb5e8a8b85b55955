"""Trains the default text model on a few rows of a table, beside its controls and TF-IDF.

All learn from the same rows, and are tested on all the others, or on --test.
"""

import argparse
from pathlib import Path

from common import harness, results, sources

import numpy as np

import keras_capsules as kc


def chosen_rows(count: int, total: int, first: bool) -> np.ndarray:
    """Marks the rows to learn from. They are the same at every seed."""
    if not 0 < count < total:
        raise kc.InputError(f"--rows must be from 1 to {total - 1}, to leave some to test on.")
    order = np.arange(total) if first else np.random.default_rng(0).permutation(total)
    return np.isin(np.arange(total), order[:count])


def compare(args: argparse.Namespace) -> None:
    table = kc.data.load(args.table, validation_split=0).train
    few = chosen_rows(args.rows, len(table), args.first)
    test = args.test or sources.subset(table, ~few)
    result = kc.compare(
        lambda seed: kc.data.load(sources.subset(table, few), test=test, seed=seed),
        args.out or Path("runs") / f"few-{args.table.stem}",
        {"default": "capsules", "one-pass": "one-pass", "pooled": "pooled", "tf-idf": "baseline"},
        seeds=args.seeds,
        resume=True,
    )
    print(result, kc.load_comparison(result.path, metric="macro_f1"), sep="\n\n")
    results.check_whole(result)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, help="texts, with one label each")
    parser.add_argument("--rows", type=int, required=True, help="how many to learn from")
    parser.add_argument("--first", action="store_true", help="take the first rows, not random ones")
    parser.add_argument("--test", help="a table to test on")
    parser.add_argument("--seeds", type=int, default=3, help="default: 3")
    parser.add_argument("--out", type=Path, help="the default is a folder in runs/")
    harness.launch(parser, compare)
