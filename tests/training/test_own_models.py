"""A user's own model in `kc.train`."""

import keras
import numpy as np
import pytest

import keras_capsules as kc
from support import (
    Unregistered,
    assert_close,
    at_epoch,
    record_of,
    stripe_data,
    stripes,
    tiny_image_model,
    train_tiny,
)


@pytest.mark.parametrize(
    ("shape", "classes", "message"),
    [
        ((9, 9, 3), 3, r"takes inputs of shape \(9, 9, 3\)"),
        ((8, 11, 3), 5, "each of the 3 classes"),
    ],
)
def test_an_own_model_must_fit_the_data(tmp_path, shape, classes, message):
    with pytest.raises(kc.InputError, match=message):
        train_tiny(tmp_path, model=tiny_image_model(shape, classes))


def test_a_model_trains_frozen_then_whole_then_with_plain_fit(tmp_path):
    model = tiny_image_model()
    primary, routing = model.layers[-3:-1]

    def moves(train):
        before = [layer.kernel.numpy() for layer in (primary, routing)]
        train()
        after = [layer.kernel.numpy() for layer in (primary, routing)]
        return [bool(np.abs(a - b).max() > 1e-4) for a, b in zip(after, before, strict=True)]

    primary.trainable = False
    assert moves(lambda: train_tiny(tmp_path / "1", model=model, epochs=1)) == [False, True]
    primary.trainable = True
    options = {"model": model, "epochs": 1, "learning_rate": 0.001}
    assert moves(lambda: train_tiny(tmp_path / "2", **options)) == [True, True]
    assert record_of(tmp_path / "2")["settings"]["learning_rate"] == 0.001
    assert moves(lambda: model.train_on_batch(*stripes(6))) == [True, True]
    model = keras.saving.load_model(tmp_path / "2" / "model.keras")
    primary, routing = model.layers[-3:-1]
    assert moves(lambda: train_tiny(tmp_path / "3", model=model, epochs=1)) == [True, True]


def test_a_user_s_optimiser_is_recorded_and_refused_once_it_cannot_train(tmp_path):
    model = tiny_image_model()
    model.layers[-3].trainable = False
    model.compile(keras.optimizers.Adam(0.03), kc.losses.SparseMarginLoss())
    train_tiny(tmp_path / "constant", model=model, epochs=1)
    assert record_of(tmp_path / "constant")["settings"]["learning_rate"] == 0.03
    model.layers[-3].trainable = True
    with pytest.raises(kc.InputError, match="After unfreezing layers, compile"):
        train_tiny(tmp_path / "unfrozen", model=model)

    schedule = keras.optimizers.schedules.CosineDecay(0.1, 8)
    model.compile(keras.optimizers.SGD(schedule), kc.losses.SparseMarginLoss())
    train_tiny(tmp_path / "scheduled", model=model, epochs=1)
    assert record_of(tmp_path / "scheduled")["settings"]["learning_rate"] is None
    with pytest.raises(kc.InputError, match="end of its schedule"):
        train_tiny(tmp_path / "spent", model=model)


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (Unregistered(), "class Unregistered, which is not registered"),
        (keras.layers.Lambda(lambda x: x), "does not survive saving and loading"),
    ],
)
def test_a_model_that_could_not_be_loaded_is_refused_before_any_epoch(tmp_path, layer, message):
    model = keras.Sequential([keras.Input((8, 11, 3)), layer, tiny_image_model()])
    with pytest.raises(kc.InputError, match=message):
        train_tiny(tmp_path, at_epoch(1, lambda: pytest.fail("It trained.")), model=model)


def test_statistics_fit_the_weights_in_validation_and_in_the_stored_model(tmp_path):
    layers = [
        keras.Input((8, 11, 3)),
        keras.layers.Rescaling(1 / 255),
        keras.layers.Conv2D(4, 3),
        keras.layers.BatchNormalization(name="trained"),
        keras.layers.BatchNormalization(name="frozen", trainable=False),
        kc.layers.PrimaryCapsule2D(2, 4, 3, strides=3, batch_norm=True),
        kc.layers.DynamicRouting(3, 4, iterations=1),
        kc.layers.CapsuleLength(),
    ]
    data, model = stripe_data(), keras.Sequential(layers)
    run = train_tiny(tmp_path, model=model, epochs=2, batch_size=24, learning_rate=0.05)
    stored, images = run.model, data.train.inputs.astype("float32")
    features = stored.layers[1](stored.layers[0](images)).numpy()
    assert_close(stored.get_layer("trained").moving_mean, features.mean(axis=(0, 1, 2)))
    variance = stored.get_layer("trained").moving_variance.numpy()
    assert variance == pytest.approx(features.var(axis=(0, 1, 2)), rel=0.1)
    assert_close(stored.get_layer("frozen").moving_variance, np.ones(4), 0)
    assert stored.get_layer("trained").momentum == 0.99
    loss = kc.losses.SparseMarginLoss()(data.validation.labels, stored(data.validation.inputs))
    assert run.metrics["validation_loss"] == pytest.approx(float(loss), rel=1e-4)
    assert_close(stored(images), stored(images, training=True), 0.05)
