"""Trains small models under a strategy, in a process of its own. test_distribution.py runs it."""

import json
import sys
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import keras_capsules as kc
from support import normal, sentences, stripe_data, stripes


def image_case():
    """Batch normalisation in and before the primary layer, and the decoder."""
    layers = [
        keras.Input((8, 11, 3)),
        keras.layers.Rescaling(1 / 255),
        keras.layers.Conv2D(4, 3),
        keras.layers.BatchNormalization(),
        kc.layers.PrimaryCapsule2D(2, 4, 3, strides=3, batch_norm=True),
        kc.layers.ConsistencyRouting(3, 4, iterations=2),
        kc.layers.CapsuleLength(),
    ]
    model = kc.models.with_reconstruction(keras.Sequential(layers), weight=0.05)
    return model, kc.data.load(stripes(80), validation=stripes(17, 1)), {}


def text_case():
    """With class weights, and a last batch of one, which leaves a replica without a row."""
    texts, labels = sentences(74)
    model = kc.models.hcapsnet(kc.data.build_vocabulary(texts), 2, rnn_units=4, dropout=0)
    model.get_layer("drop_tokens").rate = 0
    held_out = [part[:17] for part in sentences(18, 1)]
    data = kc.data.load((texts[:73], labels[:73]), validation=tuple(held_out))
    return model, data, {"class_weight": {"positif": 2}}


def ten_sgd_steps(case, out, strategy=None):
    """Returns the run, and the weights before and after."""
    keras.utils.set_random_seed(0)
    with strategy.scope() if strategy else nullcontext():
        model, data, options = case()
        model.compile(keras.optimizers.SGD(0.1), kc.losses.SparseMarginLoss())
    rng = np.random.default_rng(0)
    for weight in model.trainable_weights:
        weight.assign(rng.normal(0, 0.3 if weight.shape[0] < 500 else 0.03, weight.shape))
    before = flat(model)
    run = kc.train(data, out, model=model, epochs=1, batch_size=8, verbose=False, **options)
    assert model.optimizer.iterations.numpy() == 10
    return run, before, flat(model)


def ten_steps_on_batches(out, strategy=None):
    """Strings and numbers in, a target for each step and one for each row, and a last row alone."""
    with strategy.scope() if strategy else nullcontext():
        word, signal = keras.Input((), dtype="string"), keras.Input((4, 2))
        hot = keras.layers.StringLookup(vocabulary=["a", "b"], output_mode="one_hot")(word)
        x = keras.layers.BatchNormalization()(kc.layers.PrimaryCapsule1D(1, 4, 3)(signal))
        routed = keras.layers.Flatten()(kc.layers.DynamicRouting(2, 4, iterations=1)(x))
        size = keras.layers.Dense(1)(keras.layers.Concatenate()([routed, hot]))
        model = keras.Model([word, signal], {"steps": keras.layers.Dense(3)(x), "size": size})
        tags = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        losses = {"steps": tags, "size": "mse"}
        model.compile(keras.optimizers.SGD(0.1), losses, metrics={"size": ["mae"]})
    for number, weight in enumerate(model.trainable_weights):
        weight.assign(normal(*weight.shape, seed=number) / 3)

    def batches(count):
        x, words = normal(count, 4, 2, seed=count), np.resize(["a", "b", "c"], count)
        y = {"steps": (x > 0).sum(axis=2), "size": x[:, :1, 0]}
        return tf.data.Dataset.from_tensor_slices(((words, x), y)).batch(8)

    before, data = flat(model), kc.data.from_batches(batches(73), batches(17), batches(11))
    run = kc.train(data, out, model=model, epochs=1, verbose=False)
    assert model.optimizer.iterations.numpy() == 10
    return run, before, flat(model)


CASES = {
    "image": partial(ten_sgd_steps, image_case),
    "text": partial(ten_sgd_steps, text_case),
    "batches": ten_steps_on_batches,
}


def flat(model):
    return np.concatenate([weight.ravel() for weight in model.get_weights()])


def stock_fit_works(strategy):
    with strategy.scope():
        model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
        model.compile("sgd", "mse")
    # A step of its own leaves only the building that `without_first_batch` replaces.
    model.train_function = lambda iterator: {}
    try:
        model.fit(tf.data.Dataset.from_tensors((tf.ones((4, 2)), tf.ones((4, 1)))), verbose=0)
    except ValueError:
        return False
    return True


def main(name, out):
    if name == "mirrored":
        two = [tf.config.LogicalDeviceConfiguration()] * 2
        tf.config.set_visible_devices([], "GPU")
        tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], two)
    strategy = kc.make_strategy(name)
    found = {"replicas": strategy.num_replicas_in_sync}
    for case, train in CASES.items():
        run, _, after = train(out / "runs" / case, strategy)
        np.save(out / f"{case}.npy", after)
        found[case] = run.metrics
    if name == "mirrored":
        options = {"precision": "mixed_float16", "strategy": name, "verbose": False}
        kc.train(stripe_data(), out / "runs" / "default", epochs=2, **options)
    else:
        found["stock_fit_works"] = stock_fit_works(strategy)
    print(json.dumps(found))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
