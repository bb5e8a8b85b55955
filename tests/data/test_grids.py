"""Grids and volumes of measurements, and how they are told from images."""

import numpy as np
import pandas as pd
import pytest

import keras_capsules as kc
from support import normal

pytestmark = pytest.mark.quick

LABELS = ["wheat", "corn"] * 3
RNG = np.random.default_rng(0)


def whole(*shape, low=0, high=255, dtype="uint8"):
    return RNG.integers(low, high, (6, *shape)).astype(dtype)


def load(source, **options):
    return kc.data.load(source, validation_split=0, **options)


@pytest.mark.parametrize(
    "x",
    [
        normal(6, 5, 5, 40),
        normal(6, 3, 3, 40),
        normal(6, 4, 32, 1).astype("float64"),
        normal(6, 4, 5, 6, 1),
        normal(6, 8, 8, 3).astype(">f4"),
        RNG.random((6, 8, 8, 3), "float32"),
        300 * RNG.random((6, 8, 8, 1), "float32"),
        whole(8, 8, 5),
        whole(8, 8, 13, high=9000, dtype="uint16"),
        whole(8, 8, 1, low=-1000, high=2000, dtype="int16"),
        whole(8, 8, 8, 1),
        whole(8, 8, 8, 1, high=2, dtype=bool),
    ],
    ids=lambda x: f"{x.dtype}{x.shape}",
)
def test_measurements_are_arrays_and_stay_as_they_are(tmp_path, x):
    np.savez(file := tmp_path / "cube.npz", train_images=x, train_labels=LABELS)
    for source in ((x, LABELS), file):
        data = load(source)
        assert data.kind == "array"
        np.testing.assert_array_equal(data.train.inputs, x)
        np.testing.assert_array_equal(next(iter(data.train.batches(6)))[0], x.astype("float32"))
    assert f"arrays of {'×'.join(map(str, x.shape[1:]))}, with values from" in str(data)


@pytest.mark.parametrize("x", [whole(8, 8, 4), whole(3, 3, 3), whole(8, 8, 3, dtype="float32")])
def test_pixels_are_images_unless_the_kind_is_given(x):
    assert load((x, LABELS)).kind == "image"
    assert load((x, LABELS), kind="array").kind == "array"


def test_many_channels_are_images_only_if_asked():
    assert load((whole(8, 8, 6), LABELS), kind="image").kind == "image"


def test_three_equal_sides_are_a_doubt(tmp_path):
    x = whole(9, 9, 9)
    np.savez(file := tmp_path / "organs.npz", train_images=x, train_labels=LABELS)
    for source in ((x, LABELS), file):
        with pytest.raises(kc.InputError, match=r"may be volumes.*x\[..., None\].*--kind array"):
            load(source)
    assert load((x[..., None], LABELS)).train.inputs.shape == (6, 9, 9, 9, 1)
    assert load(file, kind="array").train.inputs.shape == (6, 9, 9, 9)


@pytest.mark.parametrize("shape", [(3, 8, 8), (1, 22, 100), (1, 8, 8, 8)])
def test_channels_that_seem_to_come_first_are_a_doubt(shape):
    with pytest.raises(kc.InputError, match="looks channels-first"):
        load((normal(6, *shape), LABELS))
    assert load((normal(6, *shape), LABELS), kind="array").train.inputs.shape[1:] == shape


def test_training_settles_the_kind_of_the_other_splits():
    x = whole(8, 8, 1, dtype="float32")
    data = load((x - 5, LABELS), test=(x, LABELS))
    assert data.kind == data.test.kind == "array"


def test_rows_of_pixels_in_the_unit_range_are_arrays():
    table = pd.DataFrame(x := RNG.random((6, 64), "float32")).add_prefix("pixel")
    data = load(table.assign(label=LABELS))
    assert data.kind == "array"
    np.testing.assert_array_equal(data.train.inputs, x.reshape(6, 8, 8, 1))


def test_a_file_for_each_array(tmp_path):
    x = normal(6, 4, 5, 6, 1)
    files = [tmp_path / "ab"[row // 3] / f"{row}.npy" for row in range(6)]
    for file, volume in zip(files, x, strict=True):
        file.parent.mkdir(exist_ok=True)
        np.save(file, volume)
    np.testing.assert_array_equal(load(tmp_path).train.inputs, x)
    np.save(files[4], x[4, 1:])
    with pytest.raises(kc.InputError, match=r"4.npy holds an array of shape \(3, 5, 6, 1\)"):
        load(tmp_path)
    np.save(files[4], x[4] * np.nan)
    with pytest.raises(kc.InputError, match=r"4.npy holds NaN"):
        load(tmp_path)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (
            np.where(np.arange(6) == 3, np.inf, normal(5, 5, 9, 6)).T,
            "NaN or infinity, first at index 3",
        ),
        (1e9 + normal(6, 5, 5, 9).astype("float64"), "float32.*offset"),
        (normal(6, 2, 2, 2, 2, 2), "Arrays must be numbers of shape"),
    ],
)
def test_what_no_model_could_use_is_refused(x, message):
    with pytest.raises(kc.InputError, match=message):
        load((x, LABELS), kind="array")
