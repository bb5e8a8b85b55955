"""Which crop grows here? Patches of the Indian Pines scene, split at random and by blocks.

`--data-dir` holds Indian_pines_corrected.npy, of 145×145×200, and Indian_pines_gt.npy, in which 0
is unlabelled. The package `tensorly` has both. Either split trains on a tenth of the pixels.
"""

import argparse
from pathlib import Path
from typing import Any

from common import harness, results

import numpy as np
from scipy import ndimage
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import keras_capsules as kc

SIDE, BLOCK_SIDE, FOLDS = 9, 29, 5
SPLITS = ("random-tenth", "new-blocks")
Folds = list[tuple[np.ndarray, np.ndarray]]


def patches_of(cube: np.ndarray, is_labelled: np.ndarray) -> np.ndarray:
    padded = np.pad(cube, [(SIDE // 2, SIDE // 2)] * 2 + [(0, 0)], "reflect")
    return np.stack([padded[y : y + SIDE, x : x + SIDE] for y, x in np.argwhere(is_labelled)])


def new_blocks(is_labelled: np.ndarray) -> Folds:
    """No training patch reaches into a block that its fold holds out."""
    rows, columns = np.indices(is_labelled.shape) // BLOCK_SIDE
    blocks, rng, folds = rows * (columns.max() + 1) + columns, np.random.default_rng(0), []
    own = blocks[is_labelled]
    for _, test in GroupKFold(FOLDS, shuffle=True, random_state=0).split(own, groups=own):
        is_near = ndimage.maximum_filter(np.isin(blocks, own[test]), SIDE)[is_labelled]
        folds.append((rng.permutation(np.flatnonzero(~is_near))[: len(own) // 10], test))
    return folds


def svm_accuracy(x: np.ndarray, y: np.ndarray, folds: Folds) -> float:
    """On each patch's mean spectrum, with the penalty that cross-validation chooses."""
    spectra, model = x.mean(axis=(1, 2)), make_pipeline(StandardScaler(), SVC())
    search = GridSearchCV(
        model, {"svc__C": [10, 100, 1000]}, cv=KFold(3, shuffle=True, random_state=0)
    )
    return float(np.mean([search.fit(spectra[a], y[a]).score(spectra[b], y[b]) for a, b in folds]))


def compare(args: argparse.Namespace) -> None:
    folder = harness.data_folder(args.data_dir, "the Indian Pines scene")
    cube, truth = (np.load(folder / f"Indian_pines_{name}.npy") for name in ("corrected", "gt"))
    x, y = patches_of(cube, truth > 0), truth[truth > 0]
    for split in args.splits:
        if split == "new-blocks":
            data, folds = kc.data.load((x, y)), new_blocks(truth > 0)
            protocol: Any = {"folds": folds}
        else:
            rows = np.arange(len(y))
            train, test = train_test_split(rows, train_size=0.1, stratify=y, random_state=0)
            data = kc.data.load((x[train], y[train]), test=(x[test], y[test]))
            folds, protocol = [(train, test)], {"seeds": args.seeds}
        out = (args.out or Path("runs") / "indian-pines") / split
        result = kc.compare(data, out, resume=True, epochs=args.epochs, **protocol)
        svm = svm_accuracy(x, y, folds)
        print(f"{split}: {result}\nAn SVM scores {svm:.2%}.\n", flush=True)
        results.record_split(args.figures, "indian-pines", split, result, svm=svm)


if __name__ == "__main__":
    parser = harness.new_parser(__doc__, seeds=3)
    parser.add_argument("--splits", nargs="+", choices=SPLITS, default=SPLITS, help="default: all")
    parser.add_argument("--epochs", type=int, help="default: as in kc.train")
    harness.launch(parser, compare)
