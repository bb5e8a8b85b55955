"""Names both of two overlapping MNIST digits, as Sabour et al. 2017 do, and redraws them apart.

Every step gets fresh pairs. All the models have one trunk, about as many weights, and the same
pairs, optimiser and schedule. The capsule models also train a decoder on each digit alone.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from common import digits, harness, optimizers, results
from common.convnets import conv_block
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
MODELS = (*ROUTINGS, "cnn")


class FreshPairs(keras.callbacks.Callback):
    """The seed and the epoch fix the pairs, so a resumed run does not meet its first ones again."""

    def __init__(self, examples: kc.data.Examples, seed: int) -> None:
        super().__init__()
        self.examples, self.seed, self.epoch = examples, seed, 0

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self.epoch = epoch

    def batches(self) -> Iterator[Any]:
        rng = np.random.default_rng([self.seed, self.epoch])
        return (digits.overlapped(self.examples, BATCH_SIZE, rng) for _ in range(STEPS_AN_EPOCH))

    def dataset(self) -> tf.data.Dataset:
        spec = tf.nest.map_structure(
            lambda x: tf.TensorSpec(x.shape, x.dtype), next(self.batches())
        )
        steps = tf.data.Dataset.from_generator(self.batches, output_signature=spec)
        return steps.apply(tf.data.experimental.assert_cardinality(STEPS_AN_EPOCH))


def held_out(mnist: kc.data.Data, split: str) -> tf.data.Dataset:
    pairs = digits.overlapped(
        getattr(mnist, split), HELD_OUT_PAIRS[split], np.random.default_rng(0)
    )
    return tf.data.Dataset.from_tensor_slices(pairs).batch(BATCH_SIZE)


def with_multi_hot(images: tf.Tensor, targets: dict[str, tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
    return images, tf.reduce_sum(tf.one_hot(targets["labels"], CLASSES), axis=1)


@keras.saving.register_keras_serializable(package="recipes")
def pair_accuracy(multi_hot: Any, scores: Any) -> Any:
    """An answer is right only if its two highest scores are those of the two digits."""
    _, highest = ops.top_k(scores, 2)
    return ops.min(ops.take_along_axis(multi_hot, highest, axis=1), axis=1)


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
    else:
        x = kc.layers.PrimaryCapsule2D(16, 8, 3, strides=2, batch_norm=True)(x)
        scores = kc.layers.CapsuleLength(name="scores")(ROUTINGS[name]()(x))
    return keras.Model(image, scores)


def compiled(name: str, steps: int) -> keras.Model:
    classifier = build(name)
    optimizer = optimizers.muon(classifier, LEARNING_RATE, steps)
    if name == "cnn":
        model, loss = classifier, keras.losses.BinaryCrossentropy()
    else:
        model, loss = kc.models.with_reconstruction(classifier, objects=2), kc.losses.MarginLoss()
    model.compile(optimizer, loss, metrics=[pair_accuracy], jit_compile=False)
    return model


def trained(name: str, mnist: kc.data.Data, out: Path, epochs: int, seed: int) -> kc.Run:
    pairs = FreshPairs(mnist.train, seed)
    splits = [pairs.dataset(), *(held_out(mnist, split) for split in HELD_OUT_PAIRS)]
    if name == "cnn":
        splits = [split.map(with_multi_hot) for split in splits]
    keras.utils.set_random_seed(seed)
    return kc.train(
        kc.data.from_batches(*splits),
        out / name / f"seed-{seed}",
        model=compiled(name, epochs * STEPS_AN_EPOCH),
        epochs=epochs,
        monitor="pair_accuracy",
        seed=seed,
        resume=True,
        callbacks=[pairs],
    )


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
    for seed in range(args.seeds):
        for name in args.models:
            run = trained(name, mnist, out, args.epochs, seed)
            figures = results.figures_of(run, "pair_accuracy")
            classifier = getattr(run.model, "classifier", run.model)
            row = figures | {"weights": results.weights_of(classifier)}
            results.record(args.figures, f"overlap-{args.epochs}-epochs", name, seed, row)
            print(f"{name}, seed {seed}: {figures['test']:.2%} of the test pairs", flush=True)
            if name in ROUTINGS:
                images, targets = next(held_out(mnist, "test").rebatch(10).as_numpy_iterator())
                file = out / f"{name}-{seed}.png"
                picture(run.model, images, targets["labels"]).savefig(file, dpi=100)
                print(f"The first test pairs are redrawn in {file}")


if __name__ == "__main__":
    parser = harness.new_parser(__doc__, models=MODELS, seeds=3)
    parser.add_argument("--epochs", type=int, default=4, help="of 64,000 pairs (default: 4)")
    harness.launch(parser, compare)
