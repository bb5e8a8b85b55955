import keras
import numpy as np
import pytest

import keras_capsules as kc
import reference
from support import assert_close, normal, to_numpy


@pytest.mark.parametrize("padding", ["valid", "same"])
@pytest.mark.parametrize(("kernel", "strides"), [(3, 1), ((4, 3), (2, 3)), (1, 2)])
def test_2d_equals_the_loop_reference(padding, kernel, strides):
    layer = kc.layers.PrimaryCapsule2D(3, 5, kernel, strides=strides, padding=padding)
    x = normal(2, 7, 9, 4)
    layer.build(x.shape)
    layer.bias.assign(normal(15))
    expected = reference.primary_2d(layer, x)
    assert_close(layer(x), expected)
    assert layer.compute_output_shape(x.shape) == expected.shape


def test_2d_takes_images_of_any_size():
    model = keras.Sequential([keras.Input((None, None, 1)), kc.layers.PrimaryCapsule2D(1, 1, 3)])
    assert model.predict(normal(1, 3, 3, 1), verbose=0).shape == (1, 1, 1)
    assert model.predict(normal(1, 4, 5, 1), verbose=0).shape == (1, 6, 1)


def test_batch_norm_comes_before_the_squash_and_can_be_frozen():
    layer = kc.layers.PrimaryCapsule2D(2, 4, 3, batch_norm=True)
    x = normal(4, 5, 5, 2)
    assert_close(layer(100 * x, training=True), layer(10 * x, training=True), 1e-3)
    layer.trainable = False
    before = to_numpy(layer(x))
    assert_close(layer(x, training=True), before)
    assert np.linalg.norm(before, axis=-1).max() < 1


def test_2d_names_the_remedy_for_a_bad_shape():
    with pytest.raises(ValueError, match=r"larger than the input, 8×20.*smaller kernel"):
        kc.layers.PrimaryCapsule2D(2, 4, 9)(normal(1, 8, 20, 1))
    with pytest.raises(ValueError, match="channel axis"):
        kc.layers.PrimaryCapsule2D(2, 4, 3)(normal(1, 8, 8))


@pytest.mark.parametrize("bad", [{"kernel_size": (3, 3, 3)}, {"strides": 0}, {"padding": "full"}])
def test_2d_names_a_bad_argument(bad):
    with pytest.raises(ValueError, match=f"`{next(iter(bad))}` must"):
        kc.layers.PrimaryCapsule2D(2, 4, **{"kernel_size": 3, **bad})
