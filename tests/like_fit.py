"""Varied models and pipelines, which `kc.train` must train as `model.fit` does.

Run as a script, it trains each on two devices.
"""

import pickle
import sys
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops

import keras_capsules as kc
from support import normal

EPOCHS = 3
registered = keras.saving.register_keras_serializable("like_fit")


def sgd(**options):
    return keras.optimizers.SGD(0.05, momentum=0.5, **options)


def compiled(model, loss=None, optimizer=None, **options):
    model.compile(optimizer or sgd(), loss, **options)
    return model


def small(*middle, width=1):
    return keras.Sequential([keras.Input((3,)), layers.Dense(4), *middle, layers.Dense(width)])


def table(seed=0, count=19):
    """In batches of 8, the last is short and odd."""
    x = normal(count, 3, seed=seed)
    return x, np.tanh(x[:, :1] - x[:, 1:2])


def sliced(arrays, size=8):
    return tf.data.Dataset.from_tensor_slices(arrays).batch(size)


def rows(seed=0):
    return sliced(table(seed))


@registered
class Autoencoder(keras.Model):
    """Its steps return a plain mean, which no metric tracks."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.net = small(layers.Activation("tanh"), width=3)

    def build(self, shape):
        pass

    def call(self, x, training=False):
        return self.net(x, training=training)

    def error(self, batch, training):
        x, _ = batch
        return ops.mean(ops.square(self(x, training=training) - x))

    def logs(self, loss):
        return {"loss": loss}

    def train_step(self, batch):
        with tf.GradientTape() as tape:
            loss = self.error(batch, True)
        self.optimizer.apply(tape.gradient(loss, self.trainable_weights), self.trainable_weights)
        return self.logs(loss)

    def test_step(self, batch):
        return self.logs(self.error(batch, False))


@registered
class Tracking(Autoencoder):
    """It tracks its loss under another name, and takes it from a `Loss`, which knows of devices."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.tracker = keras.metrics.Mean("total")

    def error(self, batch, training):
        return keras.losses.Huber()(batch[0], self(batch[0], training=training))

    def logs(self, loss):
        self.tracker.update_state(loss)
        return {"loss": self.tracker.result()}


@registered
class Summing(Autoencoder):
    def error(self, batch, training):
        return ops.sum(ops.square(self(batch[0], training=training) - batch[0])) / 20


@registered
class Warming(Autoencoder):
    """Its loss grows with a counter that Keras knows nothing of."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.steps = tf.Variable(0.0, trainable=False, aggregation=tf.VariableAggregation.MEAN)

    def error(self, batch, training):
        return super().error(batch, training) * (self.steps.assign_add(0.2) if training else 1)


@registered
class Flipping(keras.Sequential):
    """It changes the batch, and leaves the rest to Keras."""

    def train_step(self, batch):
        return super().train_step((-batch[0], -batch[1]))


@registered
class Penalised(keras.Sequential):
    def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None, training=True):
        return ops.mean(ops.abs(y - y_pred))


@registered
class Adversaries(keras.Model):
    """As a GAN has, it has two optimisers, a `compile` of its own, and no `call`."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.forger, self.critic = small(width=3), small(layers.BatchNormalization())

    def compile(self, forger_optimizer, critic_optimizer):
        super().compile()
        self.forger_optimizer, self.critic_optimizer = forger_optimizer, critic_optimizer

    def errors(self, x, training):
        real, forged = (self.critic(each, training=training) for each in (x, self.forger(x**2)))
        return ops.mean(ops.softplus(-real) + ops.softplus(forged)), ops.mean(ops.softplus(-forged))

    def train_step(self, batch):
        with tf.GradientTape(persistent=True) as tape:
            errors = self.errors(batch[0], True)
        optimizers = self.critic_optimizer, self.forger_optimizer
        parts = self.critic.trainable_weights, self.forger.trainable_weights
        gradients = [tape.gradient(*each) for each in zip(errors, parts, strict=True)]
        for optimizer, *arguments in zip(optimizers, gradients, parts, strict=True):
            optimizer.apply(*arguments)
        return {"loss": errors[0], "forger_loss": errors[1]}

    def test_step(self, batch):
        return {"loss": ops.mean(ops.square(self.forger(batch[0] ** 2) - batch[0]))}


def adversaries(rate=0.1, **options):
    (model := Adversaries()).compile(keras.optimizers.SGD(rate, momentum=0.9, **options), sgd())
    return model


def siamese():
    left, right = keras.Input((3,)), keras.Input((3,))
    tower = small(layers.BatchNormalization(), width=2)
    gap = layers.Dense(1)(tower(left) - tower(right))
    return compiled(keras.Model([left, right], gap), "mse")


def pairs(seed=0):
    x, y = table(seed)
    return sliced(((5 * x, 0.01 * normal(len(x), 3, seed=seed + 9)), y))


def tagger(*middle, loss=None):
    tags = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    words = [keras.Input((None,), dtype="int32"), layers.Embedding(9, 4, mask_zero=True)]
    model = keras.Sequential([*words, *middle, layers.Dense(3)])
    return compiled(model, loss or tags, weighted_metrics=["sparse_categorical_accuracy"])


def sentences(seed=0, weighted=False):
    rng = np.random.default_rng(seed)
    ids = rng.integers(1, 9, (19, 5), "int32") * (np.arange(5) < rng.integers(1, 6, (19, 1)))
    return sliced((ids, ids % 3, *[rng.random(ids.shape, "float32")] * weighted))


def pixels(seed=0):
    x = normal(19, 2, 5, 3, seed=seed)
    return sliced((x, (x[..., 0] > 0).astype("int32")))


def two_outputs():
    hidden = layers.Dense(4, "tanh", kernel_regularizer="l2")(x := keras.Input((3,)))
    outputs = {"size": layers.Dense(1)(hidden), "sign": layers.Dense(1, "sigmoid")(hidden)}
    losses = {"size": keras.losses.Huber(reduction="sum"), "sign": "binary_crossentropy"}
    metrics = {"sign": [keras.metrics.TruePositives(name="found")]}
    weights = {"size": 0.2, "sign": 1}
    return compiled(keras.Model(x, outputs), losses, loss_weights=weights, metrics=metrics)


def two_targets(seed=0):
    x, y = table(seed)
    weights = {"size": np.abs(x[:, 2]), "sign": np.abs(x[:, 0])}
    return sliced((x, {"size": y, "sign": (y > 0).astype("float32")}, weights))


def two_optimisers():
    def build(rate):
        return keras.optimizers.SGD(rate, momentum=0.5, use_ema=True, ema_momentum=0.7)

    choice = keras.optimizers.OptimizerMap(build(0.05), {".*bias": build(0.1)})
    return compiled(small(), "mse", keras.optimizers.MultiOptimizer(choice))


def sparse_model():
    return compiled(keras.Sequential([keras.Input((3,), sparse=True), layers.Dense(1)]), "mse")


def shuffled(seed=0):
    return tf.data.Dataset.from_tensor_slices(table(seed)).shuffle(19, seed=3).batch(8)


def generated(seed=0):
    """It shuffles with NumPy's global generator."""
    x, y = table(seed)

    def one_pass():
        for part in np.array_split(np.random.permutation(len(x)), 3):
            yield x[part], y[part]

    return tf.data.Dataset.from_generator(one_pass, output_signature=rows().element_spec)


class Turning(keras.utils.PyDataset):
    """It moves its rows on after each epoch in which they were read."""

    def __init__(self, seed=0, **kwargs):
        super().__init__(**kwargs)
        (self.x, self.y), self.has_begun = table(seed), False

    def __len__(self):
        return 3

    def __getitem__(self, index):
        return self.x[8 * index : 8 * index + 8], self.y[8 * index : 8 * index + 8]

    def on_epoch_begin(self):
        self.has_begun = True

    def on_epoch_end(self):
        if self.has_begun:  # `fit` calls this more than once.
            self.x, self.y = (np.roll(each, 5, axis=0) for each in (self.x, self.y))
        self.has_begun = False


def plain():
    return compiled(small(layers.Activation("tanh")), "mse", metrics=["mae"])


def plateau():
    return [keras.callbacks.ReduceLROnPlateau("loss", 0.5, patience=1, min_delta=10)]


@dataclass(frozen=True)
class Case:
    build: Callable
    batches: Callable = rows
    held_out: Callable | None = None
    steps: int | None = None
    callbacks: Callable = list
    # `fit` logs the mean over the examples, and validates the statistics that `kc.train` does.
    fit_averages: bool = True
    fit_validates_alike: bool = True
    is_random: bool = False

    def model(self, strategy=None):
        with strategy.scope() if strategy else nullcontext():
            keras.utils.set_random_seed(0)
            model = self.build()
        for number, weight in enumerate(model.trainable_weights):
            weight.assign(normal(*weight.shape, seed=number) / 2)
        return model

    def validation(self):
        return (self.held_out or self.batches)(1)

    def train(self, out, *callbacks, strategy=None, **options):
        """Returns the run, and the model as its last epoch left it."""
        extra = {"steps_per_epoch": self.steps} if self.steps else {}
        model = self.model(strategy)
        data = kc.data.from_batches(self.batches(), self.validation(), **extra)
        options = {"epochs": EPOCHS, "callbacks": [*callbacks, *self.callbacks()], **options}
        return kc.train(data, out, model=model, verbose=False, **options), model


own = partial(Case, fit_averages=False, fit_validates_alike=False)
normalised = partial(Case, fit_validates_alike=False)
CASES = {
    "own steps": own(lambda: compiled(Autoencoder())),
    "own steps, eagerly": own(lambda: compiled(Autoencoder(), run_eagerly=True)),
    "own tracker": Case(lambda: compiled(Tracking())),
    "own counter": own(lambda: compiled(Warming())),
    "own sum": own(lambda: compiled(Summing()), lambda seed=0: sliced(table(seed, 24))),
    "own step round Keras's": Case(
        lambda: compiled(Flipping([keras.Input((3,)), layers.Dense(1)]), "mse")
    ),
    "own loss": Case(lambda: compiled(Penalised([keras.Input((3,)), layers.Dense(1)]))),
    "two optimisers": own(adversaries),
    "shared and nested layers": normalised(siamese, pairs),
    "dropout": normalised(
        lambda: compiled(small(layers.Dropout(0.3), layers.BatchNormalization()), "mse"),
        is_random=True,
    ),
    "mask": Case(tagger, sentences),
    "mask and weights": normalised(
        lambda: tagger(layers.BatchNormalization()), partial(sentences, weighted=True)
    ),
    "a label for each pixel": Case(
        lambda: compiled(
            keras.Sequential([keras.Input((2, 5, 3)), layers.Dense(2, "softmax")]),
            "sparse_categorical_crossentropy",
        ),
        pixels,
    ),
    "several outputs, one summed": Case(two_outputs, two_targets),
    "clipped gradients": Case(lambda: compiled(small(), "mse", sgd(global_clipnorm=0.3))),
    "XLA": Case(lambda: compiled(small(), "mse", jit_compile=True)),
    "several steps a call": Case(lambda: compiled(small(), "mse", steps_per_execution=2)),
    "sparse input": Case(
        sparse_model, lambda seed=0: rows(seed).map(lambda x, y: (tf.sparse.from_dense(x), y))
    ),
    "a falling rate": Case(plain, callbacks=plateau),
    "shuffle": Case(plain, shuffled, rows),
    "generator": Case(plain, generated, rows),
    "PyDataset": Case(plain, Turning),
    "PyDataset with workers": Case(plain, partial(Turning, workers=2), rows),
    "endless": Case(plain, lambda: shuffled().repeat(), rows, steps=2),
}
if hasattr(keras.optimizers, "MultiOptimizer"):
    CASES["averaging optimisers"] = Case(two_optimisers, fit_validates_alike=False)


def flat(weights):
    return np.concatenate([np.ravel(weight.numpy()) for weight in weights])


def draws_of_each_replica(out, strategy):
    """A step on two like rows moves the weights of the inputs that either replica kept."""
    with strategy.scope():
        dense = layers.Dense(1, kernel_initializer="zeros", use_bias=False)
        model = compiled(keras.Sequential([keras.Input((400,)), layers.Dropout(0.5), dense]), "mse")
    data = kc.data.from_batches(sliced((np.ones((2, 400), "float32"), np.ones((2, 1)))))
    kc.train(data, out, model=model, epochs=1, verbose=False)
    return np.mean(dense.kernel.numpy() != 0)


def steps_of_growing_passes(out, strategy=None):
    model, batch, steps = CASES["shuffle"].model(strategy), next(iter(rows())), []
    growing = tf.data.Dataset.from_generator(
        lambda: [batch] * (1 + 2 * len(steps)), output_signature=rows().element_spec
    )
    note = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: steps.append(int(model.optimizer.iterations.numpy()) - sum(steps))
    )
    kc.train(kc.data.from_batches(growing), out, model=model, epochs=3, callbacks=[note])
    return steps


@registered
class Contrasting(Autoencoder):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.dropout = layers.Dropout(0.3)

    def error(self, batch, training):
        found = self.dropout(self(batch[0], training=training), training=training)
        return ops.mean(ops.square(ops.matmul(found, ops.transpose(found))))


def main(out):
    two = [tf.config.LogicalDeviceConfiguration()] * 2
    tf.config.set_visible_devices([], "GPU")
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], two)
    strategy, found = kc.make_strategy("mirrored"), {}
    for name, case in {**CASES, "contrasting": Case(lambda: compiled(Contrasting()))}.items():
        try:
            run, model = case.train(out / name, strategy=strategy)
            found[name] = run.history, flat(model.weights)
        except Exception as error:
            found[name] = repr(error)
    found["kept"] = draws_of_each_replica(out / "draws", strategy)
    found["growing"] = steps_of_growing_passes(out / "growing", strategy)
    (out / "found").write_bytes(pickle.dumps(found))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
