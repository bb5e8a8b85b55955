"""What would happen on a GPU, as far as a CPU can show it."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.eager.context import LogicalDevice, PhysicalDevice

import keras_capsules as kc
from keras_capsules.run import opened
from processes import python
from support import assert_close, op_names


@pytest.fixture
def seeming_gpu(monkeypatch):
    def with_gpu(listing, card):
        return lambda device_type=None: (
            listing(device_type) + [card] * (device_type in (None, "GPU"))
        )

    for name, card in {"logical": LogicalDevice, "physical": PhysicalDevice}.items():
        listing = getattr(tf.config, f"list_{name}_devices")
        monkeypatch.setattr(
            tf.config, f"list_{name}_devices", with_gpu(listing, card("/device:GPU:0", "GPU"))
        )


def test_the_text_model_trains_with_cudnn_and_exports_without(seeming_gpu, tmp_path):
    model = kc.models.hcapsnet(["good", "bad"], 2, rnn_units=4)
    step = tf.function(lambda x: model(x, training=True), autograph=False)
    assert "CudnnRNNV3" in op_names(step.get_concrete_function(tf.TensorSpec((None,), tf.string)))
    model.compile("sgd", "mse")
    assert not model.jit_compile  # XLA cannot compile that op.
    assert b"Cudnn" not in (kc.export(model, tmp_path / "a") / "saved_model.pb").read_bytes()


@pytest.mark.parametrize("kind", [keras.layers.GRU, keras.layers.LSTM])
def test_an_rnn_of_ones_own_exports_without_cudnn(kind, seeming_gpu, tmp_path):
    rnn = keras.layers.Bidirectional(kind(2))
    model = keras.Sequential([keras.Input((3, 2)), rnn])
    assert b"Cudnn" not in (kc.export(model, tmp_path) / "saved_model.pb").read_bytes()
    assert rnn.forward_layer.use_cudnn == "auto"


def test_in_training_no_row_is_wholly_masked_and_an_empty_text_still_scores_0(monkeypatch):
    masks, loop = [], keras.layers.GRU.inner_loop

    def spying(self, sequences, initial_state, mask, training=False):
        masks.append(np.asarray(mask).tolist())
        return loop(self, sequences, initial_state, mask, training)

    model = kc.models.hcapsnet(["good", "bad"], 2, rnn_units=4)
    monkeypatch.setattr(keras.layers.GRU, "inner_loop", spying)
    assert_close(model(tf.constant(["", "good bad"]), training=True)[0], [0, 0], 0)
    assert masks == [[[True, False], [True, True]]] * 2


def test_a_loaded_run_does_not_predict_under_xla(image_run, seeming_gpu):
    run = kc.load_run(image_run.path)
    assert keras.saving.load_model(run.path / "model.keras").jit_compile
    run.predict([])
    assert not run.model.jit_compile
    assert not opened(run)._with_capsules.jit_compile


def test_data_stays_on_the_host_and_exports_are_checked_there(tmp_path):
    code = """
import sys, keras, numpy as np, tensorflow as tf
[cpu] = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
import keras_capsules as kc
from keras_capsules.classification.modalities import MODALITIES
from support import sentences, stripes, tiny_image_model

class Placed(keras.layers.Layer):
    def call(self, x):
        if tf.executing_eagerly():
            print("check", (x + 0).device)
        return x

with tf.device("CPU:1"):  # The card.
    print("card", tf.constant([1.0]).device)
    images = MODALITIES["image"].batcher(None, kc.data.load(stripes(30)).train, 8, True)
    model = kc.models.hcapsnet(["good"], 2, rnn_units=2)
    texts = MODALITIES["text"].batcher(model, kc.data.load(sentences(30)).train, 8, True)
    for tensor in (images.inputs, images.labels, texts.inputs.values):
        print("data", tensor.backing_device)
    model = keras.Sequential([keras.Input((8, 11, 3)), Placed(), tiny_image_model()])
    for format in ("saved_model", "litert", "onnx"):
        kc.export(model, f"{sys.argv[1]}/{format}", format=format)
"""
    lines = [line.split() for line in python(code, tmp_path).splitlines() if "/device:" in line]
    found = [(what, device[-1]) for what, device in lines]
    assert found == [("card", "1"), *[("data", "0")] * 3, *[("check", "0")] * 6]


@pytest.mark.parametrize(("role", "cards"), [("chief", "-1"), ("tuner0", "0")])
def test_the_command_line_shares_the_cards(role, cards):
    code = """
import os, keras_capsules, keras_capsules_cli
os.environ.pop("TF_FORCE_GPU_ALLOW_GROWTH", None)  # Importing a recipe sets it.
def stop(*_, **__):
    print(os.environ["TF_FORCE_GPU_ALLOW_GROWTH"], os.environ["CUDA_VISIBLE_DEVICES"], flush=True)
    os._exit(0)
keras_capsules.data.load = stop
keras_capsules_cli.main()
"""
    variables = {"KERASTUNER_TUNER_ID": role, "KERASTUNER_ORACLE_IP": "127.0.0.1"}
    found = python(code, "tune", "sample", "--out", "unused", CUDA_VISIBLE_DEVICES="0", **variables)
    assert found.split() == ["true", cards]
