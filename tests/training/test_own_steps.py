"""Steps, layers and pipelines of the user's, and what a run makes of them."""

import random

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import keras_capsules as kc
from like_fit import (
    CASES,
    Autoencoder,
    Turning,
    adversaries,
    compiled,
    flat,
    pairs,
    plain,
    registered,
    rows,
    siamese,
    sliced,
    small,
    steps_of_growing_passes,
    table,
    two_outputs,
    two_targets,
)
from support import assert_close, contents, normal, record_of, stripe_data, tiny_hypermodel


def train(model, out, *splits, epochs=3, steps=None, **options):
    data = kc.data.from_batches(*splits, **({"steps_per_epoch": steps} if steps else {}))
    return kc.train(data, out, model=model, epochs=epochs, verbose=False, **options)


def statistics_of(model):
    weights = {weight.name: weight.numpy() for weight in model.weights}
    return weights["moving_mean"], weights["moving_variance"]


@pytest.mark.quick
def test_what_own_steps_return_is_averaged_over_the_examples_and_chooses_the_epoch(tmp_path):
    run = train(compiled(Autoencoder()), tmp_path, rows(), rows(1), rows(2))
    assert record_of(tmp_path)["best_epoch"] == 3
    for seed, role in enumerate(["validation", "test"], start=1):
        x, _ = table(seed)
        error = np.mean((run.predict(x)["output"] - x) ** 2)
        assert run.metrics[f"{role}_loss"] == pytest.approx(error, rel=1e-5)


@registered
class Forgetful(Autoencoder):
    def logs(self, loss):
        return {"loss": loss} | self.get_metrics_result()


@pytest.mark.parametrize("splits", [1, 2])
def test_a_step_that_returns_the_unused_metric_is_refused(splits, tmp_path):
    with pytest.raises(kc.InputError, match="never updates"):
        train(compiled(Forgetful()), tmp_path, *[rows()] * splits)
    assert contents(tmp_path) == {}


@registered
class Shadowing(keras.Sequential):
    """Its own metric hides Keras's from Keras's `test_step`."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.tracker = keras.metrics.Mean("loss")

    def train_step(self, batch):
        self.tracker.update_state(super().train_step(batch)["loss"] + 1)
        return {"loss": self.tracker.result()}


def test_a_validation_loss_that_would_always_be_0_is_refused(tmp_path):
    model = compiled(Shadowing([keras.Input((3,)), layers.Dense(1)]), "mse")
    with pytest.raises(kc.InputError, match="Write a `test_step`"):
        train(model, tmp_path, rows(), rows())


def test_each_outputs_loss_is_a_mean_over_the_examples(tmp_path):
    run = train(two_outputs(), tmp_path, two_targets(), two_targets(1), epochs=1)
    [(x, y, weights)] = two_targets(1).rebatch(19)
    expected = keras.losses.BinaryCrossentropy()(y["sign"], run.model(x)["sign"], weights["sign"])
    assert run.metrics["validation_sign_loss"] == pytest.approx(float(expected), rel=1e-5)


def test_a_compile_of_ones_own_cannot_be_tested_from_a_file_and_says_so_at_once(tmp_path):
    with pytest.raises(kc.InputError, match="compile_from_config"):
        train(adversaries(), tmp_path, rows(), rows(), rows())
    assert contents(tmp_path) == {}


def test_a_second_optimisers_averaged_weights_are_the_ones_kept(tmp_path):
    model = adversaries(use_ema=True, ema_momentum=0.5)
    kept = flat(train(model, tmp_path, rows()).model.forger.weights)
    assert np.abs(kept - flat(model.forger.weights)).max() > 1e-3
    model.forger_optimizer.finalize_variable_values(model.forger.weights)
    assert_close(kept, flat(model.forger.weights))


def test_every_call_of_a_batch_normalisation_counts(tmp_path):
    x = normal(16, 4, 3) * np.float32([[9], [3], [1], [0.01]]) + np.float32([[0], [1], [2], [3]])
    each = layers.TimeDistributed(layers.BatchNormalization())
    pooled = [each, layers.GlobalAveragePooling1D(), layers.Dense(1)]
    model = compiled(keras.Sequential([keras.Input((4, 3)), *pooled]), "mse")
    run = train(model, tmp_path, sliced((x, normal(16, 1))), epochs=1)
    mean, variance = statistics_of(run.model)
    assert_close(mean, x.mean((0, 1)))
    assert_close(variance, x.var((0, 1)), 1e-3)


@pytest.mark.parametrize("epochs", [1, 30])
def test_a_siamese_network_is_no_worse_than_after_fit(epochs, tmp_path):
    case = CASES["shared and nested layers"]
    assert case.build is siamese
    fitted = case.model().fit(pairs(), validation_data=pairs(1), epochs=epochs, verbose=0).history
    run = train(case.model(), tmp_path, pairs(), pairs(1), epochs=epochs)
    ours = np.array([epoch["validation_loss"] for epoch in run.history])
    assert (ours <= np.array(fitted["val_loss"]) + 1e-4).all()
    assert run.evaluate(pairs(1))["loss"] == pytest.approx(ours.min(), rel=1e-4)


@registered
class Shifting(keras.Sequential):
    def train_step(self, batch):
        return super().train_step((batch[0] + 10, batch[1]))


def test_statistics_are_of_what_the_models_own_step_gives_its_layers(tmp_path):
    model = Shifting([keras.Input((3,)), layers.BatchNormalization(), layers.Dense(1)])
    mean, _ = statistics_of(train(compiled(model, "mse"), tmp_path, rows(), epochs=1).model)
    assert_close(mean, table()[0].mean(axis=0) + 10, 1e-4)


def test_a_momentum_of_1_keeps_the_statistics(tmp_path):
    model = compiled(small(layers.BatchNormalization(momentum=1.0)), "mse")
    mean, variance = statistics_of(train(model, tmp_path, rows(), epochs=1).model)
    assert (mean.tolist(), variance.tolist()) == ([0] * 4, [1] * 4)


@pytest.mark.parametrize("order", ["classes", "time", "alternating"])
def test_statistics_stand_for_the_whole_epoch(order, tmp_path):
    level = {"classes": np.arange(200) // 100, "time": np.arange(200) / 200}
    x = 10 * np.repeat(level.get(order, np.arange(200) % 2), 8)[:, None] + normal(1600, 1)
    model = keras.Sequential([keras.Input((1,)), layers.BatchNormalization(), layers.Dense(1)])
    batches = sliced((x, x)).filter(lambda *_: True)  # Its length is unknown.
    mean, variance = statistics_of(train(compiled(model, "mse"), tmp_path, batches, epochs=1).model)
    assert mean[0] == pytest.approx(x.mean(), abs=2 if order == "alternating" else 0.4)
    assert variance[0] == pytest.approx(x.var(), rel=0.2)


@registered
class Noting(keras.Sequential):
    """Notes the first input of each row that it is trained on."""

    def train_step(self, batch):
        self.latest.append(batch[0][:, 0].numpy().tolist())
        return super().train_step(batch)


def noting():
    """A model, its callback, and the list that gets the rows of each epoch."""
    model, epochs = Noting([keras.Input((1,)), layers.Dense(1)]), []
    compiled(model, "mse", keras.optimizers.SGD(1e-6), run_eagerly=True).latest = []
    callback = keras.callbacks.LambdaCallback(
        on_epoch_begin=lambda *_: model.latest.clear(),
        on_epoch_end=lambda *_: epochs.append([int(x) for part in model.latest for x in part]),
    )
    return model, callback, epochs


def numbered(count=None):
    numbers = tf.data.Dataset.counter() if count is None else tf.data.Dataset.range(count)
    return numbers.map(lambda n: (tf.cast([n], "float32"), [0.0]))


@pytest.mark.quick
def test_each_epoch_goes_on_through_a_stream_also_after_resuming(tmp_path):
    with pytest.raises(kc.InputError, match=r"never ends.*steps_per_epoch"):
        kc.data.from_batches(numbered().batch(2))
    for epochs, expected in [(2, [[0, 1, 2, 3], [4, 5, 6, 7]]), (3, [[8, 9, 10, 11]])]:
        model, callback, seen = noting()
        options = {"steps": 2, "epochs": epochs, "callbacks": [callback], "resume": True}
        train(model, tmp_path, numbered().batch(2), **options)
        assert seen == expected
    with pytest.raises(kc.InputError, match="the data or its split differs"):
        train(noting()[0], tmp_path, numbered().batch(2), steps=3, resume=True)


def test_a_stream_that_ends_starts_again_within_an_epoch(tmp_path):
    model, callback, seen = noting()
    train(model, tmp_path, numbered(3).batch(1), steps=2, callbacks=[callback])
    assert seen == [[0, 1], [2, 0], [1, 2]]


def test_an_epoch_is_a_whole_pass_however_long(tmp_path):
    assert steps_of_growing_passes(tmp_path) == [1, 3, 5]


@pytest.mark.parametrize("source", ["tf.data", "own generator", "Python"])
def test_a_resumed_epoch_repeats_no_earlier_order(source, tmp_path):
    def pipeline():
        keras.utils.set_random_seed(0)  # As a script that is run again does.
        if source == "tf.data":
            return numbered(12).shuffle(12).batch(4)
        shuffle = np.random.default_rng(0).shuffle if source == "own generator" else random.shuffle

        def one_pass():
            shuffle(order := list(range(12)))
            yield from (([[number]], [[0]]) for number in order)

        return tf.data.Dataset.from_generator(
            one_pass, output_signature=numbered().batch(1).element_spec
        )

    orders = []
    for epochs in (2, 4, 6):
        model, callback, seen = noting()
        train(model, tmp_path, pipeline(), epochs=epochs, callbacks=[callback], resume=True)
        orders += seen
    assert len({tuple(order) for order in orders}) == 6


class Pairs(Turning):
    """As older code has them: a list of inputs, in double precision, and lists of weights."""

    ends = 0

    def __getitem__(self, index):
        x, y = super().__getitem__(index)
        return [x.astype("float64"), x], y, [1.0] * len(x)

    def on_epoch_end(self):
        self.ends += 1


@pytest.mark.quick
def test_a_py_dataset_trains_and_is_told_of_each_epoch(tmp_path):
    run = train(siamese(), tmp_path, source := Pairs(), Pairs(1), Pairs(2))
    assert source.ends == 3
    assert run.history[-1]["loss"] < run.history[0]["loss"]
    assert run.evaluate(Pairs(2)) == pytest.approx(run.reports["test"])


def test_a_callback_can_have_the_step_traced_again(tmp_path):
    def freeze(epoch, _):
        model.layers[0].trainable = epoch == 0
        model.make_train_function(force=True)
        kernels.append(model.layers[0].kernel.numpy())

    model, kernels = plain(), []
    train(
        model, tmp_path, rows(), callbacks=[keras.callbacks.LambdaCallback(on_epoch_begin=freeze)]
    )
    assert not np.array_equal(kernels[0], kernels[1])
    assert np.array_equal(kernels[1], kernels[2])
    assert np.isfinite(model.train_on_batch(*table())[0])


def draws():
    return [
        float(x)
        for x in (
            np.random.random(),
            random.random(),
            tf.random.uniform(()),
            keras.random.uniform(()),
        )
    ]


@pytest.mark.parametrize("entry", ["train", "tune"])
def test_the_callers_generators_go_on(entry, tmp_path):
    def call(out):
        if entry == "train":
            return kc.train(batches, out, model=models.pop(), epochs=1, verbose=False)
        return kc.tune(data, out, hypermodel=tiny_hypermodel, trials=1, epochs=1, verbose=False)

    batches, data, models = kc.data.from_batches(rows()), stripe_data(), [plain(), plain()]
    keras.utils.set_random_seed(7)
    expected = draws()
    keras.utils.set_random_seed(7)
    call(tmp_path / "first")
    first = draws()
    call(tmp_path / "second")
    assert first[:2] == expected[:2]
    assert all(np.not_equal(first, draws()))


def masks(*values):
    images = np.random.default_rng(0).integers(0, 256, (len(values), 6, 6, 1)).astype("float32")
    return sliced((images, (images[..., 0] > 127) * np.reshape(values, (-1, 1, 1))), 1)


@pytest.mark.parametrize(
    ("role", "values"),
    [("train", [255]), ("train", [1, 255]), ("validation", [1, 255]), ("test", [1, 255])],
)
def test_labels_that_the_loss_cannot_take_are_named(role, values, tmp_path):
    routing = kc.layers.DynamicRouting(2, 8, iterations=1)
    model = kc.models.segmentation_capsnet((None, None, 1), 2, routing=routing, levels=1)
    model.compile("adam", kc.losses.SparseMarginLoss())
    data = kc.data.from_batches(**{"train": masks(1)} | {role: masks(*values)})
    with pytest.raises(kc.InputError, match=r"labels or targets of `\w+`.*0.*255") as error:
        kc.train(data, tmp_path, model=model, epochs=1, verbose=False)
    assert "learning rate" not in str(error.value)


def test_a_metrics_name_stays_text_in_the_history(tmp_path):
    model = compiled(small(), "mse", metrics=[keras.metrics.MeanAbsoluteError(name="-gap")])
    train(model, tmp_path, rows(), epochs=1)
    assert ",'-gap," in (tmp_path / "history.csv").read_text()
