"""Which builders leave the coupling out of the backward pass."""

from functools import partial

import pytest

import keras_capsules as kc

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
def test_a_quick_builder_spares_configured_layers_and_couplings_with_weights(build):
    assert settings_of(build()) == {False}
    assert settings_of(build(coupling_gradient=True)) == {True}
    assert settings_of(build(routing="attention")) == {True}
    assert settings_of(build(routing=kc.layers.DynamicRouting(3, 8))) == {True}
    with pytest.raises(kc.InputError, match="weights of its own"):
        build(routing="self", coupling_gradient=False)


def test_the_papers_network_keeps_the_papers_gradient():
    build = partial(kc.models.capsnet, *IMAGES, filters=4, primary_capsules=2)
    assert settings_of(build()) == {True}
    assert settings_of(build(coupling_gradient=False)) == {False}
