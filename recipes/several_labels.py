"""Trains on examples that have one label each, and then finds all the labels of mixed examples.

For `snips`, `--data-dir` holds SNIPS/train.txt, and MixSNIPS_clean/dev.txt and test.txt. For
`garments`, a frame has one or two of Fashion-MNIST's, side by side. The heads share a trunk, a
schedule and the batches. Each one's learning rate, epoch and threshold are chosen on validation
data, which is mixed as the test data is.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from common import harness, optimizers, results

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops

import keras_capsules as kc

Split = tuple[np.ndarray, np.ndarray]  # Inputs, and their multi-hot labels.
BATCH_SIZE, WIDTH, CAPSULE_DIM, SIDE = 64, 128, 16, 28
RATES = (0.001, 0.003, 0.01)
TRAINING_GARMENTS, HELD_OUT_FRAMES = 12_000, {"validation": 3_000, "test": 6_000}
SNIPS_FILES = {
    "train": "SNIPS/train.txt",
    "validation": "MixSNIPS_clean/dev.txt",
    "test": "MixSNIPS_clean/test.txt",
}
POOLINGS = ("mean-softmax", "max-sigmoids", "attention", "sigmoids-max")
ROUTINGS: dict[str, dict[str, Any]] = {
    "capsules-mean": {"scale_by_count": True},
    "capsules-sum": {"scale_by_count": False},
    "capsules-sum-one-pass": {"scale_by_count": False, "iterations": 1},
}
# The library's text model has a trunk of its own, and takes the mean unless it is told otherwise.
TEXT_MODELS = {"hcapsnet": True, "hcapsnet-sum": False}
MODELS = (*POOLINGS, *ROUTINGS, *TEXT_MODELS)


def snips(data_dir: str | None) -> dict[str, Split]:
    """A sentence is a line for each word and its tag, and then its intents, joined by #."""
    folder = harness.data_folder(data_dir, "SNIPS/ and MixSNIPS_clean/")
    texts, intents = {}, {}
    for split, file in SNIPS_FILES.items():
        blocks = (folder / file).read_text("utf-8").strip().split("\n\n")
        rows = [[line.split()[0] for line in block.strip().split("\n")] for block in blocks]
        texts[split] = np.array([" ".join(row[:-1]) for row in rows], object)
        intents[split] = [row[-1].split("#") for row in rows]
    names = sorted({name for rows in intents.values() for row in rows for name in row})
    return {
        split: (texts[split], np.array([np.isin(names, row) for row in rows], "float32"))
        for split, rows in intents.items()
    }


def garments(data_dir: str | None) -> dict[str, Split]:
    """Half of the held-out frames have two garments, of different classes."""
    data, rng = kc.data.load("fashion-mnist", data_dir=data_dir), np.random.default_rng(0)

    def frames(examples: kc.data.Examples, count: int, pairs: int) -> Split:
        first, second = (np.resize(rng.permutation(len(examples)), count) for _ in range(2))
        while (is_alike := examples.labels[first] == examples.labels[second]).any():
            second[is_alike] = rng.integers(len(examples), size=is_alike.sum())
        images = np.zeros((count, SIDE, 2, SIDE, 1), "uint8")
        labels = np.zeros((count, len(data.class_names)), "float32")
        sides = rng.integers(2, size=count)
        for rows, side in ((first, sides), (second[:pairs], 1 - sides[:pairs])):
            at = np.arange(len(rows))
            images[at, :, side], labels[at, examples.labels[rows]] = examples.inputs[rows], 1
        return images.reshape(count, SIDE, 2 * SIDE, 1), labels

    held_out = {name: frames(getattr(data, name), n, n // 2) for name, n in HELD_OUT_FRAMES.items()}
    return {"train": frames(data.train, TRAINING_GARMENTS, 0), **held_out}


def text_trunk(vocabulary: list[str]) -> tuple[Any, Any, Any]:
    """The input, the features of each position, and which positions are not padding."""
    text = keras.Input((), dtype="string", name="text")
    tokenizer = kc.layers.Tokenizer(vocabulary)
    ids = tokenizer(text)
    mask = ops.not_equal(ids, 0)
    x = layers.Dropout(0.3)(layers.Embedding(tokenizer.vocabulary_size(), 64)(ids))
    x = x * ops.cast(mask, "float32")[..., None]
    return text, layers.Conv1D(WIDTH, 3, padding="same", activation="relu")(x), mask


def image_trunk() -> tuple[Any, Any, Any]:
    image = keras.Input((SIDE, 2 * SIDE, 1), name="image")
    x = layers.Rescaling(1 / 255)(image)
    for filters, size, padding in ((16, 5, "same"), (32, 3, "same"), (64, 3, "valid")):
        x = layers.Conv2D(filters, size, 2, padding, use_bias=False)(x)
        x = layers.ReLU()(layers.BatchNormalization(momentum=0.9)(x))
    x = layers.Reshape((-1, WIDTH))(layers.Conv2D(WIDTH, 3, activation="relu")(x))
    return image, x, ops.ones_like(x[..., 0], "bool")


def pooling_head(name: str, x: Any, mask: Any, classes: int) -> Any:
    """Its hidden layer stands in for the primary capsules."""
    present = ops.cast(mask, "float32")[..., None]
    x, logits = layers.Dense(WIDTH, "relu")(x) * present, layers.Dense(classes)
    if name == "mean-softmax":
        return ops.softmax(logits(ops.sum(x, axis=1) / ops.sum(present, axis=1)))
    if name == "max-sigmoids":
        return ops.sigmoid(logits(ops.max(x, axis=1)))
    not_padding = (present - 1) * 1e9
    if name == "attention":
        shares = ops.softmax(layers.Dense(classes)(x) + not_padding, axis=1)
        return ops.sigmoid(ops.sum(shares * logits(x), axis=1))
    return ops.sigmoid(ops.max(logits(x) + not_padding, axis=1))


def capsule_head(name: str, x: Any, mask: Any, classes: int) -> Any:
    primary = kc.layers.PrimaryCapsule1D(WIDTH // CAPSULE_DIM, CAPSULE_DIM, 1)
    routing = kc.layers.DynamicRouting(classes, CAPSULE_DIM, share_weights=True, **ROUTINGS[name])
    return kc.layers.CapsuleLength()(routing(primary(x, mask=mask)))


@keras.saving.register_keras_serializable(package="recipes")
def ranking_accuracy(labels: Any, scores: Any) -> Any:
    """Whether every true label outscores every false one, which needs no threshold."""
    return ops.min(scores + 2 * (1 - labels), axis=1) > ops.max(scores - 2 * labels, axis=1)


def compiled(name: str, vocabulary: list[str], classes: int, optimizer: Any) -> keras.Model:
    if name in TEXT_MODELS:
        routing = kc.layers.HyperplaneRouting(classes, 16, scale_by_count=TEXT_MODELS[name])
        model = kc.models.hcapsnet(vocabulary, classes, routing=routing)
    else:
        inputs, x, mask = text_trunk(vocabulary) if vocabulary else image_trunk()
        head = pooling_head if name in POOLINGS else capsule_head
        model = keras.Model(inputs, head(name, x, mask, classes))
    loss = "categorical_crossentropy" if name == "mean-softmax" else "binary_crossentropy"
    loss = loss if name in POOLINGS else kc.losses.MarginLoss()
    model.compile(optimizer, loss, metrics=[ranking_accuracy], jit_compile=False)
    return model


def wholly_right(scores: np.ndarray, labels: np.ndarray, threshold: float) -> float:
    """An answer is the likeliest label, and any other that passes the threshold."""
    found = scores > threshold
    found[np.arange(len(scores)), scores.argmax(axis=1)] = True
    return float(np.mean((found == labels).all(axis=1)))


def best_threshold(scores: np.ndarray, labels: np.ndarray) -> float:
    """Among the scores' own quantiles, since a head's best threshold may be tiny."""
    choices = np.quantile(scores, np.linspace(0, 1, 1001))
    return float(max(choices, key=partial(wholly_right, scores, labels)))


def figures_of(predict: Callable[[Any], np.ndarray], splits: dict[str, Split]) -> results.Row:
    validation, test = ((predict(splits[x][0]), splits[x][1]) for x in ("validation", "test"))
    threshold, (scores, labels) = best_threshold(*validation), test
    is_single = labels.sum(axis=1) == 1
    return {
        "validation": wholly_right(*validation, threshold),
        "test": wholly_right(*test, threshold),
        "at_half": wholly_right(*test, 0.5),
        "single": results.accuracy(scores[is_single], labels[is_single].argmax(axis=1)),
        "threshold": threshold,
    }


def compare(args: argparse.Namespace) -> None:
    is_text, epochs = args.benchmark == "snips", args.epochs
    if not is_text and TEXT_MODELS.keys() & args.models:
        raise kc.InputError("hcapsnet takes texts. For garments, choose other --models.")
    splits = (snips if is_text else garments)(args.data_dir)
    inputs, labels = splits["train"]
    vocabulary = kc.data.build_vocabulary(list(inputs)) if is_text else []
    out = args.out or Path("runs") / f"{args.benchmark}-several-labels"

    def batches(seed: int) -> kc.data.Batches:
        train, *held_out = map(tf.data.Dataset.from_tensor_slices, splits.values())
        train = train.shuffle(len(train), seed).batch(BATCH_SIZE)
        return kc.data.from_batches(train, *(rows.batch(4 * BATCH_SIZE) for rows in held_out))

    def trained(name: str, rate: float, seeds: int) -> list[results.Row]:
        def build(data: kc.data.Batches) -> keras.Model:
            optimizer = optimizers.adam(rate, epochs * len(data.train))
            return compiled(name, vocabulary, labels.shape[1], optimizer)

        folder = out / f"{name}-{epochs}-epochs-at-{rate}"
        options = {"epochs": epochs, "monitor": "ranking_accuracy", "resume": True}
        result = kc.compare(batches, folder, {name: build}, seeds=seeds, **options)
        models = [run.model for _, _, run in results.runs_of(result)]
        setup = {"rate": rate, "epochs": epochs, "weights": results.weights_of(models[0])}
        return [figures_of(partial(x.predict, verbose=0), splits) | setup for x in models]

    for name in args.models:
        rate = max(args.rates, key=lambda rate: trained(name, rate, 1)[0]["validation"])
        for seed, row in enumerate(trained(name, rate, args.seeds)):
            print(f"{name}, seed {seed}, rate {rate}: {row['test']:.2%} wholly right")
            results.record(args.figures, f"{args.benchmark}-several-labels", name, seed, row)


if __name__ == "__main__":
    parser = harness.new_parser(__doc__, seeds=3)
    heads = [*POOLINGS, *ROUTINGS]
    parser.add_argument(
        "--models", nargs="+", choices=MODELS, default=heads, help="default: all but hcapsnet's"
    )
    parser.add_argument("benchmark", choices=("snips", "garments"))
    parser.add_argument("--epochs", type=int, default=4, help="default: 4")
    parser.add_argument("--rates", type=float, nargs="+", default=RATES, help="tried at seed 0")
    harness.launch(parser, compare)
