"""Finding the layers that end a classifier, in a model whose layers have any names."""

import keras
import pytest

import keras_capsules as kc
from keras_capsules.models.head import head_of, tapped
from support import assert_close, normal

pytestmark = pytest.mark.quick


def functional(layers):
    x = inputs = layers[0]
    for layer in layers[1:]:
        x = layer(x)
    return keras.Model(inputs, x)


@pytest.mark.parametrize("make", [keras.Sequential, functional])
def test_the_last_routing_and_its_lengths_are_found_after_reloading(make, tmp_path):
    layers = [
        keras.Input((5, 4)),
        kc.layers.DynamicRouting(4, 4, name="class_capsules"),
        kc.layers.DynamicRouting(3, 2, name="digits"),
        kc.layers.CapsuleLength(name="norms"),
    ]
    make(layers).save(tmp_path / "model.keras")
    model, x = keras.saving.load_model(tmp_path / "model.keras"), normal(2, 5, 4)
    assert [layer.name for layer in head_of(model)] == ["digits", "norms"]
    inputs, *tensors = tapped(model, head_of(model).routing)
    scores, hidden, capsules = keras.Model(inputs, tensors)(x)
    assert_close(scores, model(x))
    assert_close(hidden, layers[1](x))
    assert_close(capsules, layers[2](hidden))


def test_a_model_may_lack_either():
    lengths, dropout = kc.layers.CapsuleLength(), keras.layers.Dropout(0.1)
    assert head_of(keras.Sequential([lengths])) == (None, lengths)
    model = keras.Sequential([routing := kc.layers.DynamicRouting(3, 2), lengths, dropout])
    assert head_of(model) == (None, None)
    assert head_of(model, skipped=(keras.layers.Dropout,)) == (routing, lengths)
