"""Trains the default text model on a few rows of a table, beside a linear model on TF-IDF.

Both learn from the same rows, and are tested on all the others, or on --test.
"""

import argparse
from pathlib import Path

import harness
import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import accuracy_score, f1_score
from sklearn.pipeline import make_pipeline, make_union
from sklearn.svm import LinearSVC

import keras_capsules as kc


def chosen_rows(count: int, total: int, first: bool) -> np.ndarray:
    """Marks the rows to learn from. They are the same at every seed."""
    if not 0 < count < total:
        raise kc.InputError(f"--rows must be from 1 to {total - 1}, to leave some to test on.")
    order = np.arange(total) if first else np.random.default_rng(0).permutation(total)
    return np.isin(np.arange(total), order[:count])


def tf_idf_scores(data: kc.data.Data) -> tuple[float, float]:
    """The accuracy and macro F1 of a linear SVM on words and on runs of 2 to 5 characters."""
    assert data.test is not None
    words = TfidfVectorizer(sublinear_tf=True)
    characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    model = make_pipeline(make_union(words, characters), LinearSVC(random_state=0))
    found = model.fit(data.train.inputs, data.train.labels).predict(data.test.inputs)
    truth = data.test.labels
    return accuracy_score(truth, found), f1_score(truth, found, average="macro")


def compare(args: argparse.Namespace) -> None:
    table = kc.data.load(args.table, validation_split=0).train
    labels = np.array(table.class_names)[table.labels]
    few = chosen_rows(args.rows, len(table), args.first)
    test = args.test or (table.inputs[~few], labels[~few])
    for seed in range(args.seeds):
        data = kc.data.load((table.inputs[few], labels[few]), test=test, seed=seed)
        out = (args.out or Path("runs") / f"few-{args.table.stem}") / f"seed-{seed}"
        report = kc.train(data, out, seed=seed, resume=True).reports["test"]
        found = {"default": (report["accuracy"], report["macro_f1"]), "tf-idf": tf_idf_scores(data)}
        for name, (accuracy, f1) in found.items():
            print(f"Seed {seed}, {name}: accuracy {accuracy:.2%}, macro F1 {f1:.3f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, help="texts, with one label each")
    parser.add_argument("--rows", type=int, required=True, help="how many to learn from")
    parser.add_argument("--first", action="store_true", help="take the first rows, not random ones")
    parser.add_argument("--test", help="a table to test on")
    parser.add_argument("--seeds", type=int, default=3, help="default: 3")
    parser.add_argument("--out", type=Path, help="the default is a folder in runs/")
    harness.launch(parser, compare)
