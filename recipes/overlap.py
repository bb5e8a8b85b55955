"""Names both of two overlapping MNIST digits, as Sabour et al. 2017 do, and redraws them apart.

Every step gets fresh pairs. All the models have one trunk, about as many weights, and the same
pairs, optimiser and schedule. The capsule models also train a decoder on each digit alone.
"""

import argparse
from collections.abc import Iterator
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from common import digits, harness, optimizers, results
from common.convnets import conv_block

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops
from matplotlib.figure import Figure

import keras_capsules as kc

CLASSES, BATCH_SIZE, STEPS_AN_EPOCH, LEARNING_RATE = 10, 128, 500, 1e-2
HELD_OUT_PAIRS = {"validation": 5_000, "test": 20_000}
ROUTINGS = {
    "consistency": lambda: kc.layers.ConsistencyRouting(CLASSES, 16),
    "dynamic": lambda: kc.layers.DynamicRouting(CLASSES, 16),
    "one-pass": lambda: kc.layers.DynamicRouting(CLASSES, 16, iterations=1),
}
MODELS = ("cnn", *ROUTINGS)


def fresh_pairs(examples: kc.data.Examples, seed: int) -> tf.data.Dataset:
    """An endless stream, in which the seed and the epoch fix the pairs."""

    def batches() -> Iterator[Any]:
        for rng in (np.random.default_rng([seed, epoch]) for epoch in count()):
            yield from (digits.overlapped(examples, BATCH_SIZE, rng) for _ in range(STEPS_AN_EPOCH))

    spec = tf.nest.map_structure(lambda x: tf.TensorSpec(x.shape, x.dtype), next(batches()))
    return tf.data.Dataset.from_generator(batches, output_signature=spec)


def held_out(mnist: kc.data.Data, split: str) -> tf.data.Dataset:
    pairs = digits.overlapped(
        getattr(mnist, split), HELD_OUT_PAIRS[split], np.random.default_rng(0)
    )
    return tf.data.Dataset.from_tensor_slices(pairs).batch(BATCH_SIZE)


def multi_hot(targets: dict[str, Any]) -> Any:
    return ops.sum(ops.one_hot(targets["labels"], CLASSES), axis=1)


@keras.saving.register_keras_serializable(package="recipes")
class WithoutDecoder(keras.Model):
    """Takes the targets of the capsule models, and ignores each digit's own image."""

    def compute_loss(
        self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None, training: bool = True
    ) -> Any:
        return super().compute_loss(x, multi_hot(y), y_pred, sample_weight, training)

    def compute_metrics(self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        return super().compute_metrics(x, multi_hot(y), y_pred, sample_weight)


@keras.saving.register_keras_serializable(package="recipes")
def pair_accuracy(present: Any, scores: Any) -> Any:
    """An answer is right only if its two highest scores are those of the two digits."""
    _, highest = ops.top_k(scores, 2)
    return ops.min(ops.take_along_axis(present, highest, axis=1), axis=1)


def trunk(x: keras.KerasTensor) -> keras.KerasTensor:
    x = conv_block(layers.Rescaling(1 / 255)(x), 32, pool=True)
    x = conv_block(conv_block(x, 48), 80, pool=True)
    for _ in range(2):
        x = layers.Add()([x, conv_block(conv_block(x, 80), 80)])
    return x


def build(name: str) -> keras.Model:
    image = keras.Input((digits.PAIR_FRAME, digits.PAIR_FRAME, 1), name="image")
    x = trunk(image)
    if name == "cnn":
        x = conv_block(conv_block(x, 192, pool=True), 160)
        scores = layers.Dense(CLASSES, "sigmoid", name="scores")(layers.GlobalAveragePooling2D()(x))
        return WithoutDecoder(image, scores, name="cnn")
    x = kc.layers.PrimaryCapsule2D(16, 8, 3, strides=2, batch_norm=True)(x)
    return keras.Model(image, kc.layers.CapsuleLength(name="scores")(ROUTINGS[name]()(x)))


def compiled(name: str, steps: int, _: kc.data.Batches) -> keras.Model:
    classifier = build(name)
    optimizer = optimizers.muon(classifier, LEARNING_RATE, steps)
    if name == "cnn":
        model, loss = classifier, keras.losses.BinaryCrossentropy()
    else:
        model, loss = kc.models.with_reconstruction(classifier, objects=2), kc.losses.MarginLoss()
    model.compile(optimizer, loss, metrics=[pair_accuracy], jit_compile=False)
    return model


def picture(model: Any, images: np.ndarray, labels: np.ndarray) -> Figure:
    """Each image over the digits that the model finds in it, one in red and one in green."""
    found = np.argsort(-model.predict(images, verbose=0))[:, :2]
    apart = np.asarray(model.reconstruct(images, found))[..., 0] / 255
    figure = Figure((1.0 * len(images), 2.6), layout="constrained")
    for at, (above, below) in enumerate(figure.subplots(2, len(images)).T):
        above.imshow(images[at, ..., 0], cmap="gray")
        below.imshow(np.stack([*apart[at], 0 * apart[at, 0]], axis=-1))
        above.set_title("{} and {}".format(*sorted(labels[at])), size=10)
        mark = "" if set(found[at]) == set(labels[at]) else " ✗"
        below.set_title("{} and {}".format(*sorted(found[at])) + mark, size=10)
        for axes, label in ((above, "Input"), (below, "Redrawn")):
            axes.set(xticks=[], yticks=[], ylabel="" if at else label)
    return figure


def compare(args: argparse.Namespace) -> None:
    mnist = kc.data.load("mnist", data_dir=args.data_dir, validation_split=0.1)
    out = (args.out or Path("runs") / "overlap") / f"{args.epochs}-epochs"
    validation, test = (held_out(mnist, split) for split in HELD_OUT_PAIRS)

    def batches(seed: int) -> kc.data.Batches:
        train = fresh_pairs(mnist.train, seed)
        return kc.data.from_batches(train, validation, test, STEPS_AN_EPOCH)

    models = {name: partial(compiled, name, args.epochs * STEPS_AN_EPOCH) for name in args.models}
    options = {"epochs": args.epochs, "monitor": "pair_accuracy"}
    result = kc.compare(batches, out, models, seeds=args.seeds, resume=True, **options)
    print(result)
    images, targets = next(test.rebatch(10).as_numpy_iterator())
    for name, seed, run in results.runs_of(result):
        row = results.figures_of(run, "pair_accuracy") | results.leads_of(result, name, "cnn")
        row["weights"] = results.weights_of(getattr(run.model, "classifier", run.model))
        results.record(args.figures, f"overlap-{args.epochs}-epochs", name, seed, row)
        if name in ROUTINGS:
            file = out / f"{name}-{seed}.png"
            picture(run.model, images, targets["labels"]).savefig(file, dpi=100)
            print(f"The first test pairs are redrawn in {file}")


if __name__ == "__main__":
    parser = harness.new_parser(__doc__, models=MODELS, seeds=3)
    parser.add_argument("--epochs", type=int, default=4, help="of 64,000 pairs (default: 4)")
    harness.launch(parser, compare)
