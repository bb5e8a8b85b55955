"""Trains the papers' network as Li 2018 does, and scores the models alone and averaged.

From the paper: batch normalisation, 3 routing passes, 48,000 / 12,000 / 10,000 images, 10 models.
Our reading of what it leaves out: 15 epochs, the decoder, Adam at 0.001, batches of 128 and no
augmentation. Run the same command again to resume.
"""

import argparse
import statistics
from pathlib import Path

import keras

import keras_capsules as kc

ROUTINGS = {
    "consistency": lambda: kc.layers.ConsistencyRouting(10, 16),
    "consistency-component": lambda: kc.layers.ConsistencyRouting(10, 16, logits="component"),
    "dynamic": lambda: kc.layers.DynamicRouting(10, 16),
}


def main(benchmark: str) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--routing", choices=ROUTINGS, default="consistency")
    parser.add_argument("--data-dir", help="the IDX files' folder, in place of a download")
    parser.add_argument("--out", type=Path, help=f"default: runs/{benchmark}-ROUTING")
    parser.add_argument("--models", type=int, default=10, help="seeds 0, 1, ... (default: 10)")
    parser.add_argument("--epochs", type=int, default=15, help="default: 15")
    args = parser.parse_args()
    if args.models < 1:
        parser.error("--models must be at least 1")
    try:
        reproduce(benchmark, args)
    except (kc.InputError, OSError, ModuleNotFoundError) as error:
        parser.exit(2, f"Error: {error}\n")


def reproduce(benchmark: str, args: argparse.Namespace) -> None:
    out = args.out or Path("runs") / f"{benchmark}-{args.routing}"
    data = kc.data.load(benchmark, data_dir=args.data_dir)
    assert data.test is not None
    runs = []
    for seed in range(args.models):
        keras.utils.set_random_seed(seed)
        network = kc.models.capsnet((28, 28, 1), 10, routing=ROUTINGS[args.routing]())
        model = kc.models.with_reconstruction(network)
        model.compile(keras.optimizers.Adam(1e-3), kc.losses.SparseMarginLoss())
        folder = out / f"seed-{seed}"
        runs.append(
            kc.train(
                data,
                folder,
                model=model,
                epochs=args.epochs,
                batch_size=128,
                seed=seed,
                resume=True,
            )
        )
        print(f"Seed {seed}: test accuracy {runs[-1].metrics['test_accuracy']:.2%}", flush=True)
    if len(runs) > 1:
        accuracies = [run.metrics["test_accuracy"] for run in runs]
        print(f"Mean: {statistics.mean(accuracies):.2%} ± {statistics.stdev(accuracies):.2%}")
        scores = kc.models.ensemble(run.model for run in runs).predict(
            data.test.inputs, batch_size=128, verbose=0
        )
        print(f"Ensemble: {(scores.argmax(axis=1) == data.test.labels).mean():.2%}")
