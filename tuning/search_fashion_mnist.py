"""Searches the image model's space on Fashion-MNIST. Run the same command again to resume."""

import argparse

import keras_capsules as kc

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data-dir", help="the IDX files' folder, in place of a download")
parser.add_argument("--out", default="runs/fashion-mnist-search", help="default: %(default)s")
parser.add_argument("--trials", type=int, default=30, help="default: %(default)s")
parser.add_argument("--epochs", type=int, default=9, help="at most (default: %(default)s)")

if __name__ == "__main__":
    args = parser.parse_args()
    kc.reuse_memory()
    try:
        best = kc.tune(
            kc.data.load("fashion-mnist", data_dir=args.data_dir),
            args.out,
            trials=args.trials,
            algorithm="hyperband",  # An epoch is dear, so most trials get few.
            epochs=args.epochs,
            resume=True,
        )
    except (kc.InputError, OSError, ModuleNotFoundError) as error:
        parser.exit(2, f"Error: {error}\n")
    print(f"Best: test accuracy {best.metrics['test_accuracy']:.2%}")
