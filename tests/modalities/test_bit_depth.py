"""A 16-bit picture gets one answer, or one refusal, however it reaches a run."""

import numpy as np
import pytest
import tensorflow as tf

import keras_capsules as kc
from keras_capsules.run import opened
from support import assert_close, stripes, tiny_image_model

SHAPE = (8, 11, 3)
LABELS = [0, 1, 2]
# For a run's bits and a picture's brightest value: the value that is white, or `None` to refuse.
WHITE = {
    (8, 200): 255,
    (8, 256): None,
    (8, 1023): None,
    (8, 16383): None,
    (8, 16384): 65535,
    (12, 200): 4095,
    (12, 1023): 4095,
    (12, 4096): None,
}


def trained_on(bits):
    images, labels = stripes(30, 0, SHAPE)
    return images if bits == 8 else images.astype("uint16") << bits - 8, labels


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """For 8 and 12 bits, the run and its export's `encoded_image`."""

    def run_and_export(bits):
        data, out = kc.data.load(trained_on(bits)), tmp_path_factory.mktemp("bits")
        kc.train(data, out / "run", model=tiny_image_model(SHAPE), epochs=1, verbose=False)
        export = tf.saved_model.load(str(kc.export(out / "run", out / "served")))
        return kc.load_run(out / "run"), export

    return {bits: run_and_export(bits) for bits in (8, 12)}


def pictures(peak, folder):
    """Returns (an array, its files), in each of which the brightest value is `peak`."""
    images = (stripes(3, 1, SHAPE)[0] / 255 * peak).astype("uint16")
    images[:, 0, 0] = peak
    files = [folder / str(label) / "a.png" for label in LABELS]
    for file, image in zip(files, images, strict=True):
        file.parent.mkdir()
        file.write_bytes(tf.io.encode_png(image).numpy())
    return images, files


@pytest.mark.parametrize(("bits", "peak"), WHITE)
def test_every_way_gives_one_answer_or_one_refusal(runs, tmp_path, bits, peak):
    (run, export), (images, files) = runs[bits], pictures(peak, tmp_path)
    cells = {"image": [file.read_bytes() for file in files]}

    def as_test_split(source):
        return run.model(np.asarray(kc.data.load(trained_on(bits), test=source).test.inputs))

    ways = {
        "array": lambda: run.predict(images)["scores"],
        "files": lambda: run.predict(files)["scores"],
        "cells": lambda: run.predict(cells)["scores"],
        "test array": lambda: as_test_split((images, LABELS)),
        "test files": lambda: as_test_split(tmp_path),
        "test cells": lambda: as_test_split(cells | {"label": LABELS}),
        "export": lambda: export.signatures["encoded_image"](image_bytes=cells["image"])["scores"],
    }
    for way in ways.values():
        if white := WHITE[bits, peak]:
            assert_close(way(), run.model(images * np.float32(255 / white)))
        else:
            with pytest.raises((kc.InputError, tf.errors.OpError), match=r"reach.*--pixel-bits"):
                way()


@pytest.mark.parametrize("bits", [8, 12])
def test_loaded_pictures_are_alike_from_an_array_and_from_files(runs, tmp_path, bits):
    (run, _), (images, _) = runs[bits], pictures(1023, tmp_path)
    # Their `inputs` are in 0..255 already. The examples still take the run's scale, if it has one.
    as_loaded = images * np.float32(255 / 1023)
    as_trained = as_loaded if bits == 8 else images * np.float32(255 / 4095)
    for source in ((images, LABELS), tmp_path):
        examples = kc.data.load(source, validation_split=0).train
        assert_close(run.predict(examples.inputs)["scores"], run.model(as_loaded))
        assert_close(opened(run).outputs_of(examples)["scores"], run.model(as_trained))


def test_an_8_bit_picture_is_not_scaled_beside_a_16_bit_one(runs):
    (run, _), (shallow, _) = runs[12], stripes(2, 1, SHAPE)
    found = run.predict([shallow[0], shallow[1].astype("uint16") * 16])["scores"]
    assert_close(found, run.model(shallow * np.float32([1, 16 * 255 / 4095])[:, None, None, None]))
