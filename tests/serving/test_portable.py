"""Steps for which Keras demands XLA, or which a converter lacks."""

import keras
import onnxruntime
import pytest
import tensorflow as tf
from keras import layers

import keras_capsules as kc
from support import assert_close, normal


def classifier(shape, *steps):
    model = keras.Sequential([keras.Input(shape), *steps, layers.Flatten(), layers.Softmax()])
    model.set_weights([normal(*weight.shape) / 4 for weight in model.weights])
    return model


def scores_without_xla(model, images, to):
    folder = kc.export(model, to)
    assert b"_XlaMustCompile" not in (folder / "saved_model.pb").read_bytes()
    return tf.saved_model.load(str(folder)).signatures["serving_default"](image=images)["scores"]


def test_grouped_and_channels_first_convolutions_need_no_xla(tmp_path):
    model = classifier(
        (4, 9, 9),
        layers.Conv2D(4, 2, data_format="channels_first", activation="softmax"),
        layers.Permute((2, 3, 1)),
        layers.Conv2D(8, 3, strides=2, groups=4, padding="same"),
        layers.Conv2D(8, 1, strides=(1, 2), groups=8, use_bias=False),
        layers.Conv2D(4, 2, groups=2, activation="tanh"),
        layers.Reshape((3, 1, 1, 4)),
        layers.Conv3D(4, 1, groups=2),
        layers.Reshape((3, 4)),
        layers.Conv1D(4, 2, groups=4, padding="causal", dilation_rate=2),
    )
    images = normal(3, 4, 9, 9)
    assert_close(scores_without_xla(model, images, tmp_path), model(images))
    assert not any("call" in vars(layer) for layer in model.layers)


def test_a_mean_under_mixed_precision_needs_no_xla(policy, tmp_path):
    policy("mixed_float16")
    model = classifier((90, 90, 2), layers.GlobalAveragePooling2D())
    images = normal(3, 90, 90, 2) + tf.constant([9.0, 10.0])
    assert_close(scores_without_xla(model, images, tmp_path), model(images), 0.01)
    assert {layer.dtype_policy.name for layer in model.layers} == {"mixed_float16"}


def test_any_other_demand_for_xla_is_refused(tmp_path):
    compiled = layers.Lambda(lambda x: tf.function(tf.sin, jit_compile=True)(x))
    with pytest.raises(kc.InputError, match="demands XLA"):
        kc.export(classifier((2, 2), compiled), tmp_path)
    assert not list(tmp_path.iterdir())


def test_an_exact_gelu_exports_to_onnx(tmp_path):
    model, signals = classifier((2, 3), layers.Dense(4, "gelu")), normal(5, 2, 3) * 4
    session = onnxruntime.InferenceSession(kc.export(model, tmp_path, format="onnx") / "model.onnx")
    assert_close(session.run(["scores"], {"signal": signals})[0], model(signals))


@pytest.mark.parametrize("format", ["litert", "onnx"])
def test_a_block_of_convnext_in_mixed_precision_converts(format, policy, tmp_path):
    policy("mixed_bfloat16")
    steps = [layers.Normalization(mean=[120, 110], variance=[3000, 3500])]
    steps += [layers.Conv2D(2, 3, groups=2), layers.LayerNormalization(), layers.Dense(2, "gelu")]
    assert list(kc.export(classifier((4, 4, 2), *steps), tmp_path, format=format).glob("model.*"))
