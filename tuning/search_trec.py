"""Searches the text model's space on TREC. Run the same command again to resume."""

import argparse

import keras_capsules as kc

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--vectors", help="a file of pretrained word vectors")
parser.add_argument("--data-dir", help="the publisher's files, in place of a download")
parser.add_argument("--out", default="runs/trec-search", help="default: %(default)s")
parser.add_argument("--trials", type=int, default=20, help="default: %(default)s")
parser.add_argument("--epochs", type=int, default=10, help="default: %(default)s")

if __name__ == "__main__":
    args = parser.parse_args()
    kc.reuse_memory()
    try:
        data = kc.data.load("trec", data_dir=args.data_dir)
        best = kc.tune(
            data,
            args.out,
            trials=args.trials,
            algorithm="bayesian",
            vectors=args.vectors,
            epochs=args.epochs,
            resume=True,
        )
    except (kc.InputError, OSError, ModuleNotFoundError) as error:
        parser.exit(2, f"Error: {error}\n")
    for name, run in {"Default": kc.load_run(best.path / "trials" / "0"), "Best": best}.items():
        validation, test = run.metrics["validation_accuracy"], run.evaluate(data)["accuracy"]
        print(f"{name}: validation accuracy {validation:.2%}, test accuracy {test:.2%}")
