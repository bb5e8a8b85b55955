import json
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy import special

import keras_capsules as kc
from keras_capsules.classification.labelling import OneLabel, SeveralLabels
from keras_capsules.classification.measures import reliability_report
from support import (
    STRIPE_NAMES,
    assert_close,
    contents,
    hums,
    sentences,
    stripe_data,
    stripes,
    tiny_image_model,
)


@pytest.mark.quick
def test_confidence_recovers_the_probabilities_that_drew_the_labels():
    rng = np.random.default_rng(0)
    scores = rng.uniform(size=(8000, 4)).astype("float32")
    truth = special.softmax(7 * scores, axis=1)
    labels = (rng.uniform(size=(8000, 1)) > truth.cumsum(axis=1)).sum(axis=1)
    task = OneLabel()
    assert_close(task.confidence(scores, task.fit_confidence(labels, scores)), truth.max(1), 0.04)

    truth, task = special.expit(8 * scores - [3, 4, 5, 6]), SeveralLabels()
    labels = rng.uniform(size=truth.shape) < truth
    assert_close(task.confidence(scores, task.fit_confidence(labels, scores)), truth, 0.04)


@pytest.mark.quick
def test_thirty_right_answers_give_no_certainty():
    scores, labels = np.tile(np.float32([[0.9, 0.1], [0.1, 0.9]]), (15, 1)), np.arange(30) % 2
    sure = OneLabel().confidence(scores, OneLabel().fit_confidence(labels, scores)).numpy()
    assert 0.95 < sure.min() <= sure.max() < 0.999


@pytest.mark.quick
def test_the_error_and_the_coverage_of_a_worked_case():
    claims, right = np.repeat([0.9, 0.5], [6, 4]), np.array([1] * 7 + [0] * 3)
    report = reliability_report(claims, right, claims, right)
    assert report["calibration_error"] == pytest.approx(0.6 * 0.1 + 0.4 * 0.25)
    assert [tuple(each.values()) for each in report["coverage"]] == [(0.6, 1, 0.9), (1, 0.7, 0.5)]


@pytest.mark.quick
def test_unfamiliar_is_a_share_of_the_validation_data(calibrated_run):
    validation = kc.data.load(stripes(180)).validation.inputs
    shares = np.sort(calibrated_run.predict(validation)["unfamiliar"])
    assert_close(shares, np.arange(36) / 36, 2.01 / 36)
    checks = np.indices((8, 11, 3)).sum(axis=0) % 2 * 255
    assert calibrated_run.predict(checks)["unfamiliar"] > 0.9
    assert calibrated_run.predict([])["confidence"].shape == (0,)


def test_doubtful_rows_get_no_label_and_the_report_foretells_how_many(calibrated_run):
    images, labels = stripes(60, 5)
    report = calibrated_run.evaluate((images, labels))
    point, plain = report["coverage"][len(report["coverage"]) // 2], calibrated_run.predict(images)
    found = calibrated_run.predict(images, min_confidence=point["min_confidence"])["label"]
    assert 0 < np.mean(found != "") == point["answered"] < 1
    assert (
        found == np.where(plain["confidence"] < point["min_confidence"], "", plain["label"])
    ).all()
    with pytest.raises(kc.InputError, match="from 0 to 1"):
        calibrated_run.predict(images, min_confidence=95)


def test_an_export_and_a_report_hold_the_same(calibrated_run, exported, tmp_path):
    images = np.concatenate([stripes(180)[0][:40], stripes(9, 7)[0] // 2]).astype("float32")
    expected = calibrated_run.predict(images)
    loaded = tf.saved_model.load(exported(calibrated_run))
    for signature in ("serving_default", "capsules"):
        found = loaded.signatures[signature](image=images)
        for name in ("confidence", "unfamiliar"):
            assert_close(found[name], expected[name])
    [left, *_] = kc.reports.plot_confidence(calibrated_run).axes
    assert f"{calibrated_run.reports['validation']['calibration_error']:.3f}" in left.get_title()


def test_several_labels_have_a_confidence_each(tmp_path):
    inputs = keras.Input((16, 2))
    x = keras.layers.Flatten()(keras.layers.Rescaling(1, -1000)(inputs))
    model = keras.Model(inputs, keras.layers.Dense(2, "sigmoid")(x))
    data = kc.data.load(hums(200, 0), class_names=["slow", "fast"])
    run = kc.train(data, tmp_path, model=model, epochs=4, learning_rate=0.05, verbose=False)
    signals, labels = hums(8, 1)
    assert_close(run.predict(signals)["confidence"], labels, 0.2)
    assert run.predict(signals, min_confidence=1)["labels"] == [[]] * 8
    np.save(tmp_path / "one.npy", signals[3])
    assert [row["labels"] for row in run.predict_rows(tmp_path / "one.npy")] == [["slow", "fast"]]
    np.save(tmp_path / "new.npy", signals)
    run.predict_table(tmp_path / "new.npy", tmp_path / "out.jsonl")
    row = json.loads((tmp_path / "out.jsonl").read_text().splitlines()[3])
    assert list(row)[1:] == ["predicted_label", "confidence_slow", "confidence_fast", "unfamiliar"]
    assert row["predicted_label"] == ["slow", "fast"]


def test_too_little_data_is_said_and_calibrating_mends_it(tmp_path, capsys):
    run = kc.train(stripe_data(), tmp_path, model=tiny_image_model(), epochs=2)
    assert "With 18 different validation examples, the run cannot" in capsys.readouterr().err
    assert run.predict(stripes(1)[0]).keys() == {"scores", "label"}
    with pytest.raises(kc.InputError, match="keras-capsules calibrate"):
        run.predict(stripes(1)[0], min_confidence=0.5)
    with pytest.raises(kc.InputError, match="only 18 of these 90"):
        run.calibrate(stripes(90))

    before = contents(tmp_path)
    assert run.calibrate(stripes(120))["examples"] == 120 - 72
    assert contents(tmp_path).items() > before.items()
    expected = run.predict(stripes(6, 3)[0])["confidence"]
    kc.train(stripe_data(), tmp_path, model=tiny_image_model(), resume=True, verbose=False)
    assert_close(kc.load_run(tmp_path).predict(stripes(6, 3)[0])["confidence"], expected)
    later = kc.train(stripe_data(), tmp_path, model=tiny_image_model(), epochs=6, resume=True)
    assert not later.calibrated  # It held for an earlier epoch.


def test_new_examples_alone_can_stand_in_for_the_training_data(text_run, tmp_path):
    run = kc.load_run(shutil.copytree(text_run.path, tmp_path / "run"))
    texts, labels = sentences(60, 9)
    run.calibrate(([f"a a a a a {text}" for text in texts], labels))
    usual, odd = run.predict(["a a a a a the good", "the the"])["unfamiliar"]
    assert usual < odd == 1


def test_a_damaged_calibration_is_named(calibrated_run, tmp_path):
    folder = shutil.copytree(calibrated_run.path, tmp_path / "run")
    (folder / "calibration.npz").write_bytes(b"PK")
    with pytest.raises(kc.InputError, match=r"calibration\.npz is damaged"):
        kc.load_run(folder).predict(stripes(1)[0])
    assert kc.load_run(folder).calibrate(stripes(60, 4))["by_class"].keys() == set(STRIPE_NAMES)
