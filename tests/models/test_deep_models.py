"""`deep_capsnet` and `segmentation_capsnet`."""

import keras
import numpy as np
import pytest

import keras_capsules as kc
from support import Tempered, assert_close, stripes, to_numpy


def grid_layers(model):
    return [layer for layer in model.layers if isinstance(layer, kc.layers.ConvCapsule2D)]


@pytest.mark.parametrize(
    ("shape", "classes"), [((20, 31, 3), 3), ((1, 2, 1), 2), ((224, 224, 3), 196)], ids=str
)
def test_the_deep_model_fits_any_images(shape, classes):
    model = kc.models.deep_capsnet(shape, classes)
    assert model.output_shape == (None, classes)
    assert model.count_params() < 10_000_000
    assert len(grid_layers(model)) == 5


@pytest.mark.quick
def test_every_capsule_layer_of_the_deep_model_gets_the_routing():
    routing = Tempered(3, 6, temperature=2.0, iterations=2)
    sizes = {"primary_capsules": 2, "primary_dim": 4, "stages": 3, "blocks": 1}
    model = kc.models.deep_capsnet((8, 11, 3), 3, routing=routing, **sizes)
    copies = [layer.routing for layer in grid_layers(model)] + [model.get_layer("class_capsules")]
    assert [(each.temperature, each.iterations) for each in copies] == [(2.0, 2)] * 6
    assert [each.batch_norm for each in copies] == [True] * 5 + [False]
    scores = to_numpy(model(stripes(6)[0].astype("float32"), training=True))
    assert 0.01 < scores.mean() < 0.8


def test_segmentation_learns_from_crops_and_reloads_for_any_size(tmp_path):
    keras.utils.set_random_seed(0)
    model = kc.models.segmentation_capsnet((None, None, 1), 3, levels=1)
    rng = np.random.default_rng(0)
    batches, whole = rng.integers(0, 3, (80, 8, 6, 6)), rng.integers(0, 3, (1, 7, 9))
    model.compile(keras.optimizers.Adam(0.02), kc.losses.SparseMarginLoss(), jit_compile="auto")
    for crops in batches:
        model.train_on_batch(crops[..., None] * 120.0, crops)
    model.save(tmp_path / "model.keras")
    scores = keras.saving.load_model(tmp_path / "model.keras")(whole[..., None] * 120.0)
    assert_close(scores, model(whole[..., None] * 120.0))
    assert np.mean(to_numpy(scores).argmax(axis=-1) == whole) > 0.85


def test_segmentation_takes_volumes_of_any_size_and_learns():
    model = kc.models.segmentation_capsnet((None, None, None, 1), 3, levels=1)
    rng = np.random.default_rng(0)
    model.compile(keras.optimizers.Adam(0.02), kc.losses.SparseMarginLoss(), jit_compile="auto")
    for crops in rng.integers(0, 3, (80, 4, 4, 4, 4)):
        model.train_on_batch(crops[..., None] * 120.0, crops)
    whole = rng.integers(0, 3, (1, 5, 3, 7))
    assert np.mean(to_numpy(model(whole[..., None] * 120.0)).argmax(axis=-1) == whole) > 0.85
    assert tuple(model(np.ones((2, 1, 1, 2, 1))).shape) == (2, 1, 1, 2, 3)
    assert kc.models.segmentation_capsnet((9, 21, 30, 2), 4).output_shape == (None, 9, 21, 30, 4)


@pytest.mark.quick
def test_segmentation_keeps_a_fixed_size():
    assert kc.models.segmentation_capsnet((21, 30, 3), 4).output_shape == (None, 21, 30, 4)
    with pytest.raises(kc.InputError, match=r"input_shape\[2\]"):
        kc.models.segmentation_capsnet((None, None, None), 2)


@pytest.mark.skipif(keras.config.backend() != "tensorflow", reason="needs TensorFlow")
def test_an_exported_segmentation_model_takes_any_size(tmp_path):
    import tensorflow as tf

    model = kc.models.segmentation_capsnet((None, None, 3), 2, levels=2)
    images = stripes(3)[0].astype("float32")
    model(images, training=True)  # So that its statistics give scores above 0.
    model.export(tmp_path, verbose=False)
    loaded = tf.saved_model.load(str(tmp_path))
    for x in (images, images[:1, :5, :4]):
        assert_close(loaded.serve(x), model(x))


@pytest.mark.parametrize("routing", ["attention", "em", "inverted", "self"])
@pytest.mark.parametrize("builder", ["deep_capsnet", "segmentation_capsnet", "efficient_capsnet"])
def test_every_routing_starts_with_scores_that_can_learn(builder, routing):
    options = {"deep_capsnet": {"blocks": 1}, "segmentation_capsnet": {"levels": 1}}
    model = getattr(kc.models, builder)((11, 13, 3), 3, routing=routing, **options.get(builder, {}))
    scores = to_numpy(model(stripes(3, shape=(11, 13, 3))[0].astype("float32"), training=True))
    assert 0.02 < scores.mean() < 0.8
    assert scores.max() < 1


@pytest.mark.quick
def test_the_efficient_model_keeps_its_few_capsules_at_any_size():
    for shape in ((28, 28, 1), (20, 31, 3), (224, 224, 3)):
        primary = kc.models.efficient_capsnet(shape, 5).get_layer("primary_capsules")
        assert primary.output.shape == (None, 16, 8)
    with pytest.raises(kc.InputError, match="Use compact_capsnet"):
        kc.models.efficient_capsnet((10, 28, 1), 5)
