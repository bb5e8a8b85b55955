"""`coupling_gradient=False`: the same outputs, and the gradient at a fixed coupling."""

from functools import partial

import keras
import numpy as np
import pytest

import keras_capsules as kc
import reference
from keras_capsules.ops import consistency, vote_layouts
from support import Tempered, assert_close, gradients, normal, unsettle

ROUTINGS = {
    "dynamic": kc.layers.DynamicRouting,
    "length": kc.layers.ConsistencyRouting,
    "component": partial(kc.layers.ConsistencyRouting, logits="component"),
    "hyperplane": partial(kc.layers.HyperplaneRouting, share_weights=False),
    "em": kc.layers.EMRouting,
    "inverted": kc.layers.InvertedAttentionRouting,
    "a user's": Tempered,
}
MASK = np.array([[1, 1, 1, 1, 1, 1, 1], [1, 0, 1, 1, 0, 0, 0]], bool)


def assert_gradients_hold_the_coupling(layer, x, expected, **call_args):
    """They equal the reference's at a fixed coupling, and differ from its full ones."""
    upstream = normal(*layer.compute_output_shape(x.shape), seed=2)
    by_input, *by_weight = gradients(
        layer, x, lambda v: keras.ops.sum(keras.ops.multiply(v, upstream)), **call_args
    )
    dx = normal(*x.shape, seed=3)
    dw = {w.path: normal(*w.shape, seed=4) for w in layer.trainable_variables}
    found = np.sum(by_input * dx), sum(map(np.vdot, by_weight, dw.values()))
    held, full = (
        [np.sum(upstream * reference.slope(expected, x, *d, g)) for d in ((dx, {}), (0, dw))]
        for g in (False, True)
    )
    assert found == pytest.approx(held, rel=2e-3, abs=1e-4)
    assert found != pytest.approx(full, rel=2e-3, abs=1e-4)


@pytest.mark.parametrize("make", ROUTINGS.values(), ids=list(ROUTINGS))
@pytest.mark.parametrize("layout", ["stored votes", "implicit votes", "shared kernel"])
def test_a_routing_keeps_its_outputs_and_holds_its_coupling(make, layout, monkeypatch):
    if layout == "implicit votes":
        monkeypatch.setattr(vote_layouts, "MOST_STORED_VALUES", 0)
        monkeypatch.setattr(consistency, "VALUES_AT_ONCE", 150)  # Three chunks, the last padded.
    options = dict.fromkeys(("share_weights", "leaky", "scale_by_count"), layout == "shared kernel")
    layer, x = make(3, 5, coupling_gradient=False, **options), normal(2, 7, 4) / 2
    twin = make(3, 5, coupling_gradient=False, return_coupling=True, **options)
    layer.build(x.shape)
    twin.build(x.shape)
    twin.set_weights(layer.get_weights())
    for training in (False, True):
        found = twin(x, mask=MASK, training=training)
        for each, wanted in zip(found, reference.route(layer, x, MASK), strict=True):
            assert_close(each, wanted)
    assert_gradients_hold_the_coupling(
        layer, x, lambda x: reference.route(layer, x, MASK)[0], mask=MASK, training=True
    )


@pytest.mark.parametrize("routing", ["dynamic", "length", "component", "a user's"])
@pytest.mark.parametrize(
    ("kind", "window", "sides"),
    [
        (kc.layers.ConvCapsule2D, "summed", (2, 3)),
        (kc.layers.ConvCapsule2D, "routed", (2, 3)),
        (kc.layers.ConvCapsule2DTranspose, "summed", (2, 1)),
        (kc.layers.ConvCapsule1D, "summed", (5,)),
    ],
)
def test_convolutional_capsules_do_the_same(kind, window, sides, routing):
    options = {"routing": ROUTINGS[routing](3, 6), "window": window, "coupling_gradient": False}
    layer, x = kind(3, 6, 3, strides=2, **options), normal(3, *sides, 4, 5) / 2
    layer.build(x.shape)
    unsettle(layer.routing.normalization)
    layer.kernel.assign(normal(*layer.kernel.shape, seed=1) / 3)
    expected = partial(reference.convolve, layer, training=True)
    assert_close(layer(x, training=True), expected(x), 2e-5)
    assert_gradients_hold_the_coupling(layer, x, expected, training=True)


@pytest.mark.quick
def test_a_convolutional_layer_keeps_its_routings_setting_unless_given_one():
    routing = kc.layers.DynamicRouting(3, 4, coupling_gradient=False)
    make = partial(kc.layers.ConvCapsule2D, 3, 4, 3)
    layers = make(), make(routing=routing), make(routing=routing, coupling_gradient=True)
    assert [layer.routing.coupling_gradient for layer in layers] == [True, False, True]


def test_by_component_takes_any_length_in_one_graph():
    options = {"logits": "component", "share_weights": True, "coupling_gradient": False}
    layer = kc.layers.ConsistencyRouting(3, 5, **options)
    model = keras.Sequential([keras.Input((None, 4)), layer, kc.layers.CapsuleLength()])
    model.compile("sgd", kc.losses.SparseMarginLoss())
    for count in (7, 3, 1):
        x = normal(count + 1, count, 4) / 2
        assert np.isfinite(model.train_on_batch(x, np.zeros(len(x))))
        assert_close(model.predict_on_batch(x), kc.ops.length(reference.route(layer, x)[0]))


@pytest.mark.quick
@pytest.mark.parametrize("kind", [kc.layers.AttentionRouting, kc.layers.SelfRouting])
def test_a_coupling_with_weights_refuses_it(kind):
    with pytest.raises(kc.InputError, match=r"weights of its own .* leave it at `True`"):
        kind(3, 4, coupling_gradient=False)


@pytest.mark.quick
def test_a_users_weight_is_refused_until_it_is_known_to_reach_the_outputs():
    class Gained(kc.layers.DynamicRouting):
        def build(self, input_shape):
            super().build(input_shape)
            self.gain = self.add_weight(name="gain", shape=(), initializer="ones")

        def vote_matrices(self, kernel):
            return kernel * self.gain

    x = normal(2, 7, 4)
    with pytest.raises(kc.InputError, match="'gain', which its `output_weights` does not list"):
        Gained(3, 4, coupling_gradient=False)(x)
    Gained.output_weights = ("gain",)
    layer = Gained(3, 4, coupling_gradient=False)
    layer.build(x.shape)
    assert gradients(layer, x, keras.ops.sum)[-1] != 0


@pytest.mark.quick
@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("window", [None, "summed", "routed"])
def test_the_matrices_turn_the_inputs_into_the_votes(window, shared):
    seen = []

    class Watching(kc.layers.Routing):
        def couple(self, votes):
            made = keras.ops.einsum("bnd,njde->bjne", votes.inputs, votes.matrices)
            seen.append((made, votes.values()))
            return votes.softmax(votes.zeros())

    layer, x = Watching(3, 5, share_weights=shared), normal(2, 7, 4)
    if window:
        layer = kc.layers.ConvCapsule2D(3, 5, (3, 2), routing=layer, window=window)
    layer(normal(2, 4, 3, 2, 4) if window else x)
    assert_close(*seen[-1])
