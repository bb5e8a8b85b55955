"""Resuming a model of the user's own, with its callbacks."""

import keras
import pytest
from keras import layers
from keras.callbacks import EarlyStopping, LambdaCallback, ModelCheckpoint, ReduceLROnPlateau

import keras_capsules as kc
from like_fit import CASES, adversaries, compiled, flat, rows, small
from support import (
    assert_close,
    at_epoch,
    contents,
    interrupt,
    stripe_data,
    tiny_image_model,
)

SGD, Huber = keras.optimizers.SGD, keras.losses.Huber


def train(model, out, *callbacks, epochs=2):
    data = kc.data.from_batches(rows(), rows(1))
    options = {"epochs": epochs, "callbacks": callbacks, "resume": True, "verbose": False}
    return kc.train(data, out, model=model, **options)


def built(optimizer=None, loss=None, rate=0.1, **options):
    return compiled(
        small(layers.Dropout(rate)), loss or Huber(1.0), optimizer or SGD(0.1), **options
    )


@pytest.fixture(scope="module")
def begun(made_once):
    return made_once("begun", lambda out: train(built(), out, epochs=1))


@pytest.mark.quick
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda: {"optimizer": SGD(0.01)}, "optimizer.learning_rate was 0.1 and is 0.01"),
        (lambda: {"optimizer": SGD(0.1, clipnorm=1.0)}, "clipnorm was None and is 1.0"),
        (
            lambda: {"optimizer": SGD(keras.optimizers.schedules.CosineDecay(0.1, 9))},
            "learning_rate was 0.1 and is 'CosineDecay'",
        ),
        (lambda: {"loss": Huber(0.01)}, "loss.delta was 1.0 and is 0.01"),
        (lambda: {"loss_weights": 3.0}, "loss_weights was None and is 3.0"),
        (lambda: {"rate": 0.5}, r"layers\[2\].rate was 0.1 and is 0.5"),
    ],
)
def test_a_model_that_is_built_or_compiled_otherwise_is_refused(begun, change, message):
    before = contents(begun)
    with pytest.raises(kc.InputError, match=message):
        train(built(**change()), begun)
    assert contents(begun) == before


def test_a_second_optimiser_a_metric_and_a_classifier_are_compared_too(tmp_path):
    def classify(margin):
        (model := tiny_image_model()).compile("adam", kc.losses.SparseMarginLoss(margin))
        kc.train(stripe_data(), tmp_path / "c", model=model, epochs=1, resume=True, verbose=False)

    def measure(power):
        train(built(metrics=[keras.metrics.R2Score(num_regressors=power)]), tmp_path / "m")

    for resume, first, other in [
        (lambda rate: train(adversaries(rate), tmp_path / "a"), 0.1, 0.2),
        (measure, 0, 1),
        (classify, 0.9, 0.8),
    ]:
        resume(first)
        resume(first)
        with pytest.raises(kc.InputError, match=f"was {first} and is {other}"):
            resume(other)


def test_a_search_is_not_resumed_with_another_loss(tmp_path):
    def search(delta, trials):
        def build(hp):
            return built(SGD(hp.Choice("rate", [0.1, 0.01, 0.02])), Huber(delta))

        data, options = kc.data.from_batches(rows(), rows(1)), {"epochs": 1, "resume": True}
        return kc.tune(data, tmp_path, hypermodel=build, trials=trials, verbose=False, **options)

    search(1.0, 1)
    with pytest.raises(kc.InputError, match=r"delta was 1\.0 and is 0\.01"):
        search(0.01, 2)
    assert len(search(1.0, 2).trials) == 2


def test_the_same_model_resumes_though_a_callback_has_changed_its_rate(tmp_path):
    model, halve = built(), keras.callbacks.LearningRateScheduler(lambda _, rate: rate / 2)
    with pytest.raises(KeyboardInterrupt):
        train(model, tmp_path, halve, at_epoch(2, interrupt))
    train(model, tmp_path, halve)
    assert float(model.optimizer.learning_rate) == pytest.approx(0.025)
    model.optimizer.learning_rate = 0.5
    with pytest.raises(kc.InputError, match=r"was 0\.1 and is 0\.5"):
        train(model, tmp_path, halve, epochs=3)


class Counting(keras.callbacks.Callback):
    def on_train_begin(self, logs=None):
        self.epochs = []

    def on_epoch_end(self, epoch, logs=None):
        self.epochs.append(epoch)


def patient():
    """No epoch after the first counts as better."""
    return [
        ReduceLROnPlateau(factor=0.5, patience=2, min_delta=10),
        EarlyStopping(patience=5, min_delta=10, restore_best_weights=True),
    ]


@pytest.mark.parametrize("stop", [2, 4, 5, "late"])
def test_callbacks_go_on_counting_where_they_were(stop, tmp_path):
    build, late = (
        CASES["shuffle"].model,
        LambdaCallback(on_epoch_end=lambda e, _: e == 2 and interrupt()),
    )
    expected = train(unbroken := build(), tmp_path / "unbroken", *patient(), epochs=9).history
    with pytest.raises(KeyboardInterrupt):
        train(
            build(),
            tmp_path,
            late if stop == "late" else at_epoch(stop, interrupt),
            *patient(),
            epochs=9,
        )
    found = train(resumed := build(), tmp_path, *patient(), epochs=9).history
    assert len(found) == len(expected) == 6
    assert [x["loss"] for x in found] == pytest.approx([x["loss"] for x in expected])
    assert float(resumed.optimizer.learning_rate) == pytest.approx(0.05 / 4)
    assert_close(flat(resumed.weights), flat(unbroken.weights))
    # It has stopped for good, unless it is given more patience.
    assert len(train(build(), tmp_path, *patient(), epochs=9).history) == 6
    longer = EarlyStopping(patience=6, min_delta=10)
    assert len(train(build(), tmp_path, longer, epochs=9).history) == 7


def test_any_callbacks_numbers_and_changes_are_kept(tmp_path):
    def callbacks():
        def halve(*_):
            model.optimizer.learning_rate = model.optimizer.learning_rate / 2

        best = ModelCheckpoint(tmp_path / "{epoch}.keras", mode="max", save_best_only=True)
        return Counting(), best, LambdaCallback(on_epoch_end=halve)

    train(model := built(rate=0.0), tmp_path / "run", *callbacks())
    train(model := built(rate=0.0), tmp_path / "run", *(again := callbacks()), epochs=3)
    assert again[0].epochs == [0, 1, 2]
    assert [file.name for file in tmp_path.glob("*.keras")] == ["1.keras"]
    assert float(model.optimizer.learning_rate) == pytest.approx(0.1 / 8)


def test_weights_that_a_callback_changes_after_validation_are_not_published(tmp_path):
    def spoil(*_):
        model.set_weights([0 * weight for weight in model.get_weights()])

    run = train(model := built(), tmp_path, LambdaCallback(on_epoch_end=spoil), epochs=1)
    again = train(built(), tmp_path, epochs=1)
    assert again.evaluate(rows(1))["loss"] == pytest.approx(run.metrics["validation_loss"])
