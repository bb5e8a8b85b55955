"""Trains the default signal model on a few made-up signals of one length, and predicts many."""

import argparse
import resource
import tempfile
import time

import numpy as np

import keras_capsules as kc

_TRAINING_SIGNALS = 10


def waves(count: int, steps: int) -> tuple[np.ndarray, np.ndarray]:
    rng, labels = np.random.default_rng(count), np.arange(count) % 2
    signals = rng.standard_normal((count, steps), "float32")
    signals[labels == 1] += np.sin(np.arange(steps) / 3)
    return signals, labels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("steps", type=int)
    parser.add_argument("--signals", type=int, default=128, help="to predict (default: 128)")
    args = parser.parse_args()
    kc.reuse_memory()
    with tempfile.TemporaryDirectory() as folder:
        began = time.monotonic()
        run = kc.train(kc.data.load(waves(_TRAINING_SIGNALS, args.steps)), folder, verbose=False)
        trained = time.monotonic()
        signals, labels = waves(args.signals, args.steps)
        accuracy = np.mean(run.predict(signals)["scores"].argmax(axis=1) == labels)
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    print(
        f"Training took {trained - began:.1f} s, and predicting {time.monotonic() - trained:.1f} s "
        f"({accuracy:.0%} right). The process's peak was {megabytes:,.0f} MB."
    )


if __name__ == "__main__":
    main()
