import keras
import numpy as np
import pytest
from keras import layers

import keras_capsules as kc
from keras_capsules._sublayers import sublayers
from keras_capsules.models.controls import ordinary_loss
from support import assert_close, normal, to_numpy

on_tensorflow = pytest.mark.skipif(keras.config.backend() != "tensorflow", reason="needs strings")


def classes(**options):
    return [kc.layers.DynamicRouting(3, 8, **options), kc.layers.CapsuleLength()]


def reshaped(**options):
    trunk = [keras.Input((8, 8, 1)), layers.Conv2D(16, 3, activation="relu")]
    return keras.Sequential(
        [*trunk, layers.Reshape((-1, 8)), kc.layers.Squash(), *classes(**options)]
    )


def words(**window):
    trunk = [keras.Input((None,), dtype="int32"), layers.Embedding(20, 8, mask_zero=True)]
    primary = kc.layers.PrimaryCapsule1D(4, 4, 3, **window)
    return keras.Sequential([*trunk, primary, *classes(share_weights=True)])


def masked_by_hand():
    """`Reshape` drops the mask, so the routing is given one with a flag for each capsule."""
    ids = keras.Input((None,), dtype="int32")
    x = kc.layers.Squash()(layers.Reshape((-1, 4))(layers.Dense(8)(layers.Embedding(20, 8)(ids))))
    routing, lengths = classes(share_weights=True)
    return keras.Model(ids, lengths(routing(x, mask=keras.ops.repeat(ids > 0, 2, axis=1))))


def routed_states():
    ids = keras.Input((None,), dtype="int32")
    x = layers.GRU(8, return_sequences=True)(layers.Embedding(20, 8)(ids), mask=ids > 0)
    x = kc.layers.DynamicRouting(5, 8, share_weights=True)(x, mask=ids > 0)
    return keras.Model(ids, layers.Dense(3, "sigmoid")(layers.Flatten()(x)))


def two_branches_and_a_side_input():
    signal, side = keras.Input((12, 4), name="signal"), keras.Input((5,), name="side")
    branches = [kc.layers.PrimaryCapsule1D(2, 4, size)(layers.Dense(8)(signal)) for size in (3, 5)]
    x = layers.Flatten()(kc.layers.DynamicRouting(4, 4)(layers.Concatenate(1)(branches)))
    return keras.Model([signal, side], layers.Dense(3)(layers.Concatenate()([x, side])))


def after(shape, *first):
    return keras.Sequential([keras.Input(shape), *first, *classes()])


def shared_after(*trunk):
    head = [kc.layers.DynamicRouting(10, 16, share_weights=True), kc.layers.CapsuleLength()]
    capsules = [layers.Reshape((-1, 8)), kc.layers.Squash()]
    return keras.Sequential([keras.Input((8, 8, 1)), *trunk, *capsules, *head])


def nested():
    image = keras.Input((8, 8, 1))
    return keras.Model(image, reshaped()(layers.Lambda(lambda x: x / 2)(image)))


MODELS = {
    "compact": lambda: kc.models.compact_capsnet((28, 28, 1), 10),
    "shared": lambda: kc.models.compact_capsnet((20, 31, 3), 2, share_weights=True),
    "narrow": lambda: kc.models.capsnet((28, 28, 1), 10, filters=16, primary_capsules=1),
    "efficient": lambda: kc.models.efficient_capsnet((28, 28, 1), 10),
    "deep": lambda: kc.models.deep_capsnet((16, 16, 3), 3),
    "signal": lambda: kc.models.signal_capsnet((40, 2), 4),
    "rocket": lambda: kc.models.rocket_capsnet((40, 2), 4),
    "reshaped": reshaped,
    "reshaped and shared": lambda: reshaped(share_weights=True),
    "flattened": lambda: shared_after(layers.Conv2D(32, 3), layers.Flatten()),
    "wide": lambda: shared_after(layers.Conv2D(256, 3)),
    "flat": lambda: after((10,), layers.Dense(32), layers.Reshape((4, 8)), kc.layers.Squash()),
    "volume": lambda: after((5, 6, 7, 2), kc.layers.PrimaryCapsule3D(2, 4, 3)),
    "channels first": lambda: after(
        (2, 9, 7), kc.layers.PrimaryCapsule2D(2, 4, 3, data_format="channels_first")
    ),
    "words": words,
    "masked by hand": masked_by_hand,
    "routed states": routed_states,
    "branches": two_branches_and_a_side_input,
    "nested": nested,
}


def inputs_for(model, steps=12):
    shapes = [[2, *(size or steps for size in x.shape[1:])] for x in model.inputs]
    found = [
        np.abs(3 * normal(*shape)).astype(x.dtype)
        for shape, x in zip(shapes, model.inputs, strict=True)
    ]
    return found if found[1:] else found[0]


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.quick] * (x == "reshaped")) for x in MODELS]
)
def test_the_control_has_no_capsules_and_about_as_many_weights(name, tmp_path):
    model = MODELS[name]()
    control, x = kc.models.pooled(model), inputs_for(model)
    capsule_layers = kc.layers.Routing, kc.layers.Squash, kc.layers.CapsuleLength
    assert not any(isinstance(layer, capsule_layers) for layer in sublayers(control))
    assert abs(control.count_params() / model.count_params() - 1) <= 0.15
    assert not {*map(id, model.trainable_weights)} & {*map(id, control.weights)}
    assert to_numpy(control(x)).shape == to_numpy(model(x)).shape
    control.save(tmp_path / "control.keras")
    reloaded = keras.saving.load_model(tmp_path / "control.keras", safe_mode=name != "nested")
    assert_close(reloaded(x), control(x))


@pytest.mark.parametrize("pooling", ["max", "average"])
@pytest.mark.parametrize(
    "build",
    [words, lambda: words(strides=2, batch_norm=True), masked_by_hand, routed_states],
    ids=["primary", "strided", "by hand", "states"],
)
def test_padding_changes_no_score(build, pooling):
    control = kc.models.pooled(build(), pooling=pooling)
    ids = np.array([[3, 7, 1, 9, 4], [0, 0, 0, 0, 0]])
    expected = to_numpy(control(ids))
    assert np.isfinite(expected).all()
    assert not np.allclose(expected[0], expected[1])
    for padding in [(0, 9), (3, 0)]:
        assert_close(control(np.pad(ids, [(0, 0), padding])), expected)


def test_only_embeddings_and_what_is_not_trained_keep_their_values():
    scaling = layers.Normalization(name="scaling")
    trunk = [layers.Embedding(20, 8, name="words"), scaling]
    trunk += [layers.Dense(8, trainable=False, name="frozen"), layers.Dense(8, name="learnt")]
    model = after((6,), *trunk, kc.layers.PrimaryCapsule1D(2, 4, 3))
    scaling.adapt(5 + normal(9, 6, 8))

    def kept(control):
        pairs = [(layer, control.get_layer(layer.name)) for layer in trunk]
        return [np.array_equal(a.get_weights()[0], b.get_weights()[0]) for a, b in pairs]

    control = kc.models.pooled(model)
    assert kept(control) == [True, True, True, False]
    assert not control.get_layer("frozen").trainable
    assert_close(control.get_layer("scaling")(normal(2, 6, 8)), scaling(normal(2, 6, 8)))
    assert all(kept(kc.models.pooled(model, keep_weights=True)))


def test_the_scores_suit_the_labels():
    def activation(model, **options):
        return kc.models.pooled(model, **options).layers[-1].activation.__name__

    assert activation(reshaped()) == "softmax"
    assert activation(reshaped(), activation="sigmoid") == "sigmoid"
    assert activation(keras.Sequential([reshaped(), layers.Activation("linear")])) == "softmax"
    assert activation(routed_states()) == "sigmoid"
    assert activation(two_branches_and_a_side_input()) == "linear"


@pytest.mark.parametrize(
    ("ending", "are_logits"),
    [
        (lambda: [layers.Dense(2)], True),
        (lambda: [layers.Dense(2, "log_softmax")], True),
        (lambda: [layers.Dense(2), layers.Softmax()], False),
        (lambda: [layers.Dense(2, "softmax"), layers.Activation("linear")], False),
        (lambda: [kc.layers.CapsuleLength(), layers.Activation("linear")], None),
    ],
)
def test_the_loss_suits_how_a_model_ends(ending, are_logits):
    loss = ordinary_loss(keras.Sequential(ending()), keras.losses.SparseCategoricalCrossentropy)
    assert (loss and loss.get_config()["from_logits"]) == are_logits


@on_tensorflow
def test_a_text_model_keeps_its_vocabulary_and_its_vectors():
    model = kc.models.hcapsnet(["good", "bad"], 2, embeddings=normal(2, 6), train_embeddings=True)
    control = kc.models.pooled(model)
    assert abs(control.count_params() / model.count_params() - 1) <= 0.15
    assert_close(control.get_layer("embedding").embeddings, model.get_layer("embedding").embeddings)
    alone, beside = (
        control.predict(np.array(texts, object), verbose=0)
        for texts in (["good"], ["good", "bad bad bad bad"])
    )
    assert_close(alone[0], beside[0])


@pytest.mark.quick
@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda: keras.Sequential([keras.Input((4,)), layers.Dense(2)]), "has no routing"),
        (lambda: keras.Sequential(classes()), "starts with `keras.Input`"),
        (
            lambda: keras.Sequential([keras.Input((4, 8)), classes()[0]]),
            "End it with CapsuleLength",
        ),
        (lambda: "capsnet", "functional or sequential"),
    ],
)
def test_a_model_without_a_control_is_refused(model, message):
    with pytest.raises(kc.InputError, match=message):
        kc.models.pooled(model())
