"""Compares the default model with a pooled baseline on the same trunk, and with its ablations.

The default and the pooled model each get the better of two learning rates, on seed 0's validation
data. The ablations take the default's.
"""

import argparse
from pathlib import Path
from typing import Any

import keras
from common import convnets, harness, results

import keras_capsules as kc

LEARNING_RATES = {"fashion-mnist": (4e-3, 1e-2), "trec": (6e-3, 2e-3)}
EPOCHS = {"fashion-mnist": 4, "trec": 25}
ABLATIONS: dict[str, dict[str, Any]] = {
    "fashion-mnist": {
        "one-pass": kc.layers.ConsistencyRouting(10, 16, iterations=1),
        "dynamic": "dynamic",
    },
    "trec": {
        "one-pass": kc.layers.HyperplaneRouting(6, 16, scale_by_count=True, iterations=1),
        "dynamic": "dynamic",
        "no-penalty": kc.layers.HyperplaneRouting(
            6, 16, scale_by_count=True, normal_regularizer=None
        ),
    },
}


def pooled_model(data: kc.data.Data, vectors_file: str | None) -> keras.Model:
    classes = len(data.class_names)
    if data.kind == "image":
        return convnets.pooled(kc.models.compact_capsnet(data.train.inputs.shape[1:], classes))
    vectors = kc.data.load_vectors(vectors_file) if vectors_file else None
    vocabulary = kc.data.build_vocabulary(data.train.inputs, vectors=vectors)
    return convnets.pooled(kc.models.hcapsnet(vocabulary, classes, embeddings=vectors))


def compare(args: argparse.Namespace) -> None:
    name, out = args.benchmark, args.out or Path("runs") / f"{args.benchmark}-ablations"
    runs: dict[Path, kc.Run] = {}

    def train(variant: str, rate: float, seed: int) -> kc.Run:
        if (folder := out / f"{variant}-{rate}" / f"seed-{seed}") not in runs:
            keras.utils.set_random_seed(seed)
            data = kc.data.load(name, data_dir=args.data_dir, seed=seed)
            options = {"routing": ABLATIONS[name].get(variant), "vectors": args.vectors}
            if variant == "pooled":
                options = {"model": pooled_model(data, args.vectors)}
            options |= {"epochs": args.epochs or EPOCHS[name], "learning_rate": rate}
            runs[folder] = kc.train(data, folder, seed=seed, resume=True, **options)
        return runs[folder]

    def best_rate(variant: str) -> float:
        return max(
            LEARNING_RATES[name],
            key=lambda rate: train(variant, rate, 0).metrics["validation_accuracy"],
        )

    for variant in ("default", "pooled", *ABLATIONS[name]):
        rate = best_rate("pooled" if variant == "pooled" else "default")
        accuracies = []
        for seed in range(args.seeds):
            figures = results.figures_of(train(variant, rate, seed)) | {"learning_rate": rate}
            results.record(args.figures, f"{name}-ablations", variant, seed, figures)
            accuracies.append(figures["test"])
            print(f"{variant}, seed {seed}: test accuracy {figures['test']:.2%}", flush=True)
        results.print_mean(accuracies)


if __name__ == "__main__":
    parser = harness.new_parser(__doc__, seeds=3)
    parser.add_argument("benchmark", choices=ABLATIONS)
    parser.add_argument("--vectors", help="for trec, a file of pretrained word vectors")
    parser.add_argument("--epochs", type=int, help="default: 4 for images, 25 for text")
    harness.launch(parser, compare)
