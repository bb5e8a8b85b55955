"""A run reads deep images at the scale that it was trained on."""

import json
import shutil
import tarfile

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import keras_capsules as kc
from keras_capsules.run import opened
from support import ROOT, assert_close, record_of, stripes, tiny_image_model

SHAPE = (8, 11, 1)


def scans(count, seed, brightness):
    images, labels = stripes(count, seed, SHAPE)
    return images.astype("uint16") * brightness, labels


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Trained on 12 bits."""
    data, out = kc.data.load(scans(30, 0, 16)), tmp_path_factory.mktemp("scans")
    return kc.train(data, out, model=tiny_image_model(SHAPE), epochs=1, verbose=False)


def saved(images, labels, folder):
    files = [folder / str(label) / f"{row}.png" for row, label in enumerate(labels)]
    for file, image in zip(files, images, strict=True):
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[..., 0]).save(file)
    return files


def test_a_dark_scan_gets_the_run_s_scale_wherever_it_is_read(run, tmp_path):
    dark, labels = scans(6, 1, 4)  # On its own, it would be read as 10 bits.
    pixels, files = dark * np.float32(255 / 4095), saved(dark, labels, tmp_path / "dark")
    expected, reopened = run.model(pixels), kc.load_run(run.path)
    assert_close(reopened.predict(dark)["scores"], expected)
    assert_close(reopened.predict(files)["scores"], expected)
    assert_close(kc.reports.highlights(reopened, files[0]).parts, pixels[0], 1e-3)
    serve = tf.saved_model.load(str(kc.export(run.path, tmp_path))).signatures["encoded_image"]
    assert_close(serve(image_bytes=[file.read_bytes() for file in files])["scores"], expected)
    for source in ((dark, labels), tmp_path / "dark"):
        for data in (source, kc.data.load(source, validation_split=0).train):
            stored = opened(reopened)
            found = np.asarray(stored.modality.read_alike(stored.examples_in(data, {})).inputs)
            assert found.max() == pytest.approx(pixels.max())


def test_a_run_from_before_scales_were_stored_keeps_its_reading(tmp_path):
    with tarfile.open(ROOT / "tests/project/format-2/release/image.tar.xz") as archive:
        archive.extractall(tmp_path / "old", filter="data")
    old, (images, labels) = kc.load_run(tmp_path / "old"), scans(3, 1, 16)
    for inputs in (images, saved(images, labels, tmp_path)):
        assert_close(old.predict(inputs)["scores"], old.model(images.repeat(3, 3) / 257))
    assert_close(old.predict(images // 16)["scores"], old.model((images // 16).repeat(3, 3)))


def test_a_run_that_misread_its_pixels_says_so_when_it_is_resumed(run, tmp_path):
    record = record_of(run.path) | {"reading": {}, "data_fingerprint": "of the dark pixels"}
    old = shutil.copytree(run.path, tmp_path / "old")
    (old / "run.json").write_text(text := json.dumps(record))
    np.savez(old / "checkpoint.npz", record=np.frombuffer(text.encode(), "uint8"))
    with pytest.raises(kc.InputError, match=r"now reads differently: train again"):
        kc.train(kc.data.load(scans(30, 0, 16)), old, model=tiny_image_model(SHAPE), resume=True)


def test_arrays_of_several_sizes_each_get_an_answer(image_run):
    images = [stripes(1, shape=shape)[0][0] for shape in ((8, 11, 3), (20, 17, 3), (9, 30))]
    alone = [image_run.predict(image) for image in images]
    assert_close(image_run.predict(images)["scores"], np.concatenate([x["scores"] for x in alone]))
    assert [row["label"] for row in image_run.predict_rows(images)] == [
        x["label"][0] for x in alone
    ]
    with pytest.raises(kc.InputError, match=r"image 2 are floats in 0\.\.1"):
        image_run.predict([images[0], images[1] / 255])
