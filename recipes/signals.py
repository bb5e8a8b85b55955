"""Trains the default signal model on 32 sets of the UCR archive, beside its baselines.

`--data-dir` holds NAME/NAME_TRAIN.tsv and NAME_TEST.tsv. The baseline is ridge
regression on the same pooled features. Running MiniRocket too needs `pip install aeon`. The
defaults were chosen on the sets marked `choose` in common/ucr_published.csv, whose figures are from
time-series-machine-learning/tsml-eval at b716654.
"""

import argparse
import csv
import time
from pathlib import Path

from common import harness, results

import numpy as np

import keras_capsules as kc

PUBLISHED = Path(__file__).parent / "common" / "ucr_published.csv"
MODELS = {"capsules": "capsules", "ridge": "baseline"}


def published_sets() -> list[dict[str, str]]:
    with PUBLISHED.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def minirocket(files: list[Path]) -> dict[str, float]:
    from aeon.classification.convolution_based import MiniRocketClassifier

    train, test = map(np.loadtxt, files)
    model = MiniRocketClassifier(random_state=0, n_jobs=-1)
    model.fit(train[:, 1:], train[:, 0].astype(int)).predict(test[:2, 1:])  # Numba compiles.
    began = time.monotonic()
    accuracy = model.fit(train[:, 1:], train[:, 0].astype(int)).score(test[:, 1:], test[:, 0])
    return {"minirocket": accuracy, "minirocket_seconds": time.monotonic() - began}


def compare(args: argparse.Namespace) -> None:
    folder, accuracies = harness.data_folder(args.data_dir, "the UCR archive's sets"), []
    for published in published_sets():
        name, use = published.pop("set"), published.pop("use")
        if args.sets and not {name, use} & set(args.sets):
            continue
        files = [folder / name / f"{name}_{split}.tsv" for split in ("TRAIN", "TEST")]
        data = kc.data.load(files[0], test=files[1])
        out = (args.out or Path("runs") / "signals") / name
        # `kc.train` refits on each of these sets by default, and a comparison only if asked.
        result = kc.compare(data, out, MODELS, seeds=1, resume=True, verbose=False, refit=True)
        print(f"{name}: {result}\n", flush=True)
        results.check_whole(result)
        figures = {
            "seconds": sum(results.seconds_of(result, model) for model in MODELS),
            "test": result.means["capsules"],
            "ridge": result.means["ridge"],
            "published": {model: float(accuracy) for model, accuracy in published.items()},
        }
        figures |= minirocket(files) if args.minirocket else {}
        results.record(args.figures, f"ucr-{use}", name, 0, figures)
        accuracies.append(result.means["capsules"])
    results.print_mean(accuracies)


if __name__ == "__main__":
    parser = harness.new_parser(__doc__)
    names = ["choose", "report", *(row["set"] for row in published_sets())]
    parser.add_argument(
        "--sets", nargs="+", choices=names, metavar="NAME", help="or choose, report"
    )
    parser.add_argument("--minirocket", action="store_true", help="also run aeon's MiniRocket")
    harness.launch(parser, compare)
