"""Trains the papers' network as Li 2018 does, and scores the models singly and as an ensemble.

From the paper: batch normalisation, 3 routing passes, 48,000 / 12,000 / 10,000 images, 10 models.
Our reading of what it leaves out: 15 epochs, the decoder, Adam at 0.001, batches of 128 and no
augmentation. A seed gives every routing the same split, batches and random draws.
"""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

from common import harness, results

import keras
import numpy as np

import keras_capsules as kc

ROUTINGS = {
    "consistency": lambda: kc.layers.ConsistencyRouting(10, 16),
    "consistency-component": lambda: kc.layers.ConsistencyRouting(10, 16, logits="component"),
    "dynamic": lambda: kc.layers.DynamicRouting(10, 16),
}
NARROW: dict[str, Any] = {"filters": 16, "primary_capsules": 1}
TABLE_EPOCHS = (1, 3, 5, 10, 15)


class TableScores(keras.callbacks.Callback):
    """Keeps the test scores at the epochs of Li's table. Nothing is chosen on them."""

    def __init__(self, data: kc.data.Data, folder: Path) -> None:
        super().__init__()
        self.data, self.folder, self.seed = data, folder, 0

    def data_at(self, seed: int) -> kc.data.Data:
        """A comparison asks for a run's data as it starts, and tells a callback of no seed."""
        self.seed = seed
        return self.data

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        # Not at an epoch's end, so that a run killed just then still gets its scores.
        if epoch in TABLE_EPOCHS:
            self.keep(self.model, self.seed, epoch)

    def keep(self, model: keras.Model, seed: int, epochs_done: int) -> None:
        assert self.data.test is not None
        scores = model.predict(self.data.test.inputs, batch_size=128, verbose=0)
        (folder := self.folder / f"seed-{seed}").mkdir(exist_ok=True)
        np.save(folder / f"test-scores-{epochs_done}.npy", scores)

    def kept(self, seed: int) -> dict[int, np.ndarray]:
        files = self.folder.glob(f"seed-{seed}/test-scores-*.npy")
        return dict(sorted((int(file.stem.split("-")[-1]), np.load(file)) for file in files))


def main(benchmark: str) -> None:
    parser = harness.new_parser(__doc__)
    parser.add_argument("--routing", choices=ROUTINGS, default="consistency")
    parser.add_argument("--models", type=int, default=10, help="seeds 0, 1, ... (default: 10)")
    parser.add_argument("--epochs", type=int, default=15, help="default: 15")
    parser.add_argument(
        "--narrow",
        action="store_true",
        help="for a CPU: 16 filters for 256, 36 primary capsules for 1,152, and no decoder",
    )
    parser.add_argument(
        "--normalized",
        action="store_true",
        help='reads "after each layer" to put batch normalisation after the class capsules too',
    )
    harness.launch(parser, partial(reproduce, benchmark))


def build(routing: str, narrow: bool, normalized: bool) -> tuple[keras.Model, keras.Model]:
    """Returns (the model to train, its classifier)."""
    sizes = NARROW if narrow else {}
    network = kc.models.capsnet((28, 28, 1), 10, routing=ROUTINGS[routing](), **sizes)
    if normalized:
        capsules = keras.layers.BatchNormalization()(network.get_layer("class_capsules").output)
        network = keras.Model(network.input, kc.layers.CapsuleLength()(capsules))
    model = network if narrow else kc.models.with_reconstruction(network)
    model.compile(keras.optimizers.Adam(1e-3), kc.losses.SparseMarginLoss())
    return model, network


def reproduce(benchmark: str, args: argparse.Namespace) -> None:
    if args.models < 1:
        raise kc.InputError("--models must be at least 1.")
    name = benchmark + "-narrow" * args.narrow + "-normalized" * args.normalized
    out = (args.out or Path("runs")) / f"{name}-{args.routing}-{args.epochs}-epochs"
    record = partial(results.record, args.figures, f"li-{name}", args.routing)
    data = kc.data.load(benchmark, data_dir=args.data_dir)
    assert data.test is not None
    labels = data.test.labels

    def accuracies(scores: dict[int, np.ndarray]) -> dict[int, float]:
        return {epoch: results.accuracy(s, labels) for epoch, s in scores.items()}

    def new_model(_: kc.data.Data) -> keras.Model:
        return build(args.routing, args.narrow, args.normalized)[0]

    table, members = TableScores(data, out), []
    options = {"epochs": args.epochs, "batch_size": 128, "callbacks": [table], "resume": True}
    result = kc.compare(table.data_at, out, {args.routing: new_model}, seeds=args.models, **options)
    print(result)
    for _, seed, run in results.runs_of(result):
        if len(run.history) not in table.kept(seed):
            # A run keeps its best epoch. Resuming it gives a model the weights of its last.
            kc.train(data, run.path, model=(last := new_model(data)), verbose=False, **options)
            table.keep(last, seed, len(run.history))
        members.append(table.kept(seed))
        by_epoch = accuracies(members[-1])
        record(seed, results.figures_of(run) | {"test_by_epoch": by_epoch})
        print(f"Seed {seed}: {describe(by_epoch)}")
    if len(members) > 1:
        epochs = [epoch for epoch in members[0] if all(epoch in member for member in members)]
        by_epoch = accuracies({epoch: np.mean([m[epoch] for m in members], 0) for epoch in epochs})
        record("ensemble", {"test_by_epoch": by_epoch})
        print(f"Ensemble: {describe(by_epoch)}")


def describe(by_epoch: dict[int, float]) -> str:
    return "test accuracy " + ", ".join(f"{a:.2%} at epoch {e}" for e, a in by_epoch.items())
