"""Images of more than 8 bits get one scale."""

import hashlib

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import keras_capsules as kc
from keras_capsules.data.examples import fingerprint
from keras_capsules.data.images.depth import UNRECORDED, scaled
from keras_capsules.data.images.files import ImageFiles
from keras_capsules.data.options import ReadOptions
from keras_capsules.data.schema import Schema
from keras_capsules.data.sources import read

pytestmark = pytest.mark.quick

LABELS = [0, 0, 1, 1]


def deep(top, channels=1, seed=0):
    """Only the first image is bright, so a scale for each image would show."""
    images = np.random.default_rng(seed).integers(0, top // 5, (4, 5, 6, channels), "uint16")
    images[0, 0, 0] = top
    return images


def write(folder, images, suffix=".png"):
    for number, (image, label) in enumerate(zip(images, LABELS, strict=True)):
        file = folder / str(label) / f"{number}{suffix}"
        file.parent.mkdir(parents=True, exist_ok=True)
        if suffix == ".png":
            file.write_bytes(tf.io.encode_png(image).numpy())
        elif suffix == ".tif":
            Image.fromarray(image[..., 0]).save(file)
        else:
            magic = b"P5" if suffix == ".pgm" else b"P6"
            file.write_bytes(magic + b" 6 5 65535\n" + image.astype(">u2").tobytes())
    return folder


def load(source, **options):
    return kc.data.load(source, validation_split=0, **options)


@pytest.mark.parametrize(
    ("top", "bits"), [(255, 8), (256, 10), (4095, 12), (9000, 14), (65535, 16)]
)
@pytest.mark.parametrize(
    ("suffix", "channels"), [(".png", 1), (".png", 3), (".tif", 1), (".pgm", 1), (None, 3)]
)
def test_the_fewest_bits_that_hold_the_data(tmp_path, capsys, top, bits, suffix, channels):
    images = deep(top, channels)
    train = load(write(tmp_path, images, suffix) if suffix else (images, LABELS)).train
    np.testing.assert_allclose(np.asarray(train.inputs), images / (2**bits - 1) * 255, atol=1e-4)
    assert train.schema.pixel_bits == bits
    assert f"read as {bits}-bit" in capsys.readouterr().err


@pytest.mark.parametrize("tops", [(4095, 200), (200, 4095)])
def test_all_splits_share_the_scale(tmp_path, tops):
    train, test = deep(tops[0]), deep(tops[1])
    np.savez(tmp_path / "a.npz", x_train=train, y_train=LABELS, x_test=test, y_test=LABELS)
    write(tmp_path / "files" / "train", train)
    write(tmp_path / "files" / "test", test)
    for name in ("a.npz", "files"):
        data = load(tmp_path / name)
        found = [np.asarray(split.inputs).max() * 4095 / 255 for split in (data.train, data.test)]
        assert found == pytest.approx(tops)


def test_other_data_follows_the_training_data_or_is_refused():
    train = (deep(1000), LABELS)
    assert load(train, test=(deep(100), LABELS)).test.inputs.max() == pytest.approx(
        100 * 255 / 1023
    )
    with pytest.raises(kc.InputError, match=r"reach 4,095, but the scale is 10 bits.*--pixel-bits"):
        load(train, test=(deep(4095), LABELS))
    assert load(train, test=(deep(4095), LABELS), pixel_bits=12).test.inputs.max() == 255
    with pytest.raises(kc.InputError, match="from 8 to 16"):
        load(train, pixel_bits=32)


def test_prediction_takes_the_stored_scale_and_leaves_bytes_alone(tmp_path):
    images = deep(200)
    paths = np.array(kc.data.find_images(write(tmp_path, images)))
    expected = images / 4095 * 255
    np.testing.assert_allclose(np.asarray(ImageFiles(paths, paths, (5, 6, 1), 12)), expected, 1e-6)
    np.testing.assert_allclose(scaled(images, 12), expected, 1e-6)
    write(tmp_path, images.astype("uint8"))
    np.testing.assert_array_equal(np.asarray(ImageFiles(paths, paths, (5, 6, 1), 12)), images)


def test_a_run_from_before_scales_were_stored_reads_as_it_was_trained(tmp_path):
    def as_stored(source):
        options = ReadOptions(schema=Schema(pixel_bits=UNRECORDED))
        return np.asarray(read(source, options).train.inputs)

    grey, colour = deep(4095), deep(4095, 3)
    np.testing.assert_array_equal(as_stored(write(tmp_path / "g", grey)), grey / np.float32(257))
    np.testing.assert_allclose(as_stored(write(tmp_path / "c", colour)), colour >> 8, atol=1)
    np.testing.assert_array_equal(as_stored((grey, LABELS)), grey / np.float32(257))
    np.testing.assert_array_equal(as_stored((deep(200), LABELS)), deep(200))


def test_without_a_scale_an_image_is_read_alike_in_any_batch():
    dark, bright = deep(200), deep(65535)[:1]
    found = scaled(np.concatenate([dark, bright]), None)
    np.testing.assert_array_equal(found, np.concatenate([dark, bright / np.float32(257)]))


def test_8_bits_in_a_16_bit_array_are_the_same_examples_in_any_split():
    shallow = (deep(200).astype("uint8"), LABELS)
    data = load(shallow, test=(deep(200), LABELS))
    assert fingerprint(data.test) == fingerprint(data.train)


def test_only_another_scale_changes_the_fingerprint(tmp_path):
    images = deep(65535)
    digest = hashlib.sha256((images[0] / np.float32(257)).tobytes()).digest()
    assert load(write(tmp_path, images)).train.inputs.digests[0].item() == digest
    colour = deep(65535, 3)
    digest = hashlib.sha256((colour[0] >> 8).astype("uint8").tobytes()).digest()
    assert load(write(tmp_path, colour)).train.inputs.digests[0].item() == digest
    write(tmp_path, deep(4095))
    assert fingerprint(load(tmp_path).train) != fingerprint(load(tmp_path, pixel_bits=16).train)


def test_dark_colour_whose_low_bits_cannot_be_read_is_refused(tmp_path):
    assert np.asarray(load(write(tmp_path, deep(65535, 3), ".ppm")).train.inputs).max() == 255
    with pytest.raises(kc.InputError, match="Save it as a 16-bit PNG"):
        load(write(tmp_path, deep(4000, 3), ".ppm"))
