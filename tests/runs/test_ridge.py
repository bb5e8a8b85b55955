"""The ridge regression that starts the signal model, and what is computed only once for it."""

import numpy as np
import pytest
from sklearn.linear_model import RidgeCV

import keras_capsules as kc
from keras_capsules.classification import kernel_features, rocket
from keras_capsules.classification.ridge import ridge
from support import assert_close


@pytest.mark.quick
@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_it_agrees_with_scikit_learn(class_weight):
    rng, labels = np.random.default_rng(0), np.repeat([0, 1, 2], [40, 25, 15])
    features = 0.05 * (rng.normal(size=(80, 300)) + rng.normal(0, 0.15, (3, 300))[labels])
    train = kc.data.load((features, labels), validation_split=0).train
    weights = class_weight and (80 / 3 / np.bincount(labels))[labels]
    expected = RidgeCV(np.logspace(-3, 2, 11)).fit(features, 2 * np.eye(3)[labels] - 1, weights)
    assert 1e-3 < expected.alpha_ < 1e2
    new = 0.05 * rng.normal(size=(9, 300))
    assert_close(ridge(features, train, class_weight).logits(new), expected.predict(new), 1e-3)


def test_a_run_computes_each_signals_features_and_each_models_ridge_once(tmp_path, monkeypatch):
    computed, solved, by_steps = [], [], kernel_features.by_steps
    monkeypatch.setattr(
        kernel_features, "by_steps", lambda f, x: computed.append(len(x)) or by_steps(f, x)
    )
    monkeypatch.setattr(rocket, "ridge", lambda x, *rest: solved.append(len(x)) or ridge(x, *rest))
    signals, labels = np.random.default_rng(0).normal(size=(60, 16)), np.arange(60) % 2
    data = kc.data.load((signals[:50], labels[:50]), test=(signals[50:], labels[50:]))
    kc.train(data, tmp_path / "run", verbose=False)
    assert solved == [40, 50]  # The first model and the refit, each with its baseline.
    assert sum(computed) == 60
