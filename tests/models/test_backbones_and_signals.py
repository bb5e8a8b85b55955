import keras
import numpy as np
import pytest

import keras_capsules as kc
from keras_capsules.models.pretrained.head import parts_of
from keras_capsules.models.pretrained.scaling import _find_scaling
from support import assert_close, normal, stripes, tiny_application, to_numpy

GREY, LABELS = stripes(6, shape=(8, 8, 1))


def backbone(*first, last=(), name=None, size=None):
    layers = [
        keras.layers.Conv2D(4, 3),
        keras.layers.BatchNormalization(),
        keras.layers.Conv2D(4, 1),
    ]
    return keras.Sequential([keras.Input((size, size, 3)), *first, *layers, *last], name=name)


def what_the_backbone_gets(model, images):
    return keras.Model(model.input, model.get_layer("rescale").output)(images.astype("float32"))


@pytest.mark.parametrize(
    ("name", "application"),
    [
        ("resnet50", "resnet"),
        ("resnet50v2", "resnet_v2"),
        ("vgg16", "vgg16"),
        ("densenet121", "densenet"),
        ("mobilenetv2_1.00_224", "mobilenet_v2"),
        ("xception", "xception"),
    ],
)
def test_an_application_gets_what_its_preprocess_input_gives(name, application):
    images = stripes(2, shape=(8, 8, 3))[0]
    inputs = keras.Input((8, 8, 3))  # Functional, as the applications are.
    stand_in = keras.Model(inputs, keras.layers.Conv2D(4, 3)(inputs), name=name)
    model = kc.models.backbone_capsnet(stand_in, 3)
    expected = getattr(keras.applications, application).preprocess_input(images.astype("float32"))
    assert_close(what_the_backbone_gets(model, images), expected, 1e-4)


def test_real_applications_are_recognised():
    options = {"include_top": False, "weights": None, "input_shape": (32, 32, 3)}
    assert _find_scaling(keras.applications.MobileNet(alpha=0.25, **options)) == "symmetric"


@pytest.mark.quick
def test_own_scaling_is_applied_once_and_grey_becomes_rgb():
    model = kc.models.backbone_capsnet(
        backbone(keras.layers.Rescaling(1 / 255)), 3, input_shape=(8, 8, 1)
    )
    assert_close(what_the_backbone_gets(model, GREY), np.repeat(GREY, 3, axis=-1))
    with pytest.warns(UserWarning, match="no scaling layer"):
        kc.models.backbone_capsnet(backbone(size=8), 3)
    with pytest.raises(ValueError, match="give `input_shape"):
        kc.models.backbone_capsnet(backbone(), 3)


@pytest.mark.parametrize(("fine_tune", "moved"), [(False, []), (1, [2]), (True, [0, 2])])
def test_batch_norm_stays_frozen(fine_tune, moved, tmp_path):
    base = backbone(name="base")
    options = {"input_shape": (8, 8, 1), "scaling": "caffe", "fine_tune": fine_tune}
    kc.models.backbone_capsnet(base, 3, routing="dynamic", **options).save(tmp_path / "m.keras")
    model = keras.saving.load_model(tmp_path / "m.keras")
    model.compile("adam", kc.losses.SparseMarginLoss())
    model.train_on_batch(GREY.astype("float32"), LABELS)
    changed = [
        index
        for index, (old, new) in enumerate(
            zip(base.layers, model.get_layer("base").layers, strict=True)
        )
        if not all(map(np.array_equal, old.get_weights(), new.get_weights()))
    ]
    assert changed == moved


@pytest.mark.parametrize(
    "last", [lambda: keras.layers.GlobalAveragePooling2D(), lambda: keras.layers.Reshape((-1, 4))]
)
def test_a_backbone_of_a_fixed_size_may_end_in_a_vector_or_in_patches(last):
    base = backbone(last=[last()], size=12)
    model = kc.models.backbone_capsnet(base, 2, input_shape=(8, 8, 1), scaling="unit")
    assert to_numpy(model(GREY)).shape == (6, 2)


@pytest.mark.quick
def test_a_model_of_your_own_gets_the_head_of_a_named_one():
    base = tiny_application()
    parts = parts_of(kc.models.backbone_capsnet(base, 3))
    assert (parts.backbone, parts.tokenizer) == (base, None)
    assert [type(part) for part in parts[2:]] == [
        kc.layers.FeatureCapsules,
        kc.layers.DynamicRouting,
        kc.layers.CapsuleLength,
    ]


@pytest.mark.quick
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"head": "primary"}, "leave `head` out"),
        ({"prefix": "query: "}, "apply to texts"),
        ({"max_length": 9}, "apply to texts"),
    ],
)
def test_options_that_do_not_suit_an_image_model(options, message):
    with pytest.raises(kc.InputError, match=message):
        kc.models.backbone_capsnet(tiny_application(), 3, **options)


@pytest.mark.quick
@pytest.mark.parametrize("shape", [(1, 1), (100, 6), (5000, 2)])
def test_signals_of_any_length_give_few_capsules(shape):
    model = kc.models.signal_capsnet(shape, 3)
    assert model.get_layer("primary_capsules").output.shape[1] <= 512
    assert np.isfinite(to_numpy(model(normal(2, *shape)))).all()


def test_a_model_that_resizes_is_not_training_unless_it_is_told_so():
    model = kc.models.backbone_capsnet(
        tiny_application(), 3, input_shape=(8, 11, 3), head="features"
    )
    images = stripes(3)[0].astype("float32")
    assert_close(model(images), model(images, training=False))
    assert not np.allclose(to_numpy(model(images)), to_numpy(model(images, training=True)))


@pytest.fixture
def channels_first():
    yield lambda: keras.config.set_image_data_format("channels_first")
    keras.config.set_image_data_format("channels_last")


def test_a_named_backbone_scores_alike_whatever_keras_is_set_to(
    channels_first, monkeypatch, tmp_path
):
    def application(include_top=True, weights="imagenet", input_shape=(12, 12, 3)):
        """It scales each channel, as EfficientNet does."""
        x = keras.Input(input_shape)
        body = tiny_application()(keras.layers.Rescaling([1.0, 0.5, 2.0])(x))
        return keras.Model(x, body)

    monkeypatch.setattr(keras.applications, "TinyNet", application, raising=False)
    images, usual = stripes(2)[0], kc.models.backbone_capsnet("TinyNet", 3, input_shape=(8, 11, 3))
    expected = usual(images)
    channels_first()
    model = kc.models.backbone_capsnet("TinyNet", 3, input_shape=(8, 11, 3))
    model.set_weights(usual.get_weights())
    model.save(tmp_path / "model.keras")
    for each in (model, keras.saving.load_model(tmp_path / "model.keras")):
        assert_close(each(images), expected)
    assert keras.config.image_data_format() == "channels_first"


def test_a_backbone_with_its_channels_first_takes_them_last(channels_first):
    def model(shape):
        body = keras.Sequential([keras.Input(shape), keras.layers.Conv2D(4, 3)])
        return kc.models.backbone_capsnet(body, 3, scaling="imagenet")

    images, usual = stripes(2)[0], model((8, 11, 3))
    expected = usual(images)
    channels_first()
    (turned := model((3, 8, 11))).set_weights(usual.get_weights())
    assert_close(turned(images), expected)
