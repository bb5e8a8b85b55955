"""Capsule-A of Zhao et al. 2018 on TREC: n-grams, primary, convolutional and class capsules."""

import argparse
from pathlib import Path
from typing import Any

from common import harness, results

import keras
import numpy as np

import keras_capsules as kc

TOKENS = 40  # More than TREC's longest question has.
TYPES, WIDTH = 16, 16


def build(vocabulary: list[str], vectors: Any, classes: int) -> keras.Model:
    tokenizer = keras.layers.TextVectorization(
        standardize="lower", vocabulary=vocabulary, output_sequence_length=TOKENS
    )
    table = np.zeros((tokenizer.vocabulary_size(), vectors.vector_size), "float32")
    for row, token in enumerate(tokenizer.get_vocabulary()):
        if token in vectors.key_to_index:
            table[row] = vectors[token]
    shared: dict[str, Any] = {"share_weights": True, "leaky": True}
    layers = [
        keras.Input((), dtype="string", name="text"),
        tokenizer,
        embedding := keras.layers.Embedding(*table.shape, trainable=False),
        keras.layers.Dropout(0.3),
        keras.layers.Conv1D(32, 3, strides=2, activation="relu"),
        kc.layers.PrimaryCapsule1D(TYPES, WIDTH, 1, flatten=False),
        kc.layers.ConvCapsule1D(
            TYPES,
            WIDTH,
            3,
            padding="valid",
            window="routed",
            routing=kc.layers.DynamicRouting(TYPES, WIDTH, **shared),
        ),
        kc.layers.FlattenCapsules(),
        kc.layers.DynamicRouting(classes, WIDTH, **shared),
        kc.layers.CapsuleLength(),
    ]
    model = keras.Sequential(layers, name="capsule_a")
    embedding.set_weights([table])
    return model


def train(args: argparse.Namespace) -> None:
    vectors, accuracies = kc.data.load_vectors(args.vectors), []
    for seed in range(args.seeds):
        data = kc.data.load("trec", data_dir=args.data_dir, seed=seed)
        vocabulary = kc.data.build_vocabulary(data.train.inputs, vectors=vectors)
        keras.utils.set_random_seed(seed)
        model = build(vocabulary, vectors, len(data.class_names))
        out = (args.out or Path("runs") / "capsule-a") / f"seed-{seed}"
        run = kc.train(data, out, model=model, epochs=args.epochs, seed=seed, resume=True)
        figures = results.figures_of(run)
        results.record(args.figures, "trec-zhao", "capsule-a", seed, figures)
        accuracies.append(figures["test"])
    results.print_mean(accuracies)


if __name__ == "__main__":
    parser = harness.new_parser(__doc__, seeds=3)
    parser.add_argument("--vectors", required=True, help="a file of pretrained word vectors")
    parser.add_argument("--epochs", type=int, default=8, help="default: 8")
    harness.launch(parser, train)
