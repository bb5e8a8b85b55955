"""The default run on signals: its refit, its baseline, and signals of several lengths."""

import shutil

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import keras_capsules as kc
from keras_capsules.classification import rocket
from keras_capsules.data.signals import padded
from support import assert_close


def waves(count, seed):
    """Slow or fast, in 20 to 39 steps."""
    rng, labels = np.random.default_rng(seed), np.arange(count) % 2
    steps = (np.arange(rng.integers(20, 40)) + rng.integers(20) for _ in labels)
    clean = (np.sin(t * (0.4 + label)) for t, label in zip(steps, labels, strict=True))
    return [x + rng.normal(0, 0.1, len(x)) for x in clean], labels


def noise():
    return kc.data.load((np.random.default_rng(0).normal(size=(160, 12)), np.arange(160) % 2))


@pytest.fixture(scope="module")
def run(made_once):
    data = kc.data.load(waves(160, 0), test=waves(20, 1))
    return kc.load_run(made_once("waves", lambda out: kc.train(data, out, verbose=False)))


@pytest.fixture(scope="module")
def on_noise(made_once):
    return kc.load_run(made_once("noise", lambda out: kc.train(noise(), out, verbose=False)))


def test_it_answers_as_well_as_its_baseline_and_is_calibrated(run):
    assert run.metrics["test_accuracy"] == run.metrics["validation_accuracy"] == 1
    assert {(role, x["name"], x["accuracy"]) for role, x in run.rivals.items()} == {
        (role, "ridge regression", 1) for role in ("validation", "test")
    }
    assert run.examples == {"train": 128, "validation": 32, "test": 20}
    assert np.median(run.predict(waves(20, 2)[0])["unfamiliar"]) < 0.9


def test_the_model_learns_every_row_but_no_score_comes_from_a_row_that_was_learnt(on_noise):
    assert on_noise.reports["validation"]["accuracy"] < 0.75
    assert on_noise.reports["validation"]["trained_on"] == 0
    assert on_noise.rivals["validation"]["accuracy"] < 0.75
    validation = noise().validation
    with pytest.warns(UserWarning, match="trained on 32 of these 32"):
        learnt = on_noise.evaluate(validation)["accuracy"]
    assert learnt > on_noise.reports["validation"]["accuracy"] + 0.15


@pytest.mark.parametrize("epochs", [None, 4])
def test_resuming_does_not_validate_the_refit(on_noise, tmp_path, epochs):
    shutil.copytree(on_noise.path, folder := tmp_path / "run")
    resumed = kc.train(noise(), folder, epochs=epochs, resume=True, verbose=False)
    before, after = (run.reports["validation"]["accuracy"] for run in (on_noise, resumed))
    assert after == pytest.approx(before, abs=0.07 if epochs else 0)
    x = noise().validation.inputs
    expected = on_noise.predict(x)["scores"]
    assert_close(kc.load_run(folder).predict(x)["scores"], expected, 0.05 if epochs else 1e-5)


def test_a_share_that_the_user_holds_out_stays_so(tmp_path):
    data = kc.data.load(waves(20, 0), validation_split=0.2)
    run = kc.train(data, tmp_path, epochs=1, rival=False, verbose=False)
    assert run.evaluate(data.validation)["trained_on"] == 0
    with pytest.raises(kc.InputError, match="`refit` trains a new model"):
        kc.train(kc.data.load(waves(20, 0), validation_split=0), tmp_path / "none", refit=True)


def test_a_score_is_the_same_alone_in_any_batch_and_with_any_padding(run):
    signals = waves(5, 2)[0]
    alone = np.concatenate([run.predict(x)["scores"] for x in signals])
    assert_close(run.predict(signals)["scores"], alone, 1e-5)
    wider = np.pad(padded(signals), [(0, 0), (0, 50)], constant_values=np.nan)
    assert_close(run.predict(wider)["scores"], alone, 1e-5)


def test_highlights_cover_a_signals_own_steps(run, tmp_path):
    [slow, fast], _ = waves(2, 2)
    both = np.concatenate([slow[:20], fast[:20]])
    found = kc.reports.highlights(run, np.append(both, [np.nan] * 5), labels=[0, 1])
    assert found.shares.shape == (2, 40)
    assert_close(found.shares.sum(axis=1), found.scores)
    first, last = found.shares.reshape(2, 2, 20).sum(axis=2).T
    assert first[0] > last[0]
    assert first[1] < last[1]
    assert "trained again" in kc.explain(run, [slow, fast], tmp_path / "a.html").read_text()


def test_the_export_takes_nan_or_lengths(run, tmp_path):
    signals = waves(4, 2)[0]
    served = tf.saved_model.load(str(kc.export(run, tmp_path))).signatures
    batch, expected = padded(signals)[..., None], run.predict(signals)["scores"]
    assert_close(served["serving_default"](signal=batch)["scores"], expected, 1e-5)
    lengths = tf.constant([*map(len, signals[:3]), 1000])
    found = served["padded"](signal=np.nan_to_num(batch, nan=7), length=lengths)
    assert_close(found["scores"][:3], expected[:3], 1e-5)
    assert found["label"][3] == b""


def test_a_table_to_answer_may_have_more_steps_than_that_of_training(tmp_path):
    def frame(signals):
        return pd.DataFrame(padded(signals)).add_prefix("t")

    rng = np.random.default_rng(0)
    signals = [rng.normal(size=steps).astype("float32") for steps in range(9, 21)]
    data = kc.data.load(frame(signals[:8]).assign(label=["up", "down"] * 4), validation_split=0)
    run = kc.train(data, tmp_path, epochs=1, verbose=False)
    expected = run.predict(signals)["scores"]
    np.testing.assert_allclose(run.predict(frame(signals))["scores"], expected, atol=1e-5)
    np.testing.assert_allclose(run.predict(frame(signals[:2]))["scores"], expected[:2], atol=1e-5)


def test_a_model_of_one_length_refuses_several(tmp_path):
    with pytest.raises(kc.InputError, match=r"differ in length.*rocket_capsnet"):
        kc.train(kc.data.load(waves(20, 0)), tmp_path, model="signal_capsnet")


@pytest.mark.parametrize("routing", ["dynamic", "inverted"], ids=["direct", "projected"])
def test_the_capsules_learn_from_a_start_that_knows_nothing(routing, tmp_path, monkeypatch):
    """The ridge regression alone gets these signals right, so its weights are shuffled."""

    def shuffled(weights):
        flat = weights.reshape(-1, weights.shape[-1])
        return np.random.default_rng(0).permutation(flat).reshape(weights.shape)

    def scrambling(start):
        return lambda head, weights, *rest: start(head, shuffled(weights), *rest)

    for name in ("start_as_linear", "start_projection"):
        monkeypatch.setattr(rocket, name, scrambling(getattr(rocket, name)))
    data = kc.data.load(waves(40, 0), validation_split=0, test=waves(40, 1))

    def accuracy(folder, **options):
        run = kc.train(data, tmp_path / folder, routing=routing, verbose=False, **options)
        return run.metrics["test_accuracy"]

    assert accuracy("untrained", epochs=1, learning_rate=0) < 0.75
    assert accuracy("trained", epochs=10, learning_rate=1e-3) >= 0.95


def test_a_run_may_start_from_one_and_gain_a_class(run, tmp_path):
    signals, labels = waves(60, 3)
    flat = list(np.random.default_rng(0).normal(0, 0.1, (30, 30)))
    data = kc.data.load((signals + flat, [*labels, *[2] * 30]))
    grown = kc.train(data, tmp_path, start_from=run, epochs=3, verbose=False)
    assert grown.metrics["validation_accuracy"] == 1
    assert isinstance(grown.model, keras.Model)
