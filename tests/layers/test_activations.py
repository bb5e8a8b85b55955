"""Activations apart from poses, through the primary and convolutional layers."""

from functools import partial

import keras
import numpy as np
import pytest

import keras_capsules as kc
import reference
from keras_capsules.models.health import health_of
from support import assert_close, assert_runs_under_xla, normal, to_numpy, unsettle

layers = kc.layers
APART = {"return_activations": True}
ROUTINGS = {"em": layers.EMRouting(3, 4, matrix_pose=True), "self": "self"}


def uniform(*shape):
    return np.random.default_rng(0).uniform(0.1, 1, shape).astype("float32")


def assert_both_close(found, expected, tolerance=5e-5):
    for each, wanted in zip(found, expected, strict=True):
        assert_close(each, wanted, tolerance)


@pytest.mark.quick
@pytest.mark.parametrize("squash", [None, "sabour"])
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_a_primary_layer_equals_the_loop_reference(rank, squash):
    x = normal(2, *[3] * rank, 4)
    layer = getattr(layers, f"PrimaryCapsule{rank}D")(2, 5, 2, squash=squash, **APART)
    layer.build(x.shape)
    layer.bias.assign(normal(12))
    assert_both_close(layer(x), reference.primary(layer, x))
    assert layer.compute_output_shape(x.shape) == tuple(tuple(each.shape) for each in layer(x))


@pytest.mark.parametrize("routing", ROUTINGS)
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("1D", {"window": "routed"}),
        ("2D", {"window": "routed", "strides": 2}),
        ("2D", {"window": "summed", "padding": "valid"}),
        ("3D", {"window": "summed"}),
        ("2DTranspose", {"strides": 2, "padding": "valid"}),
    ],
    ids=str,
)
def test_a_convolution_equals_the_loop_reference(kind, options, routing):
    x = normal(2, *(4, 3, 2)[: int(kind[0])], 2, 4)
    a = uniform(*x.shape[:-1])
    make = partial(getattr(layers, f"ConvCapsule{kind}"), 3, 4, 3, routing=ROUTINGS[routing])
    for layer in (make(**options, **APART), make(**options)):
        layer.build(x.shape)
        unsettle(layer.routing.normalization)
        expected = reference.convolve(layer, x, activations=a)
        assert_both_close(*map(keras.tree.flatten, (layer(x, activations=a), expected)), 1e-4)


def network(rank, shape, first=None, **window):
    x = keras.Input(shape, name="x")
    primary = getattr(layers, f"PrimaryCapsule{rank}D")
    poses, a = primary(2, 9, 1, squash=None, flatten=False, **APART)(first(x) if first else x)
    routing = layers.EMRouting(3, 9, matrix_pose=True, iterations=2)
    convolution = getattr(layers, f"ConvCapsule{rank}D")
    poses, a = convolution(3, 9, 2, routing=routing, window="routed", **window, **APART)(
        poses, activations=a
    )
    return x, poses, a


def classifier():
    x, poses, a = network(2, (4, 5, 1))
    routing = layers.EMRouting(3, 9, matrix_pose=True, coordinate_addition=True)
    return keras.Model(x, layers.CapsuleLength()(routing(poses, activations=a)))


@pytest.mark.parametrize("training", [False, True])
def test_padding_changes_nothing_and_gets_no_activation(training):
    x, poses, a = network(1, (None, 3), keras.layers.Masking(), strides=2)
    after = layers.ConvCapsule1D(2, 9, 3, routing="em")(poses, activations=a)
    model, x = keras.Model(x, [poses, a, after]), normal(4, 6, 3)
    padded = model(np.pad(x, [(0, 0), (3, 3), (0, 0)]), training=training)
    for found, expected in zip(padded, model(x, training=training), strict=True):
        assert_close(found[:, 1:4], expected, 1e-3)
        assert not to_numpy(found)[:, [0, 4, 5]].any()


def test_the_network_is_saved_watched_and_given_a_control(tmp_path):
    model, x = classifier(), normal(2, 4, 5, 1)
    model.save(tmp_path / "model.keras")
    assert_close(keras.saving.load_model(tmp_path / "model.keras")(x), model(x))
    activations = keras.Model(model.input, [layer.output[1] for layer in model.layers[1:3]])(x)
    lengths = [each.length for each in health_of(model, x)]
    assert_close(lengths, [to_numpy(a).mean() for a in (*activations, model(x))])
    assert kc.models.pooled(model).output_shape == (None, 3)


@pytest.mark.parametrize("precision", ["mixed_float16", "mixed_bfloat16"])
def test_half_precision_stays_near_float32(precision, policy):
    exact, x = classifier(), normal(2, 4, 5, 1)
    policy(precision)
    model = classifier()
    model.set_weights(exact.get_weights())
    assert_close(model(x), exact(x), 0.03)


@pytest.mark.skipif(keras.config.backend() == "torch", reason="it has no XLA")
def test_the_network_trains_under_xla():
    assert_runs_under_xla(classifier(), normal(2, 4, 5, 1))


@pytest.mark.quick
def test_mistakes_are_told_the_remedy():
    x, a = normal(2, 3, 3, 2, 4), uniform(2, 3, 3, 2)
    with pytest.raises(kc.InputError, match=r"`return_activations` needs .* DynamicRouting does"):
        layers.ConvCapsule2D(3, 4, 2, **APART)
    with pytest.raises(kc.InputError, match=r"`activations` needs .* DynamicRouting does not"):
        layers.ConvCapsule2D(3, 4, 2)(x, activations=a)
    with pytest.raises(kc.InputError, match="one number for each input capsule"):
        layers.ConvCapsule2D(3, 4, 2, routing="em")(x, activations=a[..., :1])
    with pytest.raises(kc.InputError, match=r"call `layer\(poses, activations=activations\)`"):
        layers.ConvCapsule2D(3, 4, 2, routing="em")((x, a))
