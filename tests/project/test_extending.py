"""The contributors' examples work once they have their lines in the tables."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_capsules as kc
from keras_capsules.classification.modalities import MODALITIES
from keras_capsules.models.names import MODELS, NamedModel
from keras_capsules.tasks import TASKS
from support import ROOT, assert_close, normal, python_blocks


@pytest.fixture(scope="module")
def examples():
    names = {}
    exec("\n".join(python_blocks(ROOT / "docs" / "contributing.md")), names)
    return names


def test_a_task_is_its_class_and_a_line(examples, tmp_path, monkeypatch):
    custom = TASKS["custom"]
    monkeypatch.delitem(TASKS, "custom")
    monkeypatch.setitem(TASKS, "regression", examples["Regression"])
    monkeypatch.setitem(TASKS, "custom", custom)
    batches = tf.data.Dataset.from_tensor_slices((normal(8, 3), normal(8, 1))).batch(4)
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
    kc.train(kc.data.from_batches(batches, batches), tmp_path, model=model, epochs=1)
    run = kc.load_run(tmp_path)
    assert (run.task, run.evaluate(batches).keys()) == ("regression", {"loss", "mae"})
    assert run.rivals["validation"]["loss"] == pytest.approx(normal(8, 1).var())


def test_a_kind_of_input_is_a_modality_a_builder_and_their_lines(examples, tmp_path, monkeypatch):
    monkeypatch.setitem(MODALITIES, "volume", examples["Volumes"]())
    monkeypatch.setitem(MODELS, "volume_capsnet", NamedModel("volume", examples["volume_capsnet"]))
    train, validation = (
        kc.data.Examples("volume", normal(32, 3, 4, 5, 1, seed=n), np.arange(32) % 2, ["a", "b"])
        for n in range(2)
    )
    data = kc.data.Data(train, validation, None, "memory", {"validation": 0})
    run = kc.train(data, tmp_path / "run", epochs=1, verbose=False)
    serve = tf.saved_model.load(kc.export(run, tmp_path / "served")).signatures["serving_default"]
    found = serve(volume=validation.inputs)["confidence"]
    assert_close(found, run.predict(validation.inputs)["confidence"], 1e-4)
