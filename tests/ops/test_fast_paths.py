"""The fast paths inside TensorFlow graphs, where the batch size may be unknown."""

import sys

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_capsules as kc
from benchmarks import measuring
from benchmarks.baseline import (
    PlainConvCapsule,
    PlainKMeans,
    PlainRouting,
    UsersRouting,
    plain_capsnet,
)
from keras_capsules.ops import consistency, convolution, vote_layouts
from support import assert_close, normal, op_names

pytestmark = pytest.mark.skipif(keras.config.backend() != "tensorflow", reason="needs TensorFlow")
on_cpu = pytest.mark.skipif(bool(tf.config.list_physical_devices("GPU")), reason="needs no GPU")


def ops_of(layer, shape, training):
    layer.build(shape)
    function = tf.function(lambda x: layer(x, training=training))
    return op_names(function.get_concrete_function(tf.TensorSpec(shape)))


@on_cpu
@pytest.mark.parametrize(
    ("batch", "training", "expected"),
    [
        (1, False, {"Conv2D"}),
        (128, False, {"BatchMatMulV2"}),
        (None, True, {"BatchMatMulV2"}),
        (None, False, {"Conv2D", "BatchMatMulV2"}),
    ],
)
def test_auto_chooses_by_the_batch_size(batch, training, expected):
    layer = kc.layers.PrimaryCapsule2D(32, 8, 9, strides=2)
    assert ops_of(layer, (batch, 20, 20, 256), training) & {"Conv2D", "BatchMatMulV2"} == expected


@pytest.mark.quick
def test_auto_is_direct_for_small_kernels_half_precision_and_a_gpu(monkeypatch):
    def is_direct(kernel, **options):
        layer = kc.layers.PrimaryCapsule2D(8, 8, kernel, strides=2, **options)
        return "Conv2D" in ops_of(layer, (128, 20, 20, 128), True)

    assert is_direct(3)
    assert is_direct(9, dtype="mixed_bfloat16")
    monkeypatch.setattr(keras.distribution, "list_devices", lambda kind: [])
    assert not is_direct(9)
    monkeypatch.setattr(keras.distribution, "list_devices", lambda kind: ["gpu:0"])
    assert is_direct(9)


def test_the_papers_network_exports_both_paths_and_equals_the_baseline(tmp_path):
    model = kc.models.capsnet((28, 28, 1), 10, routing="dynamic")
    kernel = model.get_layer("conv").kernel
    kernel.assign(20 * kernel)  # Untrained batch normalisation does not scale it up.
    baseline = plain_capsnet(PlainRouting(10, 16))
    baseline.set_weights(model.get_weights())
    images = np.random.default_rng(0).uniform(0, 255, (32, 28, 28, 1)).astype("float32")
    expected = baseline(images).numpy()
    assert expected.std() > 0.01
    loaded = tf.saved_model.load(str(kc.export(model, tmp_path)))
    for count in (1, 32):
        found = loaded.signatures["serving_default"](image=images[:count])["scores"]
        assert_close(found, expected[:count])


@pytest.mark.quick
@pytest.mark.parametrize("name", ["hyperplane", "k-means"])
def test_the_shared_baselines_compute_what_our_layers_do(name):
    ours, plain = kc.layers.KMeansRouting(3, 5), PlainKMeans(3, 5)
    if name == "hyperplane":
        ours = kc.layers.HyperplaneRouting(3, 5, scale_by_count=False)
        plain = PlainRouting(3, 5, on_hyperplanes=True)
    x = normal(2, 7, 4)
    expected = ours(x)
    plain.build(x.shape)
    plain.set_weights(ours.get_weights())
    assert_close(plain(x), expected)


@pytest.mark.quick
def test_the_textbook_convolution_computes_what_our_layer_does():
    ours = kc.layers.ConvCapsule2D(
        3, 5, 3, routing=UsersRouting(3, 5), window="routed", batch_norm=False
    )
    plain, x = PlainConvCapsule(3, 5), normal(2, 6, 7, 2, 4)
    expected = ours(x)
    plain.build(x.shape)
    plain.set_weights([ours.kernel.numpy().reshape(18, 3, 4, 5)])
    assert_close(plain(x), expected)


@pytest.mark.quick
def test_summed_windows_fuse_their_products_only_in_training():
    shape = (None, 4, 4, 2, 3)
    assert "DepthwiseConv2dNative" not in ops_of(kc.layers.ConvCapsule2D(3, 5, 3), shape, False)
    if not tf.config.list_physical_devices("GPU"):
        assert "DepthwiseConv2dNative" in ops_of(kc.layers.ConvCapsule2D(3, 5, 3), shape, True)


@pytest.mark.parametrize("training", [False, True])
def test_first_and_second_derivatives_equal_those_of_stored_votes(training, monkeypatch):
    layer, x = kc.layers.DynamicRouting(3, 5), normal(4, 7, 4) / 2
    layer.build(x.shape)

    def derivatives(x):
        with tf.GradientTape() as outer:
            outer.watch(x)
            with tf.GradientTape() as inner:
                inner.watch(x)
                value = tf.reduce_sum(layer(x, training=training) ** 2)
            first = inner.gradient(value, x)
            penalty = tf.reduce_sum(first**2)
        return [first, *outer.gradient(penalty, [x, layer.kernel])]

    expected = derivatives(tf.constant(x))
    monkeypatch.setattr(vote_layouts, "MOST_STORED_VALUES", 2 * 7 * 3 * 5)
    monkeypatch.setattr(vote_layouts, "_FEWEST_VALUES_APART", 0 if training else 99)
    for function in (derivatives, tf.function(derivatives, [tf.TensorSpec((None, 7, 4))])):
        for found, wanted in zip(function(tf.constant(x)), expected, strict=True):
            assert_close(found, wanted, 1e-4)


def test_routing_by_component_in_chunks_equals_that_at_once(monkeypatch):
    options = {"leaky": True, "scale_by_count": True, "return_coupling": True}
    layer = kc.layers.ConsistencyRouting(3, 5, logits="component", **options)
    x, mask = tf.constant(normal(11, 7, 4)), tf.constant(normal(11, 7, seed=1) < 1)
    layer.build(x.shape)

    def results(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            v, c = layer(x, mask=mask, training=True)
            value = tf.reduce_sum(v**2) + tf.reduce_sum(c**2)
        return [v, c, *tape.gradient(value, [x, layer.kernel])]

    expected = results(x)
    monkeypatch.setattr(consistency, "VALUES_AT_ONCE", 2 * 7 * 3 * 5)
    graph = tf.function(results, [tf.TensorSpec((None, 7, 4))], autograph=False)
    assert any("While" in op for op in op_names(graph.get_concrete_function()))
    for function in (results, graph):
        for found, wanted in zip(function(x), expected, strict=True):
            assert_close(found, wanted, 1e-4)


@pytest.mark.quick
def test_a_transform_in_parts_equals_the_direct_convolution(monkeypatch):
    monkeypatch.setattr(convolution, "_MOST_VALUES_AT_ONCE", 0)
    images, kernel = tf.constant(normal(2, 17, 30, 3)), tf.constant(normal(3, 5, 3, 4, seed=1))
    found = convolution.convolved(images, kernel, (1, 2), "same", "transform", True)
    assert_close(found, tf.nn.conv2d(images, kernel, (1, 2), "SAME"), 1e-3)


@pytest.mark.quick
def test_the_benchmarks_training_step_trains():
    layers = [keras.Input((7, 4)), PlainRouting(10, 4), kc.layers.CapsuleLength()]
    model = keras.Sequential(layers)
    before = model.get_weights()[0]
    measuring.training_step(model, 3)()
    assert np.abs(model.get_weights()[0] - before).max() > 1e-4


@pytest.mark.quick
@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_the_benchmarks_see_the_memory_that_a_job_takes():
    values = tf.range(5_000, dtype=tf.float32)
    assert measuring.peak_megabytes(lambda: values[:, None] + values) == pytest.approx(100, abs=10)
