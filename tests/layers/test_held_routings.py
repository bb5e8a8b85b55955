"""Each argument of a routing that a layer or a builder holds is honoured or refused."""

import keras
import numpy as np
import pytest

import keras_capsules as kc
from keras_capsules.layers import ConvCapsule2D, DynamicRouting, EMRouting
from support import normal

pytestmark = pytest.mark.quick
HOLDERS = [name for name in kc.layers.__all__ if name.startswith("ConvCapsule")]
BUILDERS = {
    "capsnet": (17, 17, 1),
    "compact_capsnet": (8, 8, 1),
    "deep_capsnet": (8, 8, 1),
    "efficient_capsnet": (12, 12, 1),
    "segmentation_capsnet": (8, 8, 1),
    "signal_capsnet": (20, 1),
}


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize(
    ("given", "own"),
    [
        ({"return_coupling": True}, {}),
        ({"return_activations": True}, {}),
        ({"batch_norm": True}, {"batch_norm": False}),
        ({"batch_norm": False}, {}),
        ({"dtype": "float64"}, {}),
        ({"activity_regularizer": "l2"}, {}),
    ],
    ids=str,
)
def test_a_layer_refuses_what_it_cannot_honour(holder, given, own):
    with pytest.raises(kc.InputError, match=f"`{next(iter(given))}"):
        getattr(kc.layers, holder)(3, 4, 2, routing=EMRouting(3, 4, **given), **own)


@pytest.mark.parametrize("builder", BUILDERS)
@pytest.mark.parametrize("argument", ["return_coupling", "return_activations"])
def test_a_builder_refuses_further_outputs(builder, argument):
    routing = EMRouting(3, 4, share_weights=True, **{argument: True})
    with pytest.raises(kc.InputError, match=f"`{argument}=True`"):
        getattr(kc.models, builder)(BUILDERS[builder], 3, routing=routing)


def test_a_stored_layer_loads_with_arguments_that_never_applied():
    config = ConvCapsule2D(3, 4, 2, routing=DynamicRouting(3, 4)).get_config()
    config["routing"]["config"] |= {"dtype": "float64", "activity_regularizer": "l2"}
    routing = ConvCapsule2D.from_config(config).routing
    assert (routing.dtype, routing.activity_regularizer) == ("float32", None)


def test_a_frozen_routing_stays_frozen_in_a_layer(tmp_path):
    layer = ConvCapsule2D(3, 4, 2, routing=DynamicRouting(3, 4, trainable=False))
    keras.Sequential([keras.Input((3, 3, 2, 4)), layer]).save(tmp_path / "model.keras")
    for held in (layer, keras.saving.load_model(tmp_path / "model.keras")):
        assert (len(held.weights), held.trainable_weights) == (5, [])


@pytest.mark.parametrize("batch_norm", [None, False, True])
def test_the_class_layer_of_a_segmenter_normalises_as_its_routing_does(batch_norm):
    routing = DynamicRouting(3, 8, batch_norm=batch_norm)
    model = kc.models.segmentation_capsnet((8, 8, 1), 3, routing=routing, levels=1)
    found = [model.get_layer(name).routing.batch_norm for name in ("down1", "class_capsules")]
    assert found == [True, bool(batch_norm)]


def test_a_class_layer_that_grows_still_returns_what_it_did():
    from keras_capsules.models.growing import for_classes, with_replacements

    x = keras.Input((5, 4))
    poses, _ = EMRouting(2, 4, return_activations=True, name="classes")(x)
    model = keras.Model(x, kc.layers.CapsuleLength()(poses))
    grown = with_replacements(model, for_classes(model, [0, 1, -1]))
    assert grown.get_layer("classes").return_activations
    assert np.shape(grown.predict_on_batch(normal(1, 5, 4))) == (1, 3)
