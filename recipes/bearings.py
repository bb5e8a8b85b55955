"""Does a model find a bearing's fault, or only know its recording? Three splits of CWRU's data.

`--data-dir` holds the drive end's 12 kHz recordings as KIND/SIZE/NUMBER_LOAD.mat. Of the outer
race, whose faults may have folders by their place, those in `@6` are used.
"""

import argparse
from itertools import product
from pathlib import Path
from typing import Any

from common import harness, results

import numpy as np
from sklearn.model_selection import train_test_split

import keras_capsules as kc

KINDS, SIZES = ("B", "IR", "OR"), ("007", "014", "021")
SPLITS = ("random-windows", "new-load", "new-bearings")
READING: dict[str, Any] = {"input_columns": "*_DE_time", "window": 1024}


def recordings(folder: Path) -> list[tuple[Path, str, str]]:
    """Each file, with its fault's kind and size."""
    found = []
    for kind, size in product(KINDS, SIZES):
        files = sorted((folder / kind / size).rglob("*.mat"))
        if not (files := [file for file in files if file.parent.name in (size, "@6")]):
            raise kc.InputError(f"{folder / kind / size} has no recordings. Check --data-dir.")
        found += [(file, kind, size) for file in files]
    return found


def load(split: str, folder: Path) -> kc.data.Data:
    files, kinds, sizes = map(np.array, zip(*recordings(folder), strict=True))
    if split == "new-bearings":  # Each size of fault was cut into bearings of its own.
        return kc.data.load((files, kinds, sizes), **READING)
    labels = np.char.add(kinds, sizes)
    if split == "new-load":
        is_new = np.array([file.stem.endswith("_0") for file in files])
        test = files[is_new], labels[is_new]
        return kc.data.load((files[~is_new], labels[~is_new]), test=test, **READING)
    # As most papers do, this forgets which recording a window came from.
    windows = kc.data.load((files, labels), validation_split=0, **READING).train
    x, y = np.asarray(windows.inputs), np.array(windows.class_names)[windows.labels]
    x, x_test, y, y_test = train_test_split(x, y, stratify=y, random_state=0)
    return kc.data.load((x, y), test=(x_test, y_test))


def compare(args: argparse.Namespace) -> None:
    folder = harness.data_folder(args.data_dir, "CWRU's recordings")
    for split in args.splits:
        protocol: Any = {"folds": "groups"} if split == "new-bearings" else {"seeds": args.seeds}
        out = (args.out or Path("runs") / "bearings") / split
        # `kc.train` refits on this data by default, and a comparison only if asked.
        result = kc.compare(load(split, folder), out, resume=True, refit=True, **protocol)
        print(f"{split}: {result}\n", flush=True)
        results.record_split(args.figures, "bearings", split, result)


if __name__ == "__main__":
    parser = harness.new_parser(__doc__, seeds=3)
    parser.add_argument("--splits", nargs="+", choices=SPLITS, default=SPLITS, help="default: all")
    harness.launch(parser, compare)
