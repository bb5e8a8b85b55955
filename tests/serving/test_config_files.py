"""Every config file that we write or show, in TF Serving's own messages."""

import re

import keras
import pytest
from google.protobuf import text_format
from tensorflow_serving.config.model_server_config_pb2 import ModelServerConfig

import keras_capsules as kc
from keras_capsules.serving.model_list import list_model
from support import ROOT

PAGE = (ROOT / "docs" / "serving.md").read_text("utf-8")
MODELS, BATCHING = re.findall(r"```textproto\n(.*?)```", PAGE, re.S)


def listed(text):
    models = text_format.Parse(text, ModelServerConfig()).model_config_list.config
    assert {model.model_platform for model in models} == {"tensorflow"}
    return [(model.name, model.base_path) for model in models]


@pytest.mark.quick
def test_the_list_is_the_one_that_the_docs_show(tmp_path):
    for name in ("clothes", "questions", "clothes"):
        list_model(tmp_path / "models.config", tmp_path / name)
    assert (tmp_path / "models.config").read_text() == MODELS
    assert listed(MODELS) == [("clothes", "/models/clothes"), ("questions", "/models/questions")]


def small_classifier():
    layers = [keras.Input((2, 1)), keras.layers.Flatten(), keras.layers.Dense(2, "softmax")]
    return keras.Sequential(layers)


def test_an_export_writes_nothing_outside_its_folder_unasked(tmp_path):
    kc.export(small_classifier(), tmp_path / "a")
    assert [entry.name for entry in tmp_path.iterdir()] == ["a"]
    kc.export(small_classifier(), tmp_path / "b", model_list=(file := tmp_path / "new" / "list"))
    assert listed(file.read_text()) == [("b", "/models/b")]


@pytest.mark.quick
def test_what_the_user_wrote_stays(tmp_path):
    own = """# name: "b"
model_config_list: { config { name: 'a' base_path: "/x}" model_platform: "tensorflow" } # Old
} # }
"""
    (file := tmp_path / "models.config").write_text(own)
    odd = 'é "\\'
    for name in ("a", "b", odd, odd):
        list_model(file, tmp_path / name)
    assert listed(file.read_text()) == [("a", "/x}"), ("b", "/models/b"), (odd, f"/models/{odd}")]
    assert re.sub(r"  config .*\n", "", file.read_text()) == own


def test_a_list_that_cannot_take_the_model_is_refused_first(tmp_path):
    (file := tmp_path / "notes").write_text("Something else")
    with pytest.raises(kc.InputError, match="not one `model_config_list"):
        kc.export(small_classifier(), tmp_path / "a", model_list=file)
    with pytest.raises(kc.InputError, match="does not read the onnx format"):
        kc.export(small_classifier(), tmp_path / "a", model_list=tmp_path / "new", format="onnx")
    assert list(tmp_path.iterdir()) == [file]
    assert file.read_text() == "Something else"


def test_the_batching_settings_take_a_large_request():
    module = "tensorflow_serving.servables.tensorflow.session_bundle_config_pb2"
    messages = pytest.importorskip(module, reason="tensorflow-serving-api lacks this message")
    found = text_format.Parse(BATCHING, messages.BatchingParameters())
    assert found.enable_large_batch_splitting.value
    room = found.max_enqueued_batches.value * found.max_execution_batch_size.value
    assert 64 < found.max_batch_size.value <= room
