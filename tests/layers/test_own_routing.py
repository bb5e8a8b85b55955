"""Routings that users write on `kc.layers.Routing`."""

from typing import ClassVar

import keras
import numpy as np
import pytest
from keras import ops

import keras_capsules as kc
import reference
from keras_capsules.layers.names import ROUTINGS
from keras_capsules.models import growing
from keras_capsules.models.health import health_of
from keras_capsules.ops import vote_layouts
from support import Tempered, assert_close, normal, to_numpy

pytestmark = pytest.mark.quick

X = normal(2, 7, 4) / 2
MASK = np.array([[1, 1, 1, 1, 1, 1, 1], [1, 0, 1, 1, 0, 0, 0]], bool)


@pytest.fixture(params=["stored votes", "implicit votes", "shared kernel"])
def shared(request, monkeypatch):
    if request.param == "implicit votes":
        monkeypatch.setattr(vote_layouts, "MOST_STORED_VALUES", 0)
    return request.param == "shared kernel"


def routing_with(**hooks):
    return type("Own", (kc.layers.Routing,), hooks)


@pytest.mark.parametrize("options", [{}, {"leaky": True, "scale_by_count": True}], ids=str)
def test_a_few_lines_give_dynamic_routing(shared, options):
    layer = Tempered(3, 5, share_weights=shared, return_coupling=True, **options)
    for found, expected in zip(layer(X, mask=MASK), reference.route(layer, X, MASK), strict=True):
        assert_close(found, expected)


def what_a_hook_sees(make, x, **call):
    """Everything that `votes` offers, checked against its stored values."""
    seen = {}

    def couple(self, votes):
        values = to_numpy(votes.values())
        c, v = normal(*values.shape[:3]), normal(*values.shape[:2], values.shape[3])
        scale = to_numpy(votes.scale)
        assert_close(votes.total(), values.sum(axis=2) * scale)
        assert_close(votes.weighted_sum(c), np.einsum("bji,bjie->bje", c, values) * scale, 1e-4)
        assert_close(votes.agreement(v, v), 2 * np.einsum("bjie,bje->bji", values, v), 1e-4)
        assert_close(votes.lengths(), np.linalg.norm(values, axis=3))
        assert_close(votes.squash(v), kc.ops.squash(v))
        assert_close(votes.softmax(c), np.exp(c) / np.exp(c).sum(axis=1, keepdims=True))
        names = ("inputs", "activations", "mask")
        seen.update({name: to_numpy(getattr(votes, name)) for name in names}, values=values)
        return votes.softmax(votes.zeros())

    layer = make(routing_with(couple=couple))
    layer(x, **call)
    return layer, seen


def test_the_votes_of_a_flat_layer(shared):
    layer, seen = what_a_hook_sees(
        lambda own: own(3, 5, share_weights=shared, scale_by_count=True), X, mask=MASK
    )
    u, kernel = X * MASK[..., None], np.broadcast_to(layer.kernel.numpy(), (7, 3, 4, 5))
    assert_close(seen["values"], np.einsum("bid,ijde->bjie", u, kernel))
    assert_close(seen["inputs"], u)
    assert_close(seen["activations"], np.linalg.norm(u, axis=2))
    assert_close(seen["mask"], MASK)


@pytest.mark.parametrize(
    ("kind", "window"),
    [
        ("ConvCapsule2D", "routed"),
        ("ConvCapsule2D", "summed"),
        ("ConvCapsule2DTranspose", "summed"),
    ],
)
def test_in_a_window_an_input_is_a_capsule_or_a_types_patch(kind, window):
    def make(own):
        return getattr(kc.layers, kind)(3, 5, (3, 2), strides=2, routing=own(3, 5), window=window)

    layer, seen = what_a_hook_sees(make, normal(2, 3, 4, 2, 4), training=True)
    kernel = layer.kernel.numpy().reshape(6, 2, 3, 4, 5)
    kernel = kernel.reshape(12, 3, 4, 5) if window == "routed" else kernel.transpose(1, 2, 0, 3, 4)
    kernel = kernel.reshape(len(kernel), 3, -1, 5)
    assert_close(seen["values"], np.einsum("bid,ijde->bjie", seen["inputs"], kernel))
    capsules = seen["inputs"].reshape(*seen["mask"].shape, -1, 4)
    assert_close(seen["activations"], np.linalg.norm(capsules, axis=3).mean(axis=2))


class Gated(kc.layers.Routing):
    def build(self, input_shape):
        super().build(input_shape)
        self.gates = self.add_weight(shape=(input_shape[1], self.num_capsules, input_shape[2]))

    def route(self, votes):
        c = votes.softmax(ops.einsum("bid,ijd->bji", votes.inputs, self.gates))
        r = c * votes.activations[:, None]
        total = ops.sum(r, axis=2)
        pose = votes.normalize(votes.weighted_sum(r) / total[..., None])
        return pose, c, total / ops.sum(total, axis=1, keepdims=True)


@pytest.mark.parametrize("precision", ["float32", "mixed_float16", "mixed_bfloat16"])
def test_activations_become_lengths_and_own_weights_fit_any_window(precision, policy):
    policy(precision)
    grid = normal(2, 3, 4, 2, 4)
    for window in ("summed", "routed"):
        layer = kc.layers.ConvCapsule2D(3, 5, 3, routing=Gated(3, 5), window=window)
        assert_close(ops.sum(kc.ops.length(layer(grid)), axis=3), np.ones((2, 3, 4)), 0.02)
    assert_close(ops.sum(kc.ops.length(Gated(3, 5)(X)), axis=1), np.ones(2), 0.02)


class MatrixPoses(kc.layers.DynamicRouting):
    def matrix_shape(self, width):
        return 2, 2

    def vote_matrices(self, kernel):
        blocks = ops.einsum("rs,...ce->...rcse", ops.eye(2), kernel)
        return ops.reshape(blocks, (*kernel.shape[:-2], 4, 4))


def test_the_kernel_hooks_give_matrix_poses():
    layer = MatrixPoses(3, 4, iterations=1)
    found = layer(X)
    assert layer.kernel.shape == (7, 3, 2, 2)
    sums = np.einsum("birc,ijce->bjre", X.reshape(2, 7, 2, 2), layer.kernel.numpy())
    assert_close(found, kc.ops.squash(sums.reshape(2, 3, 4) / 3))
    grid = kc.layers.ConvCapsule1D(3, 4, 5, routing=layer)
    assert grid(X[:, :, None]).shape == (2, 7, 3, 4)
    assert grid.kernel.shape == (5, 1, 3, 2, 2)


def test_an_argument_of_its_own_is_saved_and_copied(tmp_path):
    layers = [
        kc.layers.ConvCapsule1D(3, 5, 2, routing=Tempered(3, 5, temperature=0.1)),
        kc.layers.FlattenCapsules(),
        Tempered(2, 4, 0.2),
    ]
    model, x = keras.Sequential([keras.Input((7, 1, 4)), *layers]), X[:, :, None]
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert (loaded.layers[0].routing.temperature, loaded.layers[2].temperature) == (0.1, 0.2)
    assert_close(loaded(x), model(x))


def test_a_registered_name_works_where_ours_do():
    assert isinstance(kc.layers.ConvCapsule1D(3, 5, 2, routing="tests>Tempered").routing, Tempered)
    with pytest.raises(kc.InputError, match="registered one that has been imported"):
        kc.layers.ConvCapsule1D(3, 5, 2, routing="keras_capsules>Squash")


def test_an_argument_that_would_be_lost_is_refused():
    class Forgetful(Tempered):
        def __init__(self, num_capsules, capsule_dim, heat=1.0, **kwargs):
            super().__init__(num_capsules, capsule_dim, **kwargs)

    with pytest.raises(kc.InputError, match=r"Keep it as `self\.heat`"):
        Forgetful(3, 5, heat=2.0).get_config()


def uniform(self, votes):
    return votes.softmax(votes.zeros())


@pytest.mark.parametrize(
    ("hooks", "message"),
    [
        ({}, r"Write `couple\(self, votes\)`"),
        ({"couple": lambda _, votes: None}, "`couple` returns a coupling"),
        ({"couple": lambda _, v: ops.swapaxes(v.zeros(), 1, 2)}, "outputs are on axis 1"),
        ({"couple": lambda _, v: v.agreement(v.zeros())}, "`agreement` takes outputs"),
        ({"route": lambda _, v: v.total()}, r"must return \(outputs, coupling\)"),
        ({"route": lambda _, v: (v.total(), v.zeros())}, "must call `votes.normalize`"),
        ({"couple": uniform, "matrix_shape": lambda *_: (2, 2)}, "`vote_matrices` must turn"),
    ],
)
def test_a_wrong_hook_is_told_what_it_should_do(hooks, message):
    with pytest.raises(kc.InputError, match=message):
        routing_with(**hooks)(3, 5, batch_norm=True)(X)


@pytest.mark.parametrize("name", ROUTINGS)
def test_our_routings_override_nothing_private(name):
    own = [each for each in ROUTINGS[name].__mro__ if each not in kc.layers.Routing.__mro__]
    overridden = {key for each in own for key in vars(each) if key in vars(kc.layers.Routing)}
    assert not [key for key in overridden if key.startswith("_") and not key.endswith("__")]


def first_kernels(routing_class):
    """Alone, and in a window."""
    keras.utils.set_random_seed(0)
    flat = routing_class(200, 4)
    window = kc.layers.ConvCapsule1D(3, 4, 2, routing=routing_class(3, 4))
    flat.build((None, 7, 4))
    window.build((None, 7, 2, 4))
    assert (flat.in_convolution, window.routing.in_convolution) == (False, True)
    return np.append(flat.kernel.numpy(), window.kernel.numpy())


def kernel_kept_for_twice_the_classes(routing_class):
    layer = routing_class(2, 4, kernel_initializer="ones")
    model = keras.Sequential([keras.Input((7, 4)), layer, kc.layers.CapsuleLength()])
    [(_, [kernel, *_])] = growing.for_classes(model, [0, 1, -1, -1]).values()
    return kernel[:, :2].mean()


@pytest.mark.parametrize(
    ("name", "attributes", "growth"),
    [
        ("dynamic", {}, 2),
        ("consistency", {"window_gain": 0.1}, 2),
        ("attention", {"max_gain": 2.0, "coupling_is_softmax": False}, 1),
        ("em", {"max_gain": 0.5, "sums_votes": False}, 1),
        ("self", {"sums_votes": False}, 1),
    ],
)
def test_with_the_same_attributes_it_starts_and_grows_as_ours(name, attributes, growth):
    own = routing_with(couple=uniform, **attributes)
    np.testing.assert_array_equal(first_kernels(own), first_kernels(ROUTINGS[name]))
    for routing_class in (own, ROUTINGS[name]):
        assert kernel_kept_for_twice_the_classes(routing_class) == growth


def test_the_stable_sum_length_sizes_the_first_kernel():
    short, long = (
        routing_with(couple=uniform, stable_sum_length=lambda *_, length=length: length)
        for length in (0.01, 0.02)
    )
    assert_close(2 * first_kernels(short), first_kernels(long))


class UnitLength(kc.layers.Routing):
    score_arguments: ClassVar = {"readout": True}

    def __init__(self, num_capsules, capsule_dim, readout=False, **kwargs):
        super().__init__(num_capsules, capsule_dim, **kwargs)
        self.readout = readout

    def route(self, votes):
        s = votes.total()
        return (
            s,
            votes.zeros(),
            ops.sigmoid(s[..., 0]) if self.readout else ops.ones_like(s[..., 0]),
        )


@pytest.mark.parametrize("routing_class", [UnitLength, kc.layers.InvertedAttentionRouting])
def test_score_arguments_reach_the_builders_the_check_and_the_monitor(routing_class):
    layer = routing_class(3, 4, name="last")
    with pytest.raises(kc.InputError, match="Give the layer 'last' `readout=True`"):
        layer.check_as_class_layer(multi_label=False)
    [health] = health_of(keras.Sequential([keras.Input((7, 4)), layer]), X)
    assert (health.length > 0.99, health.fault) == (True, None)
    head = kc.models.compact_capsnet((8, 8, 1), 3, routing=layer).get_layer("class_capsules")
    assert head.readout
    head.check_as_class_layer(multi_label=True)


def test_self_routing_is_a_class_layer_for_one_label_only():
    kc.layers.SelfRouting(3, 4).check_as_class_layer(multi_label=False)
    with pytest.raises(kc.InputError, match="scores sum to 1"):
        kc.layers.SelfRouting(3, 4).check_as_class_layer(multi_label=True)
