"""Adds 10 classes of 10 examples to a run of Banking77's other 67, and also trains from scratch."""

import argparse
import time
from pathlib import Path

from common import harness, results, sources

import numpy as np

import keras_capsules as kc

_NEW_CLASSES, _EXAMPLES_EACH = 10, 10


def compare(args: argparse.Namespace) -> None:
    folder = harness.data_folder(args.data_dir, "the publisher's files")
    rng = np.random.default_rng(args.seed)
    table = kc.data.load(folder / "train.csv", validation_split=0).train
    names = np.array(table.class_names)
    new = rng.choice(len(names), _NEW_CLASSES, replace=False)
    old_rows = np.flatnonzero(~np.isin(table.labels, new))
    drawn = (rng.permutation(np.flatnonzero(table.labels == label)) for label in new)
    all_rows = np.concatenate([old_rows, *(rows[:_EXAMPLES_EACH] for rows in drawn)])

    def data(rows: np.ndarray) -> kc.data.Data:
        return kc.data.load(sources.subset(table, rows), seed=args.seed)

    model = Path(args.backbone).name if args.backbone else "default"
    out = (args.out or Path("runs")) / f"new-classes-{model}" / f"seed-{args.seed}"
    usual = {"backbone": args.backbone, "seed": args.seed, "resume": True, "rival": False}
    old = kc.train(data(old_rows), out / "old", **usual)
    for variant, start in {"from scratch": None, "from the run": old}.items():
        began, run_folder = time.monotonic(), out / variant.replace(" ", "-")
        is_whole_run = not run_folder.exists()
        run = kc.train(data(all_rows), run_folder, start_from=start, **usual)
        seconds = time.monotonic() - began if is_whole_run else None
        report = run.evaluate(folder / "test.csv")
        row = {"validation": run.metrics["validation_accuracy"], "test": report["accuracy"]}
        row["new"] = np.mean([report["by_class"][name]["recall"] for name in names[new]])
        row |= {"epochs": len(run.history), "seconds": seconds}
        results.record(args.figures, "banking77-new-classes", f"{model}, {variant}", args.seed, row)
        print(f"{variant}: {row}", flush=True)


if __name__ == "__main__":
    parser = harness.new_parser(__doc__)
    parser.add_argument("--backbone", help="a pretrained model to keep frozen")
    parser.add_argument("--seed", type=int, default=0, help="it also draws the classes")
    harness.launch(parser, compare)
