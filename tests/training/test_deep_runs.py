"""Stacks of capsule layers and users' routings, through training, searches, reports and exports."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_capsules as kc
from support import Tempered, assert_close, sentences, stripe_data, stripes


def stack(**options):
    layers = [
        keras.Input((8, 11, 3)),
        keras.layers.Rescaling(1 / 255),
        kc.layers.PrimaryCapsule2D(2, 4, 3, strides=2, flatten=False),
        kc.layers.ConvCapsule2D(2, 4, 2, strides=2, name="hidden", **options),
        kc.layers.FlattenCapsules(),
        Tempered(3, 4, iterations=2),
        kc.layers.CapsuleLength(),
    ]
    return keras.Sequential(layers)


@pytest.fixture(scope="module")
def stack_run(tmp_path_factory):
    keras.utils.set_random_seed(0)
    model = stack(routing=Tempered(2, 4, temperature=0.5, iterations=2))
    out = tmp_path_factory.mktemp("runs") / "stack"
    return kc.train(stripe_data(), out, model=model, epochs=10, learning_rate=0.03, verbose=False)


def test_a_stack_of_a_users_routings_learns_and_exports(stack_run, tmp_path):
    assert stack_run.metrics["test_accuracy"] > 0.9
    images = stripes(3, seed=2)[0]
    loaded = tf.saved_model.load(str(kc.export(stack_run, tmp_path / "served")))
    found = loaded.signatures["serving_default"](image=tf.constant(images, tf.float32))
    assert_close(found["scores"], stack_run.predict(images)["scores"])
    for format in ("litert", "onnx"):  # Each export checks its own scores against the model's.
        assert kc.export(stack_run, tmp_path / format, format=format).exists()


def test_highlights_through_a_stack_find_what_decides(stack_run):
    images, _ = stripes(3, seed=3)
    image = np.where(np.arange(11)[:, None] < 5, images[0], images[2])  # Rows, on the left only.
    found = kc.reports.highlights(stack_run, image, labels=["rows"])
    [shares] = found.shares
    assert shares.sum() == pytest.approx(found.scores[0], abs=1e-4)
    assert shares[:, :5].sum() > 3 * abs(shares[:, 6:].sum())


def signal_model(routing, *hidden):
    layers = [kc.layers.PrimaryCapsule1D(2, 4, 1, flatten=False), *hidden]
    layers += [kc.layers.FlattenCapsules(), routing, kc.layers.CapsuleLength()]
    return keras.Sequential([keras.Input((5, 2)), *layers])


def test_a_hidden_layer_passes_shares_back_along_its_coupled_votes():
    hidden = kc.layers.ConvCapsule1D(2, 4, 2, padding="valid", batch_norm=False)
    model, signal = signal_model(Tempered(3, 4), hidden), np.ones((5, 2), "float32")
    kernel = hidden.kernel.numpy()
    kernel[0] = 0  # So that no window reads the first step.
    hidden.kernel.assign(kernel)
    found = kc.reports.highlights(model, signal)
    assert not found.shares[:, 0].any()
    assert found.shares[:, 1:].all()
    assert_close(found.shares.sum(axis=1), found.scores)


class Doubled(Tempered):
    def vote_matrices(self, kernel):
        return -2 * kernel


class Detached(kc.layers.Routing):
    def route(self, votes):
        return keras.ops.stop_gradient(kc.ops.squash(votes.total())), votes.zeros()


def test_highlights_follow_a_users_own_votes_or_say_that_they_cannot():
    own, ours = signal_model(Doubled(3, 4)), signal_model(kc.layers.DynamicRouting(3, 4))
    *primary, kernel = own.get_weights()
    ours.set_weights([*primary, -2 * kernel])
    signal = np.arange(10, dtype="float32").reshape(5, 2) / 5
    expected = kc.reports.highlights(ours, signal).shares
    assert expected.all()
    assert_close(kc.reports.highlights(own, signal).shares, expected)
    with pytest.raises(kc.InputError, match="Highlights cannot be computed"):
        kc.reports.highlights(signal_model(Detached(3, 4)), signal)


@pytest.mark.parametrize("validation_split", [0.2, 0])
def test_a_run_near_chance_names_the_dead_layer(tmp_path, validation_split):
    routing = kc.layers.DynamicRouting(2, 4, iterations=1, kernel_initializer="zeros")
    model, data = (
        stack(routing=routing, batch_norm=False),
        stripe_data(validation_split=validation_split),
    )
    with pytest.warns(UserWarning, match="little better than chance.*'hidden' have died"):
        kc.train(data, tmp_path, model=model, epochs=1, verbose=False)


def test_the_monitor_takes_raw_texts_in_a_run(tmp_path, capsys):
    data = kc.data.load(sentences(40))
    monitor = kc.callbacks.CapsuleMonitor(list(data.train.inputs[:4]))
    kc.train(
        data,
        tmp_path,
        routing=Tempered(2, 4, share_weights=True, iterations=1),
        epochs=1,
        callbacks=[monitor],
        verbose=False,
    )
    assert "class_capsules" in capsys.readouterr().err


def test_a_search_of_the_deep_model_tries_a_users_routing(tmp_path):
    data, routing = stripe_data(), Tempered(2, 2, temperature=3.0)
    space = {"routing": [routing, "dynamic"], "iterations": 1, "primary_dim": 4}
    options = {"model": "deep_capsnet", "trials": 1, "epochs": 1, "verbose": False}
    run = kc.tune(data, tmp_path, space=space, **options)
    assert run.trials[0]["values"]["routing"] == "Tempered(temperature=3.0)"
    assert run.model.get_layer("stage2_down").routing.temperature == 3.0
    with pytest.raises(kc.InputError, match="Give the same `space` again"):
        kc.tune(data, tmp_path, resume=True)
    with pytest.raises(kc.InputError, match="differs in its space"):
        kc.tune(data, tmp_path, space={"routing": [Tempered(2, 2), "dynamic"]}, resume=True)
    assert kc.tune(data, tmp_path, space=space, resume=True, **options).trials == run.trials
