"""Which builders leave the coupling out of the backward pass."""

from functools import partial

import keras
import pytest

import keras_capsules as kc
from keras_capsules.layers.names import ROUTINGS
from support import Tempered, gradients, normal

pytestmark = pytest.mark.quick

IMAGES = ((28, 28, 1), 3)
QUICK = {
    "compact": partial(kc.models.compact_capsnet, *IMAGES),
    "deep": partial(kc.models.deep_capsnet, *IMAGES, stages=1, blocks=1),
    "segmentation": partial(kc.models.segmentation_capsnet, *IMAGES, levels=1),
}


def settings_of(model):
    routings = (getattr(layer, "routing", layer) for layer in model.layers)
    return {each.coupling_gradient for each in routings if isinstance(each, kc.layers.Routing)}


@pytest.mark.parametrize("build", QUICK.values(), ids=list(QUICK))
def test_the_builders_argument_outranks_the_layers_and_that_the_default(build):
    unstated, full = (kc.layers.DynamicRouting(3, 8, coupling_gradient=x) for x in (None, True))
    assert settings_of(build()) == settings_of(build(routing=unstated)) == {False}
    assert settings_of(build(coupling_gradient=True)) == settings_of(build(routing=full)) == {True}
    assert settings_of(build(routing=full, coupling_gradient=False)) == {False}
    assert unstated.coupling_gradient is True
    with pytest.raises(kc.InputError, match="weights of its own"):
        build(routing="self", coupling_gradient=False)


@pytest.mark.parametrize(("name", "kind"), [*ROUTINGS.items(), ("tests>Tempered", Tempered)])
def test_a_name_and_a_layer_get_the_same_default(name, kind):
    by_name, by_layer = (settings_of(QUICK["compact"](routing=x)) for x in (name, kind(3, 8)))
    assert by_name == by_layer == {name in ("attention", "self")}


class WithBias(Tempered):
    def build(self, input_shape):
        super().build(input_shape)
        self.bias = self.add_weight((self.num_capsules, 1), "zeros")

    def couple(self, votes):
        return votes.softmax(votes.lengths() + self.bias)


class WithGate(kc.layers.Routing):
    def __init__(self, num_capsules, capsule_dim, **kwargs):
        super().__init__(num_capsules, capsule_dim, **kwargs)
        self.gate = keras.layers.Dense(num_capsules)
        self.gate.build((None, None, 8))

    def couple(self, votes):
        return votes.softmax(keras.ops.swapaxes(self.gate(votes.inputs), 1, 2))


class ByShare(kc.layers.Routing):
    def route(self, votes):
        coupling = votes.softmax(votes.lengths())
        return votes.weighted_sum(coupling), coupling, keras.ops.mean(coupling, axis=2)


@pytest.mark.parametrize("kind", [WithBias, WithGate, ByShare])
def test_a_users_routing_that_learns_through_its_coupling_keeps_that_gradient(kind):
    layer = QUICK["compact"](routing=kind(3, 8)).get_layer("class_capsules")
    x = normal(2, *layer.input.shape[1:]) / 3
    found = gradients(layer, x, lambda v: keras.ops.sum(kc.ops.length(v)[:, 0]))
    assert all(abs(gradient).max() > 1e-4 for gradient in found)


def test_a_stored_model_keeps_its_full_gradient(tmp_path):
    QUICK["compact"](coupling_gradient=True).save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    again = QUICK["compact"](routing=loaded.get_layer("class_capsules"))
    assert settings_of(loaded) == settings_of(again) == {True}


def test_the_papers_network_keeps_the_papers_gradient():
    build = partial(kc.models.capsnet, *IMAGES, filters=4, primary_capsules=2)
    assert settings_of(build()) == {True}
    assert settings_of(build(routing=kc.layers.DynamicRouting(3, 8))) == {True}
    assert settings_of(build(coupling_gradient=False)) == {False}
