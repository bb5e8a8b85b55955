"""Image classifiers whose class matrices are the same at every place."""

import keras
import numpy as np
import pytest

import keras_capsules as kc
from support import assert_close, to_numpy

BUILDERS = ("compact_capsnet", "capsnet", "deep_capsnet", "efficient_capsnet")


@pytest.mark.parametrize("name", BUILDERS)
@pytest.mark.parametrize("routing", ["hyperplane", kc.layers.DynamicRouting(3, 16)])
def test_the_class_layer_shares_its_matrices_only_on_request(name, routing):
    for share_weights, axes in ((False, 4), (True, 3)):
        build = getattr(kc.models, name)
        model = build((20, 20, 1), 3, routing=routing, share_weights=share_weights)
        assert len(model.get_layer("class_capsules").kernel.shape) == axes


@pytest.mark.quick
def test_a_configured_routing_that_shares_keeps_the_usual_capsules():
    routing = kc.layers.DynamicRouting(3, 16, share_weights=True)
    layer = kc.models.compact_capsnet((28, 28, 1), 3, routing=routing).get_layer("class_capsules")
    assert layer.share_weights
    assert layer.input.shape[1:] == (3 * 3 * 8, 8)


@pytest.mark.quick
def test_shared_scores_stay_the_same_where_an_object_moves():
    images = np.zeros((2, 48, 48, 1), "float32")
    images[0, 18:22, 18:22] = images[1, 22:26, 22:26] = np.arange(16).reshape(4, 4, 1) * 16

    def directions(share_weights):
        keras.utils.set_random_seed(0)
        model = kc.models.compact_capsnet((48, 48, 1), 3, share_weights=share_weights)
        capsules = np.float64(to_numpy(kc.models.encoder(model)(images)))
        return capsules / np.linalg.norm(capsules, axis=-1, keepdims=True)

    assert_close(*directions(True), 1e-3)
    assert not np.allclose(*directions(False), atol=0.1)


def test_shared_primary_capsules_start_far_from_saturation():
    model = kc.models.compact_capsnet((28, 28, 1), 10, share_weights=True, primary_dim=32)
    primary = keras.Model(model.input, model.get_layer("primary_capsules").output)
    lengths = kc.ops.length(primary(kc.data.load("sample").test.inputs[:32], training=True))
    assert lengths.shape == (32, 7 * 7 * 4)
    assert 0.1 < to_numpy(lengths).mean() < 0.4
