import re

import keras
import numpy as np
import pytest

import keras_capsules as kc
from keras_capsules.models import blocks
from keras_capsules.models.normalization import BatchNormalization
from support import assert_close, normal, stripes, tiny_image_model, to_numpy

IMAGES, LABELS = stripes(6)
IMAGES = IMAGES.astype("float32")


def reloaded(model, folder):
    model.save(folder / "model.keras")
    return keras.saving.load_model(folder / "model.keras")


@pytest.mark.quick
def test_the_papers_network_has_the_papers_size():
    model = kc.models.capsnet((28, 28, 1), 10, routing="dynamic", batch_norm=False)
    assert model.get_layer("primary_capsules").output.shape == (None, 1152, 8)
    assert model.count_params() == 6_804_224
    assert to_numpy(model(stripes(1, shape=(28, 28, 1))[0])).mean() > 0.05
    assert kc.models.with_reconstruction(model).count_params() == 8_215_568


@pytest.mark.quick
@pytest.mark.parametrize(
    ("shape", "classes"), [((224, 224, 3), 2), ((32, 32, 3), 196), ((9, 9, 1), 2)]
)
def test_the_papers_network_names_the_alternative(shape, classes):
    with pytest.raises(ValueError, match="Use compact_capsnet"):
        kc.models.capsnet(shape, classes)


@pytest.mark.parametrize(
    ("build", "shape", "classes"),
    [
        (kc.models.capsnet, (20, 31, 3), 3),
        (kc.models.compact_capsnet, (20, 31, 3), 2),
        (kc.models.compact_capsnet, (1, 5, 1), 2),
    ],
)
def test_builders_assume_no_size(build, shape, classes):
    scores = to_numpy(build(shape, classes)(stripes(1, shape=shape)[0]))
    assert scores.shape == (1, classes)
    assert ((scores >= 0) & (scores < 1)).all()


def test_the_default_model_and_its_decoder_stay_small():
    model = kc.models.with_reconstruction(kc.models.compact_capsnet((224, 224, 3), 196))
    assert model.count_params() < 10_000_000


@pytest.mark.quick
def test_a_configured_routing_is_cloned():
    routing = kc.layers.ConsistencyRouting(3, 6, logits="component")
    clone = kc.models.compact_capsnet((8, 8, 1), 3, routing=routing).get_layer("class_capsules")
    assert (clone.logits, clone.output.shape, routing.built) == ("component", (None, 3, 6), False)
    with pytest.raises(ValueError, match="num_capsules=4"):
        kc.models.compact_capsnet((8, 8, 1), 4, routing=routing)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (((28, 28), 10), "channels"),
        (((28, 28, 1), 1), "at least 2"),
        (((None, 28, 1), 2), "integer"),
    ],
)
def test_builders_refuse_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        kc.models.compact_capsnet(*arguments)


def test_scores_are_float32_under_mixed_precision(policy):
    policy("mixed_float16")
    assert kc.models.compact_capsnet((8, 8, 1), 3).output.dtype == "float32"


def test_the_decoder_trains_from_plain_pairs_and_reloads(tmp_path):
    classifier = tiny_image_model()
    model = kc.models.with_reconstruction(classifier)
    model.compile("adam", kc.losses.SparseMarginLoss(), metrics=["accuracy"])
    before = [to_numpy(part.weights[0]).copy() for part in (classifier, model.decoder)]
    history = model.fit(IMAGES, LABELS, class_weight={0: 2.0, 1: 1.0, 2: 1.0}, verbose=0).history
    assert set(history) == {"loss", "accuracy"}
    for part, old in zip((classifier, model.decoder), before, strict=True):
        assert np.abs(to_numpy(part.weights[0]) - old).max() > 1e-4
    assert_close(model.predict(IMAGES, verbose=0), classifier(IMAGES))
    assert_close(reloaded(model, tmp_path).reconstruct(IMAGES), model.reconstruct(IMAGES), 1e-3)


@pytest.mark.quick
@pytest.mark.parametrize("shape", [(8, 11, 3), (48, 64, 3)], ids=["whole", "shrunk"])
def test_the_reconstruction_term(shape):
    classifier = tiny_image_model(shape)
    classifier.layers[1].rate = 0
    model = kc.models.with_reconstruction(classifier)
    model.compile(loss=kc.losses.SparseMarginLoss())
    images = np.full((6, *shape), 51, "float32")
    errors = np.square(to_numpy(model.reconstruct(images, LABELS)) / 255 - 0.2).sum(axis=(1, 2, 3))
    margin = float(to_numpy(kc.losses.SparseMarginLoss()(LABELS, classifier(images))))
    x, y = map(keras.ops.convert_to_tensor, (images, LABELS))
    loss = model.compute_loss(x, y, model(x, training=True))
    assert_close(loss, np.array(margin + 0.0005 * errors.mean()))


@pytest.mark.quick
@pytest.mark.parametrize(
    "build", [tiny_image_model, lambda: kc.models.compact_capsnet((8, 11, 3), 3)]
)
def test_the_encoder_shares_the_weights_of_a_reloaded_model(build, tmp_path):
    model = reloaded(build(), tmp_path)
    encoder = kc.models.encoder(model)
    assert {id(w) for w in encoder.weights} == {id(w) for w in model.weights}
    assert_close(np.linalg.norm(to_numpy(encoder(IMAGES)), axis=-1), model(IMAGES))


@pytest.mark.quick
def test_an_ensemble_averages_members_of_one_name(tmp_path):
    members = [tiny_image_model(), tiny_image_model()]
    for member in members:
        member.name = "twin"
    expected = np.mean([to_numpy(member(IMAGES)) for member in members], axis=0)
    assert_close(reloaded(kc.models.ensemble(members), tmp_path)(IMAGES), expected)
    assert_close(kc.models.ensemble(members[:1])(IMAGES), members[0](IMAGES))
    with pytest.raises(ValueError, match="member 1 has"):
        kc.models.ensemble([members[0], tiny_image_model(classes=4)])
    with pytest.raises(ValueError, match="one of its members"):
        kc.models.encoder(kc.models.ensemble(members))


def test_hyperplane_routing_keeps_a_matrix_for_each_position_of_an_image():
    model = kc.models.compact_capsnet((8, 11, 3), 3, routing="hyperplane")
    assert model.get_layer("class_capsules").kernel.shape == (8, 3, 8, 16)
    assert np.isfinite(to_numpy(model(IMAGES))).all()


@pytest.mark.parametrize(("low", "span"), [(0, 1), (-1, 2), (0, 65535)])
def test_the_decoder_draws_the_same_picture_in_any_range_of_pixels(low, span):
    fractions, found = IMAGES / IMAGES.max(), []
    for start, width in ((0, 255), (low, span)):
        keras.utils.set_random_seed(0)
        classifier = tiny_image_model()
        scaling, dropout = classifier.layers[:2]
        scaling.scale, scaling.offset, dropout.rate = 1 / width, -start / width, 0
        model, x = kc.models.with_reconstruction(classifier), start + width * fractions
        model.compile(keras.optimizers.SGD(10.0), kc.losses.SparseMarginLoss())
        loss = model.train_on_batch(x, LABELS)
        found.append(np.append((to_numpy(model.reconstruct(x)) - start) / width, loss))
    assert_close(*found, 1e-4)


@pytest.fixture
def channels_first():
    keras.config.set_image_data_format("channels_first")
    yield
    keras.config.set_image_data_format("channels_last")


@pytest.mark.usefixtures("channels_first")
@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("capsnet", (17, 18, 1)),
        ("compact_capsnet", (8, 11, 3)),
        ("deep_capsnet", (8, 11, 3)),
        ("efficient_capsnet", (12, 13, 4)),
        ("segmentation_capsnet", (8, 11, 3)),
        ("signal_capsnet", (20, 6)),
    ],
)
def test_builders_stay_channels_last_and_refuse_the_other_order(name, shape):
    build = getattr(kc.models, name)
    with pytest.raises(kc.InputError, match=re.escape(f"Pass {shape}")):
        build((shape[-1], *shape[:-1]), 3)
    shapes = [layer.output.shape for layer in build(shape, 3).layers]
    keras.config.set_image_data_format("channels_last")
    assert shapes == [layer.output.shape for layer in build(shape, 3).layers]


def test_a_plainly_channels_first_image_is_refused_under_any_setting():
    with pytest.raises(kc.InputError, match="looks channels-first"):
        kc.models.compact_capsnet((1, 28, 28), 10)
    assert kc.models.compact_capsnet((3, 3, 200), 2).input_shape == (None, 3, 3, 200)


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        pytest.param((3, 2, 2, 5), {}, marks=pytest.mark.quick),
        ((3, 2, 2, 5), {"xla": True}),
        ((1, 1, 1, 5), {}),
        ((3, 2, 5), {}),
        ((3, 2, 2, 5), {"axis": 1}),
        ((3, 2, 2, 5), {"center": False}),
        ((3, 2, 2, 5), {"trainable": False}),
        ((3, 2, 2, 5), {"dtype": "mixed_float16"}),
    ],
)
def test_a_trunks_normalisation_trains_as_keras_s_own(shape, options):
    x, weights, options = 3 * normal(*shape) + 1, [], dict(options)
    is_xla = options.pop("xla", False) and keras.config.backend() != "torch"
    for kind in (BatchNormalization, keras.layers.BatchNormalization):
        keras.utils.set_random_seed(0)
        layers = [keras.layers.Dense(5), kind(momentum=0.5, **options)]
        model = keras.Sequential([keras.Input(shape[1:]), *layers])
        model.compile(keras.optimizers.SGD(0.5), "mse", jit_compile=is_xla)
        model.train_on_batch(x, normal(*shape, seed=1))
        weights.append(np.concatenate([np.ravel(each) for each in model.get_weights()]))
    assert_close(*weights)


def test_a_file_of_weights_from_keras_s_own_normalisation_still_loads(tmp_path, monkeypatch):
    model = kc.models.compact_capsnet(IMAGES.shape[1:], 3)
    monkeypatch.setattr(blocks, "BatchNormalization", keras.layers.BatchNormalization)
    earlier = kc.models.compact_capsnet(IMAGES.shape[1:], 3)
    earlier(IMAGES, training=True)
    earlier.save_weights(tmp_path / "earlier.weights.h5")
    model.load_weights(tmp_path / "earlier.weights.h5")
    assert_close(model(IMAGES), earlier(IMAGES), 0)
    for each in (model, earlier):
        kind = type(each.get_layer("conv1_norm"))
        assert type(reloaded(each, tmp_path).get_layer("conv1_norm")) is kind
