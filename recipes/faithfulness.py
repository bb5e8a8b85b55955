"""Measures whether a run's highlights mean anything, on a sample of a benchmark's test data.

It removes the fifth of each input that the highlights rank first, and then a random fifth, and
compares how far the predicted class's score falls. Texts lose tokens. Images have squares of 4×4
pixels blacked out or blurred, chosen among those that are not all black. Signals are cut into 20
stretches, and each that is removed becomes a straight line.
"""

import argparse
import math
from collections.abc import Callable
from typing import Any

from common import harness, results

import numpy as np
from scipy import ndimage

import keras_capsules as kc

SHARE_REMOVED, SQUARE, BLUR, STRETCHES = 0.2, 4, 3, 20
Remover = Callable[[np.ndarray], Any]


def parts_of(found: kc.reports.Highlights, blur: bool = False) -> tuple[np.ndarray, Remover]:
    """Each removable part's share, and a function from parts to the input without them."""
    [shares], whole = found.shares, found.parts
    if isinstance(whole, list):
        return shares, lambda gone: " ".join(np.delete(whole, gone))
    if whole.ndim == 2:
        return stretches_of(whole, shares)
    rows, columns = np.indices(shares.shape) // SQUARE
    square_of = rows * shares.shape[1] + columns
    squares = np.unique(square_of[whole.any(axis=2)])
    filling = ndimage.gaussian_filter(whole, (BLUR, BLUR, 0)).round() if blur else 0

    def without(gone: np.ndarray) -> np.ndarray:
        removed = np.isin(square_of, squares[gone])[..., None]
        return np.where(removed, filling, whole).astype("uint8")

    return np.bincount(square_of.ravel(), shares.ravel())[squares], without


def stretches_of(signal: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, Remover]:
    steps = np.arange(len(signal))
    stretch_of = steps * min(STRETCHES, len(signal)) // len(signal)

    def without(gone: np.ndarray) -> np.ndarray:
        kept = steps[~np.isin(stretch_of, gone)]
        return np.transpose([np.interp(steps, kept, channel[kept]) for channel in signal.T])

    return np.bincount(stretch_of, shares) / np.bincount(stretch_of), without


def measure(args: argparse.Namespace) -> None:
    run, rng = kc.load_run(args.run), np.random.default_rng(0)
    data = kc.data.load(args.benchmark, data_dir=args.data_dir)
    inputs = (data.test or data.validation or data.train).inputs
    falls = []
    for row in rng.permutation(len(inputs))[: args.examples]:
        x = np.asarray(inputs[row : row + 1])
        best = int(run.predict(x)["scores"].argmax())
        found = kc.reports.highlights(run, x, labels=[best])
        shares, without = parts_of(found, args.blur)
        count = math.ceil(len(shares) * SHARE_REMOVED)
        choices = np.argsort(-shares)[:count], rng.permutation(len(shares))[:count]
        scores = run.predict([without(gone) for gone in choices])["scores"]
        falls.append(found.scores[0] - scores[:, best])
    top, random = np.array(falls, float).T
    figures = {
        "examples": len(top),
        "top": top.mean(),
        "random": random.mean(),
        "standard_error": (top - random).std() / math.sqrt(len(top)),
    }
    name = args.name or args.benchmark
    variant = f"{name}, blurred" if args.blur and data.kind == "image" else name
    results.record(args.figures, "faithfulness", variant, 0, figures)
    print(
        "The score falls by {top:.3f} without the top parts, and by {random:.3f} without random "
        "ones (standard error of the difference {standard_error:.3f}).".format(**figures)
    )


if __name__ == "__main__":
    parser = harness.new_parser(__doc__, trains=False)
    parser.add_argument("run", help="a run's folder")
    parser.add_argument("benchmark", help="the source that it was trained on")
    parser.add_argument("--examples", type=int, default=200, help="default: 200")
    parser.add_argument("--name", help="the row's name in the figures (default: the benchmark)")
    parser.add_argument("--blur", action="store_true", help="blur the squares of an image")
    harness.launch(parser, measure)
