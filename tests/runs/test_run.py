import csv
import gc
import json
import shutil
import weakref

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import keras_capsules as kc
from keras_capsules.classification.modalities import MODALITIES
from keras_capsules.classification.modalities.base import traced
from support import (
    STRIPE_NAMES,
    assert_close,
    record_of,
    stripe_data,
    stripes,
)


@pytest.mark.quick
def test_the_record(image_run):
    record = record_of(image_run.path)
    assert record["format_version"] == 7
    assert record["class_names"] == STRIPE_NAMES
    assert record["examples"] == {"train": 72, "validation": 18, "test": 30}
    assert record["metrics"]["test_accuracy"] > 0.9
    assert (record["settings"]["routing"], record["status"]) == ("consistency", "finished")
    with (image_run.path / "history.csv").open() as file:
        assert [float(row["loss"]) for row in csv.DictReader(file)] == [
            row["loss"] for row in image_run.history
        ]
    assert record["versions"]["keras"] == keras.__version__
    assert not keras.saving.load_model(image_run.path / "model.keras").compiled


@pytest.mark.quick
def test_evaluate_matches_classes_by_name(image_run):
    images, labels = stripes(30, 1)
    expected = image_run.metrics["test_accuracy"]
    assert image_run.evaluate(stripe_data())["accuracy"] == expected
    assert image_run.evaluate((images, labels))["accuracy"] == expected
    batches = tf.data.Dataset.from_tensor_slices((images, labels)).batch(8)
    assert image_run.evaluate(batches)["accuracy"] == expected
    assert image_run.evaluate((images, np.array(STRIPE_NAMES)[labels]))["accuracy"] == expected
    assert image_run.evaluate((images, np.array(STRIPE_NAMES)[labels - 1]))["accuracy"] < 0.1
    with pytest.raises(kc.InputError, match="training never saw"):
        image_run.evaluate("sample")


@pytest.mark.quick
def test_predict_takes_arrays_and_files_of_any_size(image_run, tmp_path):
    images, _ = stripes(3)
    result = image_run.predict(images)
    assert result["label"].tolist() == STRIPE_NAMES
    Image.fromarray(images[1]).save(tmp_path / "same.png")
    Image.fromarray(images[0, ..., 0]).resize((44, 32), 0).save(tmp_path / "large grey.bmp")
    from_files = image_run.predict([tmp_path / "same.png", str(tmp_path / "large grey.bmp")])
    assert_close(from_files["scores"][0], result["scores"][1])
    assert from_files["label"].tolist() == ["columns", "rows"]
    assert_close(image_run.predict(images[2])["scores"], result["scores"][2:])
    assert image_run.predict([])["scores"].shape == (0, 3)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("run.json", b'{"format', "run.json is damaged"),
        ("run.json", b'{"format_version": 99}', "Upgrade keras-capsules"),
        ("run.json", b"[" * 100_000, "run.json is damaged"),
        ("run.json", b"[]", "run.json is damaged"),
        ("run.json", b'{"format_version": 2, "reading": 3}', "run.json is damaged"),
        ("model.keras", b"PK", "model.keras is damaged"),
        ("checkpoint.npz", b"PK\x03\x04", "checkpoint.npz is damaged"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_damaged_run_is_named(image_run, tmp_path, name, content, message):
    def open_and_resume():
        kc.load_run(tmp_path).predict(stripes(1)[0])
        kc.train(stripe_data(), tmp_path, resume=True)

    shutil.copytree(image_run.path, tmp_path, dirs_exist_ok=True)
    (tmp_path / name).write_bytes(content)
    with pytest.raises(kc.InputError, match=message):
        open_and_resume()


def with_record(run, folder, record):
    shutil.copytree(run.path, folder, dirs_exist_ok=True)
    (folder / "run.json").write_text(json.dumps(record))
    return folder


@pytest.mark.quick
def test_each_missing_or_mistyped_key_of_the_record_is_named(image_run, tmp_path):
    record = record_of(image_run.path)
    for key in record:
        lacking = {k: v for k, v in record.items() if k != key}
        for damaged in (lacking, record | {key: [[None]]}):
            with pytest.raises(kc.InputError, match=rf"run.json is damaged .*`{key}"):
                kc.load_run(with_record(image_run, tmp_path, damaged))


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"task": "guessing"}, "task"),
        ({"task": "multi_label"}, "task"),
        ({"kind": "txt"}, "kind"),
        ({"kind": "text"}, "kind"),
        ({"class_names": None}, "class_names"),
        ({"class_names": ["a", "a", "b"]}, "class_names"),
        ({"class_names": ["a", "b", "c", "d"]}, "class_names"),
        ({"thresholds": [0.5]}, "thresholds"),
        ({"history": []}, "history"),
        ({"history": [{"epoch": 1}], "best_epoch": 1}, "history"),
        ({"loading": {"colour": 1}}, "loading"),
        ({"reports": {"test": {}}}, "reports"),
    ],
    ids=str,
)
def test_a_record_that_contradicts_itself_or_its_model_is_named(image_run, tmp_path, change, named):
    folder = with_record(image_run, tmp_path, record_of(image_run.path) | change)
    with pytest.raises(kc.InputError, match=rf"run.json is damaged .*`{named}"):
        kc.load_run(folder).predict(stripes(1)[0])


def test_a_text_is_split_once_even_if_the_model_changes_it_first(monkeypatch):
    split, own = [], kc.layers.Tokenizer.token_ids
    monkeypatch.setattr(kc.layers.Tokenizer, "token_ids", lambda *x: split.append(1) or own(*x))
    texts = np.array(["good bad good", "", "bad"], object)

    class Swap(keras.Layer):
        def call(self, texts):
            return tf.strings.regex_replace(texts, "bad", "good")

    for first in ([], [Swap()]):
        layers = [*first, kc.layers.Tokenizer(["good", "bad"]), keras.layers.Embedding(4, 3)]
        model = keras.Sequential([keras.Input((), dtype="string"), *layers])
        expected = model(tf.constant(texts))
        split.clear()
        assert_close(MODALITIES["text"].scores(model, texts), expected)
        assert len(split) == 1


def test_predicting_with_one_run_after_another_logs_nothing(image_run, caplog):
    tf.get_logger().addHandler(caplog.handler)
    try:
        for _ in range(6):
            kc.load_run(image_run.path).predict(stripes(1)[0])
    finally:
        tf.get_logger().removeHandler(caplog.handler)
    assert "retracing" not in caplog.text


def test_a_traced_model_needs_no_other_owner():
    call = traced(keras.Sequential([keras.Input((2,)), keras.layers.Rescaling(2)]))
    gc.collect()
    assert call([[1, 2]]).numpy().tolist() == [[2, 4]]


def test_predicting_again_traces_nothing_and_keeps_no_run_alive(text_run, monkeypatch):
    run = kc.load_run(text_run.path)
    expected = [run.predict(["a good film"] * count)["scores"] for count in (1, 2)]
    with monkeypatch.context() as patch:
        for name in ("token_ids", "call"):
            patch.setattr(kc.layers.Tokenizer, name, None)
        patch.setattr(tf, "argmax", None)
        assert_close(
            run.predict(["a good film", "dull", "a longer text"])["scores"][:1], expected[0]
        )
    tokenizer = weakref.ref(run.model.get_layer("tokenizer"))
    del run
    gc.collect()
    assert tokenizer() is None
