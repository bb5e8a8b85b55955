"""Trains the run in saved_models/trec: HCapsNet on TREC, made small enough to keep in Git.

Word vectors are most of a text model's size, so it keeps fewer words and narrows them by PCA.
"""

import argparse
from pathlib import Path

from common import harness, results

import keras
from sklearn.decomposition import PCA

import keras_capsules as kc


def train(args: argparse.Namespace) -> None:
    data = kc.data.load("trec", data_dir=args.data_dir, validation_split=0.1)
    vectors = kc.data.load_vectors(args.vectors)
    words = kc.data.build_vocabulary(data.train.inputs, vectors=vectors, limit=args.words)
    words = [word for word in words if word in vectors]
    narrow = PCA(args.width, svd_solver="full").fit_transform(vectors[words])
    keras.utils.set_random_seed(0)
    routing = kc.layers.HyperplaneRouting(classes := len(data.class_names), 8)
    model = kc.models.hcapsnet(
        words, classes, routing=routing, embeddings=narrow, rnn_units=64, primary_capsules=4
    )
    run = kc.train(data, args.out or Path("runs") / "small-trec", model=model, resume=True)
    results.record(args.figures, "trec-small", "hyperplane", 0, results.figures_of(run))
    print(f"Validation accuracy: {run.metrics['validation_accuracy']:.2%}")
    print(f"Test accuracy: {run.metrics['test_accuracy']:.2%}")


if __name__ == "__main__":
    parser = harness.new_parser(__doc__)
    parser.add_argument("--vectors", required=True, help="a file of pretrained word vectors")
    parser.add_argument(
        "--words", type=int, default=4000, help="of the texts, and of the vectors (default: 4000)"
    )
    parser.add_argument("--width", type=int, default=40, help="of a vector (default: 40)")
    harness.launch(parser, train)
