import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_capsules as kc
from support import STRIPE_NAMES, assert_close, files_limited_to, stripes, tiny_image_model


@pytest.mark.quick
def test_labels_are_the_run_s_class_names(image_run, exported):
    folder = exported(image_run)
    served = tf.saved_model.load(str(folder)).signatures["serving_default"](
        image=stripes(5)[0].astype("float32")
    )
    assert served.keys() == {"scores", "label"}
    assert [label.decode() for label in served["label"].numpy()] == (STRIPE_NAMES * 2)[:5]


def test_an_ensemble_of_any_image_size_has_the_default_signature_alone(tmp_path):
    layers = [
        keras.Input((None, None, 3)),
        kc.layers.PrimaryCapsule2D(2, 4, 3),
        kc.layers.DynamicRouting(3, 4, share_weights=True, scale_by_count=True),
        kc.layers.CapsuleLength(),
    ]
    model = kc.models.ensemble([keras.Sequential(layers)])
    signatures = tf.saved_model.load(str(kc.export(model, tmp_path))).signatures
    assert list(signatures) == ["serving_default"]
    images = stripes(2)[0].astype("float32")
    assert_close(signatures["serving_default"](image=images)["scores"], model(images))


def test_an_export_that_differs_from_its_model_never_appears(tmp_path):
    noise = keras.layers.Lambda(lambda x: x + tf.random.uniform(tf.shape(x)))
    with pytest.raises(kc.InputError, match="differ from the model's"):
        kc.export(keras.Sequential([keras.Input((8, 11, 3)), tiny_image_model(), noise]), tmp_path)
    broken = tiny_image_model()
    broken.set_weights([weight * np.nan for weight in broken.get_weights()])
    with pytest.raises(kc.InputError, match="not finite"):
        kc.export(broken, tmp_path)
    assert not list(tmp_path.iterdir())


def test_versions_count_up_and_are_never_overwritten(tmp_path):
    model = tiny_image_model()
    assert kc.export(model, tmp_path, version=9).name == "9"
    assert kc.export(kc.models.with_reconstruction(model), tmp_path).name == "10"
    with pytest.raises(FileExistsError, match="already has a version 9"):
        kc.export(model, tmp_path, version=9)
    with pytest.raises(kc.InputError, match="scores 3 classes"):
        kc.export(model, tmp_path, class_names=["a", "b"])
    assert sorted(entry.name for entry in tmp_path.iterdir()) == ["10", "9"]


def test_a_failed_export_leaves_no_version(tmp_path, monkeypatch):
    def write_half(_, path, **__):
        tf.io.gfile.makedirs(path)
        assert not any(entry.name.isdecimal() for entry in tmp_path.iterdir())
        raise OSError("No space left on device")

    monkeypatch.setattr(type(keras.export.ExportArchive()), "write_out", write_half)
    with pytest.raises(OSError, match="No space"):
        kc.export(tiny_image_model(), tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("format", ["saved_model", "litert", "onnx"])
def test_a_write_that_fails_inside_tensorflow_is_an_os_error(format, tmp_path):
    with files_limited_to(1000), pytest.raises(OSError, match=r"Could not write .*intact"):
        kc.export(tiny_image_model(), tmp_path, format=format)
    assert not list(tmp_path.iterdir())
