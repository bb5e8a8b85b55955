import json

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_capsules as kc
from support import STRIPE_NAMES, assert_close, python, stripes, tiny_image_model


def test_an_export_needs_only_tensorflow(image_run, tmp_path):
    folder = kc.export(image_run, tmp_path / "stripes")
    images = stripes(5)[0].astype("float32")
    np.save(tmp_path / "images.npy", images)
    printed = python(
        """
import json, sys
sys.modules["keras_capsules"] = None
import numpy as np, tensorflow as tf
serve = tf.saved_model.load(sys.argv[1]).signatures["serving_default"]
images = np.load(sys.argv[2])
whole, first = serve(image=images), serve(image=images[:1])
labels = [label.decode() for label in whole["label"].numpy()]
print(json.dumps([whole["scores"].numpy().tolist(), first["scores"].numpy().tolist(), labels]))
""",
        folder,
        tmp_path / "images.npy",
    )
    scores, first, labels = json.loads(printed)
    assert folder == tmp_path / "stripes" / "1"
    assert_close(np.array(scores), image_run.model(images))
    assert_close(np.array(first), image_run.model(images[:1]))
    assert labels == (STRIPE_NAMES * 2)[:5]
    stored = tf.train.list_variables(str(folder / "variables" / "variables"))
    assert sum(np.prod(shape) for _, shape in stored if shape) == image_run.model.count_params()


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
