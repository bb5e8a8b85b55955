"""The routing layers against their equations."""

from functools import partial

import keras
import numpy as np
import pytest

import keras_capsules as kc
import reference
from keras_capsules.ops import vote_layouts
from support import assert_close, gradients, normal, to_numpy, unsettle

ROUTINGS = {
    "dynamic": kc.layers.DynamicRouting,
    "length": partial(kc.layers.ConsistencyRouting, clip_range=(0.3, 1.2)),
    "component": partial(kc.layers.ConsistencyRouting, logits="component", clip_range=(-0.4, 0.7)),
    "hyperplane of inputs": partial(kc.layers.HyperplaneRouting, project="input"),
    "hyperplane of votes": partial(kc.layers.HyperplaneRouting, project="vote"),
}
each_routing = pytest.mark.parametrize("make", ROUTINGS.values(), ids=list(ROUTINGS))
MASK = np.array([[1, 1, 1, 1, 1, 1, 1], [1, 0, 1, 1, 0, 0, 0]], bool)


@pytest.fixture(params=["stored votes", "implicit votes", "shared kernel"])
def shared(request, monkeypatch):
    """Whether to share the kernel. Tests this small would otherwise only ever store the votes."""
    if request.param == "implicit votes":
        monkeypatch.setattr(vote_layouts, "MOST_STORED_VALUES", 0)
    return request.param == "shared kernel"


@pytest.mark.quick
@each_routing
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"iterations": 1, "leaky": True},
        {"iterations": 4, "leaky": True},
        {"scale_by_count": True},
    ],
    ids=str,
)
@pytest.mark.parametrize("mask", [None, MASK], ids=["whole", "masked"])
def test_equals_the_loop_reference(make, shared, options, mask):
    layer = make(3, 5, share_weights=shared, return_coupling=True, **options)
    x = normal(2, 7, 4) / 2
    capsules, coupling = layer(x, mask=mask)
    expected_capsules, expected_coupling = reference.route(layer, x, mask)
    assert layer.kernel.shape == ((3, 4, 5) if shared else (7, 3, 4, 5))
    assert_close(capsules, expected_capsules)
    assert_close(coupling, expected_coupling)
    if not layer.leaky:
        assert_close(to_numpy(coupling).sum(axis=2), np.ones((2, 7)) if mask is None else mask)


@each_routing
@pytest.mark.parametrize("training", [False, True])
def test_batch_norm_equals_the_reference_and_leaves_out_empty_rows(make, shared, training):
    layer, x = make(3, 5, share_weights=shared, batch_norm=True), normal(6, 7, 4) / 2
    mask = np.vstack([MASK, MASK[::-1], np.ones((1, 7), bool), np.zeros((1, 7), bool)])
    layer.build(x.shape)
    unsettle(layer.normalization)
    expected, _ = reference.route(layer, x, mask, training=training)
    assert_close(layer(x, mask=mask, training=training), expected)


@pytest.mark.quick
@each_routing
def test_without_batch_norm_the_kernel_comes_first_and_nothing_is_added(make):
    layer = make(3, 5)
    layer.build((None, 7, 4))
    assert [weight.name for weight in layer.weights] in (["kernel"], ["kernel", "normals"])


@pytest.mark.quick
def test_batch_norm_keeps_a_deep_stack_at_middling_lengths():
    x = kc.ops.squash(normal(32, 16, 8))
    for _ in range(8):
        x = kc.layers.DynamicRouting(16, 8, batch_norm=True)(x, training=True)
    assert 0.5 < to_numpy(kc.ops.length(x)).mean() < 0.75


@each_routing
@pytest.mark.parametrize("sizes", [(1, 1, 1, 1, 1), (2, 3, 6, 4, 2), (2, 6, 3, 4, 7)], ids=str)
def test_axes_of_one_and_narrowing_and_widening_layers(make, shared, sizes):
    batch, inputs, width, outputs, dim = sizes
    if "project" in getattr(make, "keywords", {}):
        width, dim = max(2, width), max(2, dim)
    layer = make(outputs, dim, share_weights=shared, leaky=True)
    x = normal(batch, inputs, width) / 2
    assert_close(layer(x), reference.route(layer, x)[0])


@each_routing
@pytest.mark.parametrize("options", [{}, {"leaky": True, "scale_by_count": True}], ids=str)
def test_gradients_equal_finite_differences_of_the_reference(make, shared, options):
    layer = make(3, 5, share_weights=shared, **options)
    x, weights = normal(2, 7, 4) / 2, normal(2, 3, 5, seed=1)
    layer.build(x.shape)
    by_input, by_kernel, *_ = gradients(
        layer, x, lambda v: keras.ops.sum(keras.ops.multiply(v, weights)), mask=MASK
    )
    x, kernel = x.astype("float64"), layer.kernel.numpy().astype("float64")

    def slope(dx, dk, h=1e-6):
        ends = [reference.route(layer, x + t * dx, MASK, kernel + t * dk)[0] for t in (h, -h)]
        return np.sum((ends[0] - ends[1]) * weights) / (2 * h)

    for seed in range(2, 4):
        dx = normal(*x.shape, seed=seed).astype("float64")
        dk = normal(*kernel.shape, seed=seed).astype("float64")
        assert np.sum(by_input * dx) == pytest.approx(slope(dx, 0), rel=1e-3, abs=1e-4)
        assert np.sum(by_kernel * dk) == pytest.approx(slope(0, dk), rel=1e-3, abs=1e-4)


@pytest.mark.quick
@each_routing
@pytest.mark.parametrize("scale_by_count", [False, True])
def test_masking_equals_deleting_whatever_the_padding_holds(make, scale_by_count):
    layer = make(3, 5, share_weights=True, scale_by_count=scale_by_count)
    x = normal(2, 7, 4)
    x[~MASK] = np.nan
    assert_close(layer(x, mask=MASK)[1], layer(x[1:, MASK[1]])[0])
    assert_close(layer(x, mask=np.zeros((2, 7), bool)), np.zeros((2, 3, 5)))


@pytest.mark.quick
@each_routing
def test_takes_a_keras_mask_at_any_length_and_ends_it(make):
    layers = [keras.layers.Masking(), make(3, 5, share_weights=True, scale_by_count=True)]
    model = keras.Sequential([keras.Input((None, 4)), *layers, kc.layers.CapsuleLength()])
    # About a capsule's length. Longer votes magnify the rounding, which varies with the length.
    x = normal(2, 7, 4) / 2
    padded = np.pad(x, [(0, 0), (0, 5), (0, 0)])
    assert_close(model(padded), model(x))
    model.compile(loss=kc.losses.SparseMarginLoss())
    assert np.isfinite(model.test_on_batch(padded, np.array([0, 2])))


@each_routing
@pytest.mark.parametrize(("inputs", "classes"), [(8, 2), (8, 200), (1152, 200), (20_000, 2)])
def test_untrained_lengths_leave_room_to_learn(make, inputs, classes):
    x = kc.layers.Squash()(normal(1, inputs, 8))
    lengths = to_numpy(kc.layers.CapsuleLength()(make(classes, 8, share_weights=False)(x)))
    assert 0.01 < lengths.mean() < 0.7
    assert lengths.max() < 0.95


@pytest.mark.parametrize(
    ("make", "inputs", "classes", "rate"),
    [
        (lambda: [kc.layers.DynamicRouting(200, 8)], 8, 200, 0.03),
        (lambda: [kc.layers.ConsistencyRouting(2, 8)], 20_000, 2, 1e-4),
        (
            lambda: [make(n, 8) for make, n in zip(ROUTINGS.values(), (12, 6, 4), strict=False)],
            1152,
            4,
            1e-3,
        ),
    ],
    ids=["many classes", "many inputs", "three layers"],
)
def test_learns_from_the_default_initialiser(make, inputs, classes, rate):
    layers = [keras.Input((inputs, 4)), kc.layers.Squash(), *make(), kc.layers.CapsuleLength()]
    model = keras.Sequential(layers)
    model.compile(keras.optimizers.Adam(rate), kc.losses.SparseMarginLoss())
    x, y = normal(4, inputs, 4), np.arange(4) % classes
    for _ in range(40):
        model.train_on_batch(x, y)
    assert to_numpy(model(x)).argmax(axis=1).tolist() == y.tolist()


@pytest.mark.quick
def test_one_output_warns_unless_leaky(recwarn):
    kc.layers.DynamicRouting(1, 4, leaky=True)
    assert not recwarn.list
    with pytest.warns(UserWarning, match="two classes two capsules"):
        kc.layers.DynamicRouting(1, 4)


@pytest.mark.quick
@pytest.mark.parametrize(
    "bad",
    [
        {"num_capsules": 0},
        {"capsule_dim": 2.5},
        {"iterations": 0},
        {"logits": "vector"},
        {"clip_range": (1, -1)},
        {"clip_range": 1},
    ],
    ids=str,
)
def test_a_bad_argument_is_named(bad):
    with pytest.raises(ValueError, match=f"`{next(iter(bad))}` must .* Received"):
        kc.layers.ConsistencyRouting(**{"num_capsules": 3, "capsule_dim": 4, **bad})


@pytest.mark.quick
def test_a_bad_shape_names_the_remedy():
    with pytest.raises(ValueError, match=r"FlattenCapsules.* primary capsule layer or"):
        kc.layers.DynamicRouting(3, 4)(normal(2, 5, 5, 8))
    with pytest.raises(ValueError, match="share_weights=True"):
        kc.layers.DynamicRouting(3, 4)(keras.Input((None, 8)))
    with pytest.raises(ValueError, match="one flag for each input"):
        kc.layers.DynamicRouting(3, 4)(normal(2, 7, 4), mask=MASK[:, :1])
