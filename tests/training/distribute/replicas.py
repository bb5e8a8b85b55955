"""Trains small models under a strategy, in a process of its own. test_distribution.py runs it."""

import json
import sys
from contextlib import nullcontext
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import keras_capsules as kc
from support import sentences, stripe_data, stripes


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


def flat(model):
    return np.concatenate([weight.ravel() for weight in model.get_weights()])


def stock_fit_works(strategy):
    with strategy.scope():
        model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
        model.compile("sgd", "mse")
    # A step of its own leaves only the building that `building_from_one_replica` replaces.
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
    for case in (image_case, text_case):
        run, _, after = ten_sgd_steps(case, out / "runs" / case.__name__, strategy)
        np.save(out / f"{case.__name__}.npy", after)
        found[case.__name__] = run.history[0]
    if name == "mirrored":
        options = {"precision": "mixed_float16", "strategy": name, "verbose": False}
        kc.train(stripe_data(), out / "runs" / "default", epochs=2, **options)
    else:
        found["stock_fit_works"] = stock_fit_works(strategy)
    print(json.dumps(found))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
