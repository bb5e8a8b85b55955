"""Attention, EM, inverted attention and self-routing against their equations."""

from functools import partial

import keras
import numpy as np
import pytest

import keras_capsules as kc
import reference
from keras_capsules.ops import vote_layouts
from reference import exponential_squash
from support import assert_close, gradients, normal, to_numpy, unsettle

EM, Inverted = kc.layers.EMRouting, kc.layers.InvertedAttentionRouting
ROUTINGS = {
    "attention": kc.layers.AttentionRouting,
    # Few inputs make narrow Gaussians, whose densities would magnify float32's rounding.
    "em": partial(EM, variance_floor=0.02),
    "inverted": Inverted,
    "inverted, read out": partial(Inverted, readout=True, iterations=3),
    "self": partial(kc.layers.SelfRouting, gate_scale=3.0),
}
each_routing = pytest.mark.parametrize("make", ROUTINGS.values(), ids=list(ROUTINGS))
each_activated = pytest.mark.parametrize(
    "make", [ROUTINGS["em"], ROUTINGS["self"]], ids=["em", "self"]
)
X = normal(2, 7, 4) / 2
MASK = np.array([[1, 1, 1, 1, 1, 1, 1], [1, 0, 1, 1, 0, 0, 0]], bool)


@pytest.fixture(params=["stored votes", "implicit votes", "shared kernel"])
def shared(request, monkeypatch):
    if request.param == "implicit votes":
        monkeypatch.setattr(vote_layouts, "MOST_STORED_VALUES", 0)
    return request.param == "shared kernel"


def built(layer, x):
    """With every weight off its starting value, which is often 0 or alike for all outputs."""
    layer.build(x.shape)
    for seed, weight in enumerate(layer.trainable_weights):
        weight.assign(weight.numpy() + normal(*weight.shape, seed=seed) / 5)
    if (routing := getattr(layer, "routing", layer)).batch_norm:
        unsettle(routing.normalization)
    return layer


@pytest.mark.quick
@each_routing
@pytest.mark.parametrize("options", [{}, {"leaky": True, "scale_by_count": True}], ids=str)
def test_equals_the_loop_reference(make, shared, options):
    layer = built(make(3, 5, share_weights=shared, return_coupling=True, **options), X)
    for found, expected in zip(layer(X, mask=MASK), reference.route(layer, X, MASK), strict=True):
        assert_close(found, expected)


@pytest.mark.quick
@each_routing
def test_batch_norm_equals_the_reference_and_leaves_out_empty_rows(make):
    x, mask = normal(5, 7, 4) / 2, np.vstack([MASK, MASK[:, ::-1], np.zeros((1, 7), bool)])
    layer = built(make(3, 5, batch_norm=True), x)
    found, expected = (
        layer(x, mask=mask, training=True),
        reference.route(layer, x, mask, training=True)[0],
    )
    assert_close(found[:4], expected[:4], 2e-5)
    assert np.isfinite(to_numpy(found)).all()


@pytest.mark.quick
@each_routing
@pytest.mark.parametrize("sizes", [(1, 1, 1, 1, 1), (2, 6, 3, 4, 7)], ids=str)
def test_axes_of_one_and_widening(make, sizes):
    batch, inputs, width, outputs, dim = sizes
    x = normal(batch, inputs, width)
    layer = built(make(outputs, dim, leaky=True), x)
    assert_close(layer(x), reference.route(layer, x)[0])


@each_routing
def test_gradients_equal_finite_differences_of_the_reference(make, shared):
    layer, weights = built(make(3, 5, share_weights=shared), X), normal(2, 3, 5, seed=1)
    by_input, *_ = gradients(
        layer, X, lambda v: keras.ops.sum(keras.ops.multiply(v, weights)), mask=MASK, training=True
    )
    dx = normal(*X.shape, seed=2).astype("float64")
    ends = [reference.route(layer, X + t * dx, MASK)[0] for t in (1e-6, -1e-6)]
    slope = np.sum((ends[0] - ends[1]) * weights) / 2e-6
    assert np.sum(by_input * dx) == pytest.approx(slope, rel=2e-3, abs=1e-3)


@each_routing
@pytest.mark.parametrize(
    ("kind", "window"),
    [
        ("ConvCapsule2D", "summed"),
        ("ConvCapsule2D", "routed"),
        ("ConvCapsule2DTranspose", "summed"),
    ],
)
def test_convolutional_capsules_equal_the_loop_reference(make, kind, window):
    x = normal(2, 3, 4, 6, 5) / 2
    layer = getattr(kc.layers, kind)(3, 8, (3, 2), strides=2, routing=make(3, 8), window=window)
    assert_close(built(layer, x)(x), reference.convolve(layer, x), 1e-4)


@pytest.mark.quick
@pytest.mark.parametrize("routing", ["attention", "em", "inverted", "self"])
@pytest.mark.parametrize("window", ["summed", "routed"])
def test_padding_changes_nothing_in_a_sequence(routing, window):
    layer, x = kc.layers.ConvCapsule1D(3, 5, 3, routing=routing, window=window), normal(1, 6, 2, 4)
    mask = np.broadcast_to(np.arange(6)[:, None] < 4, (1, 6, 2)).copy()
    padded = to_numpy(built(layer, x)(np.where(mask[..., None], x, np.float32("nan")), mask=mask))
    assert_close(padded[:, :4], layer(x[:, :4], mask=mask[:, :4]), 1e-4)
    assert not padded[:, 4:].any()


@pytest.mark.quick
@each_activated
def test_activations_can_travel_beside_the_poses(make):
    layer = built(make(3, 5, return_activations=True, return_coupling=True), X)
    a = np.where(MASK, np.abs(normal(2, 7, seed=3)) / 2, np.float32("nan"))
    poses, c, activations = reference.route(layer, X, MASK, activations=a)
    x, given = keras.Input((7, 4)), keras.Input((7,))
    model = keras.Model([x, given], layer(keras.layers.Masking()(x), activations=given))
    assert model.output_shape == [(None, 3, 5), (None, 3), (None, 7, 3)]
    for outputs in (layer(X, mask=MASK, activations=a), model([X * MASK[..., None], a])):
        for found, expected in zip(outputs, (poses, activations, c), strict=True):
            assert_close(found, expected)
    with pytest.raises(kc.InputError, match="one number for each input capsule"):
        layer(X, activations=a[:, :3])


@pytest.mark.quick
@pytest.mark.parametrize("make", [ROUTINGS["em"], Inverted], ids=["em", "inverted"])
def test_matrix_poses(make, shared):
    x = normal(2, 7, 16) / 4
    layer = built(make(3, 16, matrix_pose=True, share_weights=shared), x)
    assert layer.kernel.shape == ((3, 4, 4) if shared else (7, 3, 4, 4))
    assert_close(layer(x), reference.route(layer, x)[0])
    with pytest.raises(kc.InputError, match="one width that is a square"):
        make(3, 16, matrix_pose=True)(X)


@pytest.mark.quick
def test_coordinate_addition_shares_a_types_matrix_and_adds_positions(shared):
    grid = normal(2, 3, 5, 4, 6) / 2
    layer = built(ROUTINGS["em"](7, 8, coordinate_addition=True, share_weights=shared), grid)
    assert layer.kernel.shape == ((7, 6, 8) if shared else (4, 7, 6, 8))
    assert layer(keras.Input(grid.shape[1:])).shape == (None, 7, 8)
    assert_close(layer(grid), reference.route_with_coordinates(layer, grid))
    with pytest.raises(kc.InputError, match=r"takes a grid.*flatten=False"):
        EM(3, 8, coordinate_addition=True)(X)
    with pytest.raises(kc.InputError, match="at least 8"):
        EM(3, 4, coordinate_addition=True)


@pytest.mark.parametrize("precision", ["float32", "mixed_float16", "mixed_bfloat16"])
@pytest.mark.parametrize("inputs", [1, 2])
def test_em_is_finite_when_an_output_wins_one_input_or_none(precision, inputs, policy):
    policy(precision)
    layer, x = EM(5, 16, iterations=4), X[:, :inputs]
    layer.build(x.shape)
    layer.beta_a.assign([0, 0, 0, -1e3, -1e3])
    for values in (to_numpy(layer(x)), *gradients(layer, x, keras.ops.mean, training=True)):
        assert np.isfinite(values).all()
    layer.return_coupling = True
    assert not to_numpy(layer(x)[1])[..., 3:].any()


@pytest.mark.quick
@pytest.mark.parametrize("name", ["attention", "inverted", "self"])
def test_no_votes_are_stored(name, monkeypatch):
    monkeypatch.setattr(vote_layouts, "MOST_STORED_VALUES", 0)
    monkeypatch.delattr(vote_layouts.PerInputVotes, "values")
    assert ROUTINGS[name](3, 5)(X).shape == (2, 3, 5)


@pytest.mark.quick
def test_the_exponential_squash_is_exact_at_every_length():
    x = np.float32([[0.6, -0.8]]) * np.float32([0, 1e-6, 0.01, 0.099, 0.101, 1, 100, 1e6])[:, None]
    expected = [exponential_squash(s) for s in x.astype("float64")]
    np.testing.assert_allclose(to_numpy(kc.layers.Squash(kind="exponential")(x)), expected, 2e-6)


@pytest.mark.quick
def test_depthwise_primary_capsules_read_one_channel_a_component():
    layer, x = (
        kc.layers.PrimaryCapsule2D(2, 3, (4, 5), depthwise=True, squash="exponential"),
        normal(2, 4, 5, 6),
    )
    sums = np.einsum("bhwc,hwc->bc", x, built(layer, x).kernel.numpy()[..., 0]) + layer.bias.numpy()
    assert_close(layer(x), np.apply_along_axis(exponential_squash, 2, sums.reshape(2, 2, 3)))
    with pytest.raises(kc.InputError, match="need 6 input channels"):
        kc.layers.PrimaryCapsule2D(2, 3, 1, depthwise=True)(x[..., :5])
