"""The layer and the loss of the head for pretrained features."""

import keras
import numpy as np
import pytest
from scipy import special

import keras_capsules as kc
import reference
from keras_capsules.layers.names import ROUTINGS
from keras_capsules.models.pretrained.head import feature_head, start_as_linear
from support import assert_close, normal, to_numpy

pytestmark = pytest.mark.quick

X = normal(2, 5, 6) + 1
MASK = np.array([[1, 1, 1, 1, 1], [1, 0, 1, 0, 0]], bool)


def test_capsules_follow_their_equation_and_ignore_padding():
    layer = kc.layers.FeatureCapsules(3)
    found = to_numpy(layer(np.where(MASK[..., None], X, np.float32("nan")), mask=MASK))
    for row, f, present in zip(found, X, MASK, strict=True):
        x = f[present] / np.linalg.norm(f[present].mean(axis=0))
        learnt = np.maximum(x @ layer.kernel.numpy(), 0)
        assert_close(row[present], np.hstack([x, np.ones((len(x), 1)), learnt]))
        assert not row[~present].any()


@pytest.mark.parametrize(("shape", "count"), [((2, 6), 1), ((2, 3, 4, 6), 12)])
def test_a_vector_or_a_map_is_listed_and_zeros_stay_finite(shape, count):
    found = kc.layers.FeatureCapsules(0)(np.zeros(shape, "float32"))
    assert_close(found, np.broadcast_to([0, 0, 0, 0, 0, 0, 1], (2, count, 7)))


def test_the_loss_is_crossentropy_on_scaled_lengths():
    scores, labels = np.abs(normal(4, 3)) / 3, np.array([0, 2, 1, 2])
    expected = -special.log_softmax(5 * scores, axis=1)[np.arange(4), labels].mean()
    loss = keras.losses.deserialize(keras.losses.serialize(kc.losses.LengthCrossentropy(5)))
    for targets in (labels, labels[:, None], np.eye(3)[labels]):
        assert_close(loss(targets, scores), expected)
    assert np.isnan(to_numpy(loss(labels + 1, scores)))


def test_label_smoothing_is_keras_s():
    scores, targets = np.abs(normal(4, 3)) / 3, np.eye(3)[[0, 2, 1, 2]]
    theirs = keras.losses.CategoricalCrossentropy(from_logits=True, label_smoothing=0.2)
    config = kc.losses.LengthCrossentropy(5, label_smoothing=0.2).get_config()
    ours = kc.losses.LengthCrossentropy.from_config(config)
    assert_close(ours(targets.argmax(axis=1), scores), to_numpy(theirs(targets, 5 * scores)))


def test_a_head_started_from_a_linear_model_ranks_the_classes_as_that_does():
    routing = kc.layers.DynamicRouting(
        9, 1, iterations=1, share_weights=True, scale_by_count=True, leaky=True
    )
    x, kernel, bias = normal(50, 5, 6) + 1, normal(6, 9, seed=1), normal(9, seed=2)
    features = keras.Input((5, 6))
    model = keras.Model(features, feature_head(features, 9, routing, 0.2))
    start_as_linear(model.layers[-2], kernel, bias, 0.6, seed=0, kept=False)
    mean = x.mean(axis=1)
    logits = mean / np.linalg.norm(mean, axis=1, keepdims=True) @ kernel + bias
    assert (np.argsort(to_numpy(model(x))) == np.argsort(logits)).all()


@pytest.mark.parametrize("name", ROUTINGS)
@pytest.mark.parametrize("training", [False, True])
def test_each_routing_of_very_wide_inputs_equals_the_loop_reference(name, training):
    layer = ROUTINGS[name](3, 2, share_weights=True, scale_by_count=True, leaky=True)
    x = normal(2, 5, 64) / 8
    found = layer(x, mask=MASK, training=training)
    assert_close(found, reference.route(layer, x, MASK)[0], 1e-4)
