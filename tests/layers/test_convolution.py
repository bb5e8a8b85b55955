"""Grids of capsules: convolutional capsules against their equations, and how grids compose."""

import keras
import numpy as np
import pytest

import keras_capsules as kc
import reference
from support import Tempered, assert_close, gradients, normal, to_numpy, unsettle

Conv1D, Conv2D = kc.layers.ConvCapsule1D, kc.layers.ConvCapsule2D
Transpose = kc.layers.ConvCapsule2DTranspose
# With 3 outputs of width 8 and a window of (9, 1) or less, no two axes have the same size.
GRID = normal(2, 7, 6, 4, 5) / 2
SMALL = GRID[:, :3, :4, :2]
ROUTINGS = {
    "dynamic": "dynamic",
    "consistency": "consistency",
    "hyperplane": "hyperplane",
    "component": kc.layers.ConsistencyRouting(3, 8, logits="component", scale_by_count=True),
    "shared": kc.layers.DynamicRouting(3, 8, share_weights=True, leaky=True, iterations=4),
    "a user's": Tempered(3, 8, scale_by_count=True),
}
each_window = pytest.mark.parametrize("window", ["summed", "routed"])
each_kind = pytest.mark.parametrize(
    ("kind", "window"), [(Conv2D, "summed"), (Conv2D, "routed"), (Transpose, "summed")]
)


def built(layer, x):
    layer.build(x.shape)
    if layer.batch_norm:
        unsettle(layer.routing.normalization)
    layer.kernel.assign(normal(*layer.kernel.shape, seed=1) / 3)  # So that the coupling matters.
    return layer


@each_kind
@pytest.mark.parametrize("routing", ROUTINGS)
def test_every_routing_equals_the_loop_reference(kind, window, routing):
    layer = built(kind(3, 8, (3, 2), routing=ROUTINGS[routing], window=window), SMALL)
    assert layer.kernel.shape == ((3, 2, 3, 5, 8) if routing == "shared" else (3, 2, 2, 3, 5, 8))
    assert_close(layer(SMALL), reference.convolve(layer, SMALL))


@pytest.mark.quick
@each_kind
@pytest.mark.parametrize(
    ("size", "strides", "padding"),
    [((9, 1), (2, 1), "same"), ((3, 2), (2, 3), "valid"), ((1, 4), (3, 2), "same")],
    ids=str,
)
def test_every_geometry_equals_the_loop_reference_in_training(kind, window, size, strides, padding):
    x = GRID[:, :3, :2] if kind is Transpose else GRID
    layer = built(kind(3, 8, size, strides=strides, padding=padding, window=window), x)
    found = layer(x, training=True)
    assert_close(found, reference.convolve(layer, x, training=True), 2e-5)
    assert tuple(found.shape) == layer.compute_output_shape(x.shape)


@pytest.mark.quick
@pytest.mark.parametrize("padding", ["same", "valid"])
@pytest.mark.parametrize(("kind", "convolve"), [(Conv2D, "conv"), (Transpose, "conv_transpose")])
def test_one_pass_is_the_convolution_of_keras(kind, convolve, padding):
    routing = kc.layers.DynamicRouting(3, 8, iterations=1)
    layer = kind(3, 8, (4, 3), strides=2, padding=padding, routing=routing, batch_norm=False)
    found = layer(GRID)
    kernel = layer.kernel.numpy().swapaxes(3, 4).reshape(4, 3, 20, 24)
    kernel = kernel.swapaxes(2, 3).copy() if kind is Transpose else kernel
    sums = getattr(keras.ops, convolve)(GRID.reshape(2, 7, 6, 20), kernel, 2, padding)
    assert_close(found, kc.ops.squash(to_numpy(sums).reshape(found.shape) / 3))


@pytest.mark.quick
@each_kind
@pytest.mark.parametrize("routing", ["dynamic", "consistency"])
def test_gradients_equal_finite_differences_of_the_reference(kind, window, routing):
    x = SMALL[:, :2, :3]
    layer = built(kind(3, 8, 2, strides=(1, 2), routing=routing, window=window), x)
    weights = normal(*layer.compute_output_shape(x.shape), seed=2)
    by_input, *_ = gradients(
        layer, x, lambda v: keras.ops.sum(keras.ops.multiply(v, weights)), training=True
    )
    dx = normal(*x.shape, seed=3).astype("float64")
    ends = [reference.convolve(layer, x + t * dx, training=True) for t in (1e-6, -1e-6)]
    slope = np.sum((ends[0] - ends[1]) * weights) / 2e-6
    assert np.sum(by_input * dx) == pytest.approx(slope, rel=2e-3, abs=1e-3)


@pytest.mark.quick
@each_kind
def test_axes_of_one(kind, window):
    routing, x = kc.layers.DynamicRouting(1, 1, leaky=True), normal(1, 1, 1, 1, 1)
    layer = built(kind(1, 1, 1, routing=routing, window=window), x)
    assert_close(layer(x), reference.convolve(layer, x))


@pytest.mark.quick
@each_window
@pytest.mark.parametrize(("size", "strides", "padding"), [(3, 1, "same"), (2, 2, "valid")])
def test_a_masked_sequence_equals_the_loop_reference(window, size, strides, padding):
    x, mask = GRID[:, :, 0].copy(), np.ones((2, 7, 4), bool)
    mask[1, 4:] = mask[0, 2, 1] = mask[0, 5:, 3] = False
    x[~mask] = np.nan
    routing = kc.layers.ConsistencyRouting(3, 8, scale_by_count=True)
    layer = Conv1D(3, 8, size, strides=strides, padding=padding, routing=routing, window=window)
    expected = reference.convolve(built(layer, x), x, mask, training=True)
    assert_close(layer(x, mask=mask, training=True), expected, 2e-5)


def sequence_model(window, strides, padding):
    steps = keras.Input((None, 3))
    x = kc.layers.PrimaryCapsule1D(2, 4, 2, flatten=False)(keras.layers.Masking()(steps))
    x = Conv1D(2, 4, 3, strides=strides, padding=padding, window=window)(x)
    x = keras.layers.Add()([x, Conv1D(2, 4, 2, window=window)(x)])
    x = keras.layers.Concatenate(axis=2)([x, Conv1D(3, 4, 1)(x)])
    x = kc.layers.DynamicRouting(3, 4, share_weights=True, scale_by_count=True)(
        kc.layers.FlattenCapsules()(x)
    )
    return keras.Model(steps, kc.layers.CapsuleLength()(x))


@pytest.mark.filterwarnings("error::UserWarning")  # As when Keras drops a mask.
@pytest.mark.parametrize(
    ("window", "strides", "padding"), [("summed", 2, "same"), ("routed", 3, "valid")]
)
def test_padding_changes_no_score_through_residual_and_skip_connections(window, strides, padding):
    model, x = sequence_model(window, strides, padding), normal(3, 8, 3)
    x[1, 5:] = x[2] = 0
    padded = np.pad(x, [(0, 0), (0, 55), (0, 0)])
    assert_close(model(padded, training=True), model(x, training=True))
    scores = model(padded)
    assert_close(scores, model(x))
    assert_close(scores[1:2], model(x[1:2, :5]))
    assert_close(scores[2], np.zeros(3))


@each_kind
def test_one_graph_takes_grids_of_any_size(kind, window):
    layer = kind(3, 8, (3, 2), strides=2, window=window)
    model = keras.Sequential([keras.Input((None, None, 2, 5)), layer, kc.layers.FlattenCapsules()])
    assert layer.output.shape == (None, None, None, 3, 8)
    predict = model.predict_on_batch
    if keras.config.backend() == "tensorflow":
        import tensorflow as tf

        predict = tf.function(model, [tf.TensorSpec(model.input_shape)])
    for x in (SMALL, GRID[:1, :2, :5, :2]):
        assert_close(predict(x), reference.convolve(layer, x).reshape(len(x), -1, 8))


@pytest.mark.quick
@pytest.mark.parametrize(
    ("kind", "shape"),
    [(kc.layers.PrimaryCapsule2D, (2, 7, 6, 5)), (kc.layers.PrimaryCapsule1D, (2, 7, 5))],
)
def test_flattening_a_primary_grid_gives_the_flat_capsules(kind, shape):
    flat, grid, x = (
        kind(3, 4, 2, strides=2),
        kind(3, 4, 2, strides=2, flatten=False),
        normal(*shape),
    )
    expected = flat(x)
    grid.build(shape)
    grid.set_weights(flat.get_weights())
    assert tuple(grid(x).shape) == grid.compute_output_shape(shape)
    assert_close(kc.layers.FlattenCapsules()(grid(x)), expected)


@pytest.mark.quick
def test_a_mask_of_steps_is_flattened_for_every_type():
    mask = keras.ops.convert_to_tensor(np.array([[True, False]]))
    found = kc.layers.FlattenCapsules().compute_mask(normal(1, 2, 3, 4), mask)
    assert_close(found, np.array([[1, 1, 1, 0, 0, 0]]))


@pytest.mark.quick
@each_window
@pytest.mark.parametrize(("types", "outputs"), [(1, 2), (32, 2), (2, 100)])
def test_untrained_lengths_without_batch_norm_leave_room_to_learn(window, types, outputs):
    layer = Conv2D(outputs, 8, 3, window=window, batch_norm=False, padding="valid")
    lengths = to_numpy(kc.ops.length(layer(kc.ops.squash(normal(2, 3, 4, types, 8)))))
    assert 0.01 < lengths.mean() < 0.7
    assert lengths.max() < 0.95


@pytest.mark.quick
def test_the_layers_own_batch_norm_applies_and_the_given_routing_is_left_alone():
    routing = kc.layers.DynamicRouting(3, 8, kernel_regularizer="l2")
    layer = Conv2D(3, 8, 1, routing=routing, batch_norm=False)
    layer(SMALL)
    assert [weight.name for weight in layer.weights] == ["kernel"]
    assert len(layer.losses) == 1
    assert Conv2D(3, 8, 1, routing=routing).routing.batch_norm
    assert (routing.built, routing.batch_norm) == (False, False)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("make", "shape", "message"),
    [
        (lambda: Conv2D(3, 8, 3), (72, 8), r"PrimaryCapsule2D\(..., flatten=False\)"),
        (lambda: Transpose(3, 8, 3), (6, 6, 8), r"PrimaryCapsule2D\(..., flatten=False\)"),
        (lambda: Conv1D(3, 8, 3), (72, 8), r"PrimaryCapsule1D\(..., flatten=False\)"),
        (lambda: kc.layers.HyperplaneRouting(3, 8), (6, 6, 4, 8), "FlattenCapsules"),
        (lambda: Conv2D(3, 8, (3, 5), padding="valid"), (6, 4, 2, 8), r"grid, 6×4. Use a smaller"),
        (lambda: Conv1D(3, 8, 5, strides=3, padding="valid"), (4, 2, 8), "larger than the grid"),
        (lambda: Conv2D(32, 16, 3, window="routed"), (64, 64, 32, 8), r'9.7 GB .*window="summed"'),
        (lambda: Transpose(32, 16, 4, strides=2), (99, 99, 32, 8), r"GB .* raise `max_vote_gb"),
        (lambda: Conv2D(3, 8, 3, routing=Tempered(3, 4)), (), r"Configure it as `Tempered\(3, 8"),
        (lambda: Conv2D(3, 8, 3, routing=Tempered), (), "a configured routing layer"),
        (lambda: Conv2D(3, 8, 3, window="whole"), (), "`window` must be one of"),
        (lambda: Transpose(3, 8, 3, window="routed"), (), "put a ConvCapsule2D after it"),
    ],
)
def test_bad_input_names_the_remedy(make, shape, message):
    with pytest.raises(kc.InputError, match=message):
        make()(keras.Input(shape))


@pytest.mark.quick
def test_a_grid_is_checked_again_once_its_size_is_known():
    layer = Conv2D(3, 8, 3, padding="valid", max_vote_gb=1e-5)
    layer(keras.Input((None, None, 4, 5)))
    with pytest.raises(kc.InputError, match="larger than the grid"):
        layer(GRID[:, :2])
    with pytest.raises(kc.InputError, match="for a batch of 2"):
        layer(GRID)


@pytest.mark.quick
@pytest.mark.parametrize("routing", ["dynamic", "consistency"])
def test_a_stack_is_alive_before_its_statistics_have_settled(routing):
    x = kc.ops.squash(normal(4, 5, 5, 4, 8) / 2)
    for _ in range(3):
        x = Conv2D(4, 8, 3, routing=routing)(x, training=False)
    assert 0.1 < to_numpy(kc.ops.length(x)).mean() < 0.9
