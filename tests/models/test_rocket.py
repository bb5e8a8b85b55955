import keras
import numpy as np
import pytest

import keras_capsules as kc
from keras_capsules.layers.names import ROUTINGS
from keras_capsules.models.rocket import kernels as rocket
from keras_capsules.models.rocket.builder import ROUTING_ARGUMENTS, start_as_linear, start_divisor
from support import assert_close, to_numpy

SIGNALS = np.random.default_rng(0).normal(5, 3, (6, 30, 2)).astype("float32")


@pytest.fixture(scope="module")
def model():
    model = kc.models.rocket_capsnet((30, 2), 3)
    model.get_layer("primary_capsules").adapt(SIGNALS)
    return model


@pytest.mark.quick
def test_the_primary_capsules_equal_their_equations(model):
    layer = model.get_layer("primary_capsules")
    taps, channels, thresholds, signal, feature = (w.astype(float) for w in layer.get_weights())
    x, expected = (SIGNALS[0] - signal[0]) / signal[1], []
    for index, dilation in enumerate(layer.dilations):
        outputs = np.zeros((30, 508))
        for step, tap in np.ndindex(30, 9):
            if 0 <= (at := step + (tap - 4) * dilation) < 30:
                outputs[step] += taps[index, tap] * (x[at] @ channels[index])
        ramps = np.maximum(0.05 * np.abs(thresholds[index]), 1e-3)
        above = np.clip((outputs[:, :252] - thresholds[index]) / ramps, 0, 1)
        competing = outputs[:, 252:].reshape(30, 8, 32)
        won = np.maximum(competing - 0.8 * competing.max(axis=1, keepdims=True), 0)
        means = np.concatenate([above.mean(axis=0), np.sqrt(won.mean(axis=0).ravel() + 1e-4)])
        expected.append([*((means - feature[0, index]) / feature[1, index]), 1])
    assert_close(layer(SIGNALS[:1])[0], np.array(expected), 1e-3)


@pytest.mark.quick
def test_padding_never_changes_a_score_and_a_gap_gives_none(model):
    padded = SIGNALS[:4].copy()
    padded[0, 17:] = padded[1, 5] = padded[2, -1, 0] = padded[3] = np.nan
    scores = to_numpy(model(padded))
    assert_close(scores[:1], model(SIGNALS[:1, :17]), 1e-5)
    assert np.isnan(scores[1:]).all()


def test_averaging_in_parts_changes_nothing(model, monkeypatch):
    layer = model.get_layer("primary_capsules")
    whole = layer(SIGNALS), layer(SIGNALS[:, :2])
    monkeypatch.setattr(rocket, "_MOST_STEPS_A_PART", 8)
    assert_close(layer(SIGNALS), whole[0], 1e-4)
    assert_close(layer(SIGNALS[:, :2]), whole[1], 1e-4)


def test_the_steps_shares_add_up_to_what_the_capsules_supply(model):
    layer = model.get_layer("primary_capsules")
    gradients = np.random.default_rng(0).normal(size=(2, 12, 509))
    supplied = (gradients * to_numpy(layer(SIGNALS[:1])))[..., :-1].sum(axis=(1, 2))
    assert_close(layer.step_shares(SIGNALS[0], gradients).sum(axis=(1, 2)), supplied, 1e-3)


@pytest.mark.quick
def test_one_pass_of_a_started_head_ranks_the_classes_as_the_linear_model_does():
    rng = np.random.default_rng(0)
    capsules = np.append(rng.normal(0, 0.04, (20, 12, 508)), np.ones((20, 12, 1)), axis=2)
    kernel, bias = rng.normal(0, 0.1, (12 * 509, 3)), rng.normal(0, 0.1, 3)
    routing = kc.layers.DynamicRouting(3, 4, iterations=1, scale_by_count=True)
    routing.build(capsules.shape)
    start_as_linear(routing, kernel, bias, 0.6, 0, [False])
    outputs = capsules.reshape(20, -1) @ kernel + bias
    sums = 0.6 + 0.3 * outputs
    assert_close(kc.ops.length(routing(capsules)), sums**2 / (1 + sums**2), 2e-3)


def test_routing_keeps_the_ranking_of_a_linear_model_whose_large_votes_cancel():
    rng, labels = np.random.default_rng(0), np.arange(60) % 3
    noise = rng.normal(0, [0.5, 3, 6], (60, 12, 3))
    capsules, kernel = np.zeros((60, 12, 509)), np.zeros((12, 509, 3))
    capsules[..., :3] = noise - noise.mean(axis=1, keepdims=True) + np.eye(3)[labels, None] - 0.5
    capsules[..., -1], kernel[:, :3] = 1, np.eye(3) / 12
    kernel, routing = kernel.reshape(-1, 3), kc.layers.DynamicRouting(3, **ROUTING_ARGUMENTS)
    routing.build(capsules.shape)

    def accuracy(divisor):
        start_as_linear(routing, kernel / divisor, np.zeros(3), 0.6, 0, [False])
        return np.mean(to_numpy(kc.ops.length(routing(capsules))).argmax(axis=1) == labels)

    assert accuracy(1) < 0.9
    assert accuracy(start_divisor(kernel, capsules)) > 0.95
    assert start_divisor(kernel / 10, capsules) == 1


def test_it_reloads(model, tmp_path):
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert loaded.get_layer("primary_capsules").is_adapted
    assert_close(loaded(SIGNALS), model(SIGNALS))


@pytest.mark.parametrize("routing", ROUTINGS)
def test_it_takes_any_routing(routing):
    assert kc.models.rocket_capsnet((30, 2), 3, routing=routing).output_shape == (None, 3)
