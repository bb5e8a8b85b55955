"""Frozen layers in stored models. The contract covers each layer alone."""

import json

import keras
import numpy as np
import pytest

import keras_capsules as kc
from support import ROOT, Tempered, assert_close, normal, tiny_image_model

pytestmark = pytest.mark.quick

STORED = ROOT / "tests" / "project" / "release-0.1.0"


@pytest.mark.filterwarnings("error:Skipping variable loading")
def test_a_stored_head_only_model_opens_frozen_and_resumes():
    stored = json.loads((STORED / "frozen.json").read_text(encoding="utf-8"))
    x, y = np.array(stored["images"], "float32"), np.array(stored["labels"])
    model = keras.saving.load_model(STORED / "frozen.keras")
    for each in (model, keras.models.clone_model(model)):
        assert list(map(id, each.trainable_weights)) == [id(each.get_layer("head").kernel)]
    for variable, value in zip(model.optimizer.variables, stored["optimizer"], strict=True):
        np.testing.assert_array_equal(variable.numpy(), np.array(value, "float32"))
    assert_close(model(x), np.array(stored["scores"]))
    model.train_on_batch(x, y)
    assert_close(model(x), np.array(stored["scores_after_another_step"]))


def test_the_sublayers_of_a_users_routing_are_frozen_with_it():
    class Gated(Tempered):
        def build(self, input_shape):
            super().build(input_shape)
            self.gates = [keras.layers.Dense(self.num_capsules)]
            self.gates[0].build(input_shape)

    model = keras.Sequential([keras.Input((7, 4)), Gated(3, 5, trainable=False)])
    assert (len(model.weights), len(model.trainable_weights)) == (3, 0)


@pytest.mark.parametrize("part", ["whole", "decoder", "classifier"])
def test_a_model_with_a_decoder_reloads_as_frozen_as_it_was(part, tmp_path):
    model = kc.models.with_reconstruction(tiny_image_model())
    getattr(model, part, model).trainable = False
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert loaded.trainable == model.trainable
    assert [w.trainable for w in loaded.weights] == [w.trainable for w in model.weights]
    assert_close(loaded(x := normal(2, 8, 11, 3)), model(x))
