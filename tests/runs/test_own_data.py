"""Signals and several labels, from data to export, and the measures of both."""

import numpy as np
import pytest
import tensorflow as tf

import keras_capsules as kc
from keras_capsules.training import scoring
from keras_capsules.training.weighting import weighted
from support import assert_close, normal


def hums(count, seed):
    """Two channels, far from 0, in which a slow and a fast wave are each present or not."""
    labels = np.stack([np.arange(count) % 2, np.arange(count) // 2 % 2], axis=1)
    waves = np.sin(np.arange(16)[:, None] * [0.7, 2.5])
    return 1000 + labels[:, None] * waves + normal(count, 16, 2, seed=seed) / 20, labels


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    data = kc.data.load(hums(80, 0), test=hums(20, 1), class_names=["slow", "fast"])
    return kc.train(data, tmp_path_factory.mktemp("hums"), epochs=10, verbose=False)


def test_several_labels_are_learnt_and_predicted(run, tmp_path):
    assert run.metrics["test_micro_f1"] == run.metrics["test_macro_f1"] == 1
    signals = hums(4, 2)[0]
    assert run.predict(signals)["labels"] == [[], ["slow"], ["fast"], ["slow", "fast"]]
    assert run.predict(signals[1])["labels"] == [["slow"]]
    np.save(tmp_path / "new.npy", signals)
    assert run.predict(tmp_path / "new.npy")["labels"][2] == ["fast"]
    assert run.evaluate(hums(8, 3))["micro_f1"] == 1
    with pytest.raises(kc.InputError, match=r"\(16, 2\), but these are \(9, 2\)"):
        run.predict(signals[:, :9])


def test_the_thresholds_are_those_of_the_stored_model_on_validation_data(run):
    validation = kc.data.load(hums(80, 0)).validation
    scores = run.predict(validation.inputs)["scores"]
    assert run.thresholds == pytest.approx(
        scoring.fit_thresholds(validation.labels, scores, False), abs=1e-4
    )


def test_the_export_takes_raw_signals_and_applies_the_thresholds(run, tmp_path):
    signals = hums(4, 2)[0].astype("float32")
    loaded = tf.saved_model.load(str(kc.export(run, tmp_path)))
    result = loaded.signatures["serving_default"](signal=signals)
    assert_close(result["scores"], run.predict(signals)["scores"])
    assert result["labels"].numpy().tolist()[:3] == [[b"", b""], [b"slow", b""], [b"", b"fast"]]


def test_thresholds_are_shared_or_by_class():
    labels = np.tile([[1, 1], [0, 0]], (10, 1))
    scores = np.tile([[0.9, 0.3], [0.5, 0.1]], (10, 1))
    assert scoring.fit_thresholds(labels, scores, by_class=False) == pytest.approx([0.2, 0.2])
    assert scoring.fit_thresholds(labels, scores, by_class=True) == pytest.approx([0.7, 0.2])


def test_a_report_shows_that_95_percent_can_be_the_baseline():
    report = scoring.report(np.array([0] * 95 + [2] * 5), np.zeros(100, int), ["a", "absent", "b"])
    assert report["accuracy"] == report["majority_baseline"] == 0.95
    assert report["balanced_accuracy"] == 0.5
    assert report["macro_f1"] == pytest.approx(0.95 / 1.95)
    assert report["by_class"]["b"] == {"precision": 0, "recall": 0, "f1": 0, "examples": 5}
    assert report["confusion_matrix"] == [[95, 0, 0], [0, 0, 0], [5, 0, 0]]


def test_a_row_of_several_labels_weighs_their_mean():
    train = kc.data.load(hums(4, 0), validation=hums(4, 1)).train
    batches = weighted(train.batches(), {"0": 2, "1": 6}, train)
    assert next(batches.as_numpy_iterator())[2].tolist() == [1, 2, 6, 4]


def test_balanced_weights_give_each_class_the_same_total():
    train = kc.data.load((normal(4, 5), [0, 0, 0, 1]), validation=(normal(1, 5, seed=1), [0])).train
    weights = next(weighted(train.batches(), "balanced", train).as_numpy_iterator())[2]
    assert weights == pytest.approx([2 / 3, 2 / 3, 2 / 3, 2])
