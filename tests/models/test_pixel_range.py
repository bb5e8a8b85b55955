"""The range of pixels that the decoder draws in."""

import h5py
import keras
import numpy as np
import pytest

import keras_capsules as kc
from support import assert_close, stripes, tiny_image_model, to_numpy

IMAGES, LABELS = stripes(6)
IMAGES = IMAGES.astype("float32")
DARK = IMAGES / 50


def unscaled(**options):
    """A model that does not say what its pixels are."""
    layers = [keras.Input((8, 11, 3)), *tiny_image_model().layers[2:]]
    model = kc.models.with_reconstruction(keras.Sequential(layers), weight=0.01, **options)
    model.compile("sgd", kc.losses.SparseMarginLoss())
    return model


def range_drawn_in(model, images):
    """A decoder that is sure of every pixel draws an end of the range."""
    last, found = model.decoder.get_layer("pixels"), []
    for bias in (-99.0, 99.0):
        last.bias.assign(np.full(last.bias.shape, bias))
        found.append(to_numpy(model.reconstruct(images))[0].mean())
    return np.array(found)


@pytest.mark.quick
def test_an_image_is_redrawn_alike_beside_another():
    for model in (kc.models.with_reconstruction(tiny_image_model()), unscaled()):
        both = model.reconstruct(np.stack([DARK[0], IMAGES[1]]))
        assert_close(both[:1], model.reconstruct(DARK[:1]), 1e-3)


@pytest.mark.quick
def test_a_range_that_is_known_when_the_model_is_built_needs_no_weight():
    built = kc.models.with_reconstruction(tiny_image_model())
    for model, ends in ((built, [0, 255]), (unscaled(pixel_range=(-3, 3)), [-3, 3])):
        assert_close(range_drawn_in(model, DARK), np.array(ends), 1e-3)
        assert len(model.weights) == len(model.classifier.weights + model.decoder.weights)
    with pytest.raises(kc.InputError, match="lowest and the highest"):
        unscaled(pixel_range=(1, 0))


def test_the_first_batch_of_training_fixes_the_range_and_the_file_keeps_it(tmp_path):
    model, x = unscaled(), IMAGES / IMAGES.max() * 2 - 1
    model.evaluate(IMAGES, LABELS, verbose=0)
    model.fit(np.concatenate([x, x / 4]), np.tile(LABELS, 2), 6, shuffle=False, verbose=0)
    model.save(tmp_path / "model.keras")
    for each in (model, keras.saving.load_model(tmp_path / "model.keras")):
        assert_close(range_drawn_in(each, IMAGES), np.array([x.min(), 1]), 1e-3)


def test_a_file_without_a_range_loads(tmp_path):
    (model := unscaled()).save_weights(file := tmp_path / "model.weights.h5")
    with h5py.File(file, "r+") as stored:
        del stored["vars/0"]
    (other := unscaled()).load_weights(file)
    assert_close(other.reconstruct(IMAGES), model.reconstruct(IMAGES), 1e-3)
