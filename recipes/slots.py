"""Finds the intent of a SNIPS sentence and the slot of each word, by routing or by dense heads.

`--data-dir` holds train/, valid/ and test/, each with seq.in, seq.out and label. As in Zhang et
al. 2019, words are routed to slots and slots to intents, and a word's coupling is its tag. The
control has the same encoder, optimiser, schedule and batches.
"""

import argparse
import warnings
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from common import harness, optimizers, results

import keras
import numpy as np
import tensorflow as tf
from keras import layers

import keras_capsules as kc

FOLDERS = {"train": "train", "validation": "valid", "test": "test"}
BATCH_SIZE, WIDTH, UNITS, SLOT_DIM, DROPOUT = 64, 128, 128, 16, 0.3
MODELS = ("capsules", "dense")


class Sentences(NamedTuple):
    words: list[list[str]]
    tags: list[list[str]]
    intents: list[str]


def read_split(folder: Path) -> Sentences:
    words, tags, intents = (
        [line.split() for line in (folder / name).read_text("utf-8-sig").strip().split("\n")]
        for name in ("seq.in", "seq.out", "label")
    )
    if list(map(len, words)) != list(map(len, tags)) or list(map(len, intents)) != [1] * len(words):
        raise kc.InputError(f"In {folder}, each word needs one tag, and each sentence one intent.")
    return Sentences(words, tags, [intent for [intent] in intents])


def padded(rows: list[list[Any]], filler: Any) -> tf.Tensor:
    return tf.ragged.constant(rows).to_tensor(filler)


def dataset(split: Sentences, tags: list[str], intents: list[str], seed: int | None) -> Any:
    """Batches of words, padded with "". The model's mask keeps those out of the loss."""
    slots = [[tags.index(tag) for tag in row] for row in split.tags]
    y = {"slots": padded(slots, 0), "intent": list(map(intents.index, split.intents))}
    rows = tf.data.Dataset.from_tensor_slices((padded(split.words, ""), y))

    def trimmed(words: tf.Tensor, y: dict[str, tf.Tensor]) -> Any:
        present = words != ""
        longest = tf.reduce_max(tf.math.count_nonzero(present, axis=1))
        weights = {
            "slots": tf.cast(present[:, :longest], tf.float32),
            "intent": tf.ones(tf.shape(words)[:1]),
        }
        return words[:, :longest], y | {"slots": y["slots"][:, :longest]}, weights

    rows = rows if seed is None else rows.shuffle(len(rows), seed)
    return rows.batch(BATCH_SIZE).map(trimmed)


def compiled(name: str, vocabulary: list[str], tags: int, intents: int, optimizer: Any) -> Any:
    words = keras.Input((None,), dtype="string", name="words")
    ids = layers.StringLookup(vocabulary=vocabulary, mask_token="")(words)
    mask = keras.ops.not_equal(ids, 0)
    x = layers.Dropout(DROPOUT)(layers.Embedding(len(vocabulary) + 2, WIDTH)(ids))
    x = layers.Bidirectional(layers.LSTM(UNITS, return_sequences=True))(x, mask=mask)
    x = layers.Dropout(DROPOUT)(x)
    if name == "capsules":
        to_slots = kc.layers.DynamicRouting(
            tags, SLOT_DIM, share_weights=True, iterations=2, return_coupling=True
        )
        slots, coupling = to_slots(x, mask=mask)
        intent = kc.layers.CapsuleLength()(kc.layers.DynamicRouting(intents, 16)(slots))
        intent_loss = kc.losses.SparseMarginLoss()
    else:
        coupling = layers.Dense(tags, "softmax")(x)
        intent = layers.Dense(intents, "softmax")(layers.GlobalAveragePooling1D()(x, mask=mask))
        intent_loss = keras.losses.SparseCategoricalCrossentropy()
    outputs = {"slots": coupling, "intent": intent}
    model = keras.Model(words, {k: layers.Identity(name=k)(v) for k, v in outputs.items()})
    losses = {"slots": keras.losses.SparseCategoricalCrossentropy(), "intent": intent_loss}
    metrics = {name: ["sparse_categorical_accuracy"] for name in outputs}
    model.compile(optimizer, losses, weighted_metrics=metrics, jit_compile=False)
    return model


def spans(tags: list[str]) -> set[tuple[str, int, int]]:
    """Each slot's name, first word and last word. As in conlleval, a stray I- starts one."""
    found: list[tuple[str, int, int]] = []
    for at, tag in enumerate(tags):
        if tag.startswith("I-") and found and found[-1][::2] == (tag[2:], at - 1):
            found[-1] = (*found[-1][:2], at)
        elif tag != "O":
            found.append((tag[2:], at, at))
    return set(found)


def likeliest_tags(probabilities: np.ndarray, tags: list[str]) -> list[str]:
    """Viterbi's best path through `(words, tags)`, in which an I- tag only continues its slot."""
    follows = [[not b.startswith("I-") or a[2:] == b[2:] for b in tags] for a in tags]
    moves, logs = np.where(follows, 0, -np.inf), np.log(probabilities + 1e-12)
    best, origins = logs[0] + moves[tags.index("O")], []
    for word in logs[1:]:
        origins.append((best[:, None] + moves).argmax(axis=0))
        best = (best[:, None] + moves).max(axis=0) + word
    path = [best.argmax()]
    for origin in reversed(origins):
        path.append(origin[path[-1]])
    return [tags[index] for index in reversed(path)]


def slot_f1(true: list[list[str]], predicted: list[list[str]]) -> float:
    pairs = [(spans(a), spans(b[: len(a)])) for a, b in zip(true, predicted, strict=True)]
    return 2 * sum(len(a & b) for a, b in pairs) / sum(len(a) + len(b) for a, b in pairs)


def compare(args: argparse.Namespace) -> None:
    folder = harness.data_folder(args.data_dir, "train/, valid/ and test/")
    splits = {name: read_split(folder / part) for name, part in FOLDERS.items()}
    tags = sorted({tag for split in splits.values() for row in split.tags for tag in row})
    intents = sorted({intent for split in splits.values() for intent in split.intents})
    # Words that occur once stay unknown, which teaches the model what to do with new ones.
    counts = Counter(word for row in splits["train"].words for word in row)
    vocabulary = sorted(word for word, count in counts.items() if count > 1)
    out = (args.out or Path("runs") / "slots") / f"{args.epochs}-epochs-at-{args.learning_rate}"

    def batches(seed: int) -> kc.data.Batches:
        orders = zip(splits.values(), (seed, None, None), strict=True)
        return kc.data.from_batches(*(dataset(x, tags, intents, order) for x, order in orders))

    def build(name: str, data: kc.data.Batches) -> keras.Model:
        optimizer = optimizers.adam(args.learning_rate, args.epochs * len(data.train))
        return compiled(name, vocabulary, len(tags), len(intents), optimizer)

    models = {name: partial(build, name) for name in args.models}
    options = {"epochs": args.epochs, "monitor": "slots_sparse_categorical_accuracy"}
    result = kc.compare(batches, out, models, seeds=args.seeds, resume=True, **options)
    print(result)
    for name, seed, run in results.runs_of(result):
        f1, accuracy = {}, {}
        for split in ("validation", "test"):
            words = splits[split].words
            rows = zip(run.predict(padded(words, ""))["slots"], words, strict=True)
            found = [likeliest_tags(row[: len(sentence)], tags) for row, sentence in rows]
            f1[split] = slot_f1(splits[split].tags, found)
            accuracy[split] = run.metrics[f"{split}_intent_sparse_categorical_accuracy"]
        print(f"{name}, seed {seed}: slot F1 {f1['test']:.2%}, intents {accuracy['test']:.2%}")
        for experiment, figures in {"snips-slots": f1, "snips-intents": accuracy}.items():
            results.record(args.figures, experiment, name, seed, figures | results.cost_of(run))
        if (name, seed) == ("capsules", 0):
            example = padded(splits["validation"].words[:2], "")
            print(f"Exported to {kc.export(run, out / 'export', example=example)}")


if __name__ == "__main__":
    parser = harness.new_parser(__doc__, models=MODELS, seeds=3)
    parser.add_argument("--epochs", type=int, default=8, help="default: 8")
    parser.add_argument("--learning-rate", type=float, default=0.01, help="default: 0.01")
    # Keras 3.16.0 warns that an LSTM drops its mask, which the model passes on by hand.
    warnings.filterwarnings("ignore", ".*was passed an input with a mask")
    harness.launch(parser, compare)
