"""Arrays, from training to an export."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import keras_capsules as kc
from support import assert_close, normal, stripes

UNITS = np.array([1e-6, 1e-3, 1, 1e3, 1e5, 1, 1], "float32")


def patches(count, seed=0):
    """Only the channel with the smallest units tells the classes apart."""
    labels, x = np.arange(count) % 2, normal(count, 4, 5, 7, seed=seed)
    x[..., 0] += 3 * labels[:, None, None]
    return (x + 20) * UNITS, np.array(["bare", "grass"])[labels]


@pytest.fixture(scope="module")
def run(made_once):
    def train(out):
        kc.train(kc.data.load(patches(160), test=patches(20, 1)), out, epochs=8, verbose=False)

    return kc.load_run(made_once("arrays", train))


@pytest.mark.quick
def test_the_default_model_learns_in_any_units(run):
    assert (run.kind, run.model.name, run.metrics["test_accuracy"]) == ("array", "array_capsnet", 1)
    assert run.model.get_layer("class_capsules").share_weights
    assert "pooled" in np.load(run.path / "calibration.npz")


def test_predict_takes_one_array_several_or_their_files(run, tmp_path):
    x, labels = patches(4, 2)
    np.save(tmp_path / "all.npy", x)
    (folder := tmp_path / "each").mkdir()
    for row in range(4):
        np.save(folder / f"{row}.npy", x[row])
    for inputs in (x, list(x), x.astype("float64"), tmp_path / "all.npy", sorted(folder.iterdir())):
        assert list(run.predict(inputs)["label"]) == list(labels)
    assert list(run.predict(x[1])["label"]) == ["grass"]
    for source, count in ((x, 4), (tmp_path / "all.npy", 4), (folder, 4), (folder / "0.npy", 1)):
        assert [row["label"] for row in run.predict_rows(source)] == list(labels[:count])


def test_pictures_and_other_shapes_are_refused(run, tmp_path):
    (picture := Image.new("RGB", (5, 4))).save(file := tmp_path / "field.png")
    for inputs in (file, [str(file)], picture):
        with pytest.raises(kc.InputError, match=r"trained on arrays.*Pass arrays"):
            run.predict(inputs)
    with pytest.raises(kc.InputError, match=r"field\.png"):
        list(run.predict_rows(file))
    with pytest.raises(kc.InputError, match=r"shape \(4, 5, 7\), but these are \(5, 4, 7\)"):
        run.predict(normal(2, 5, 4, 7))
    with pytest.raises(kc.InputError, match="NaN or infinity"):
        run.predict(np.full((4, 5, 7), np.nan))


def test_the_export_takes_raw_arrays(run, tmp_path):
    signatures = tf.saved_model.load(kc.export(run, tmp_path)).signatures
    assert set(signatures) == {"serving_default", "capsules"}
    x, labels = patches(4, 3)
    answer = signatures["serving_default"](array=x)
    assert answer["label"].numpy().astype(str).tolist() == list(labels)
    assert_close(answer["confidence"], run.predict(x)["confidence"], 1e-4)


def test_a_bare_model_is_exported_as_one_of_arrays_only_if_it_says_so(tmp_path):
    def inputs_of(model, name):
        serve = tf.saved_model.load(kc.export(model, tmp_path / name)).signatures["serving_default"]
        return set(serve.structured_input_signature[1]), "label" in serve.structured_outputs

    assert inputs_of(kc.models.array_capsnet((6, 6, 1), 2), "ours") == ({"array"}, True)
    layers = [keras.layers.Flatten(), keras.layers.Dense(2, "softmax")]
    own = keras.Sequential([keras.Input((2, 2, 2, 1), name="scan"), *layers])
    assert inputs_of(own, "own") == ({"scan"}, False)


def volumes(count):
    labels, x = np.arange(count) % 2, normal(count, 4, 4, 10, 1)
    x[labels == 0, :2] += 4
    x[labels == 1, 2:] += 4
    return x, labels


def test_volumes_are_compared_with_their_controls(tmp_path):
    data = kc.data.load(volumes(60), test=tuple(x[60:] for x in volumes(80)))
    result = kc.compare(data, tmp_path, seeds=1, epochs=10, verbose=False)
    assert result.means == dict.fromkeys(["capsules", "one-pass", "pooled", "baseline"], 1)
    run = result.run("capsules")
    assert not run.model.get_layer("class_capsules").share_weights
    assert run.predict(volumes(2)[0][..., 0])["label"].tolist() == ["0", "1"]


def test_a_search_takes_arrays_and_share_weights_overrides_the_default(tmp_path):
    data = kc.data.load(patches(40))
    run = kc.tune(data, tmp_path, trials=2, epochs=1, share_weights=False, verbose=False)
    assert [trial["score"] is not None for trial in run.trials] == [True, True]
    assert not run.model.get_layer("class_capsules").share_weights


def test_a_model_of_ones_own_trains_on_arrays(tmp_path):
    layers = [keras.layers.Flatten(), keras.layers.Dense(2, "softmax")]
    model = keras.Sequential([keras.Input((4, 5, 7)), *layers])
    kc.train(kc.data.load(patches(40)), tmp_path, model=model, epochs=1, verbose=False)
    x = patches(2)[0] / UNITS
    assert_close(kc.load_run(tmp_path).predict(x)["scores"], model(x))


def test_images_of_many_channels_resume_as_images(tmp_path):
    source = stripes(40, shape=(8, 8, 6))
    images = kc.data.load(source, kind="image")
    kc.train(images, tmp_path / "run", epochs=1, verbose=False)
    run = kc.train(kc.data.load(source), tmp_path / "run", epochs=2, resume=True, verbose=False)
    assert (run.kind, len(run.history)) == ("image", 2)
    kc.tune(images, tmp_path / "search", trials=1, epochs=1, verbose=False)
    best = kc.tune(kc.data.load(source), tmp_path / "search", trials=2, resume=True, verbose=False)
    assert (best.kind, len(best.trials)) == ("image", 2)


def test_highlights_find_the_channel_that_tells_the_classes_apart(run, tmp_path):
    x, labels = patches(6, 4)
    found = kc.reports.highlights(run, x[1], labels=["grass"], by_channel=True)
    assert found.shares.shape == (1, 4, 5, 7)
    assert found.shares[0].sum(axis=(0, 1)).argmax() == 0
    page = kc.explain(run, None, tmp_path / "page.html", data=(x, labels)).read_text()
    assert page.count("contributed to each leading class") == 2


def test_a_run_on_a_file_for_each_grid_reads_new_files_alike(tmp_path):
    x, labels = stripes(12)
    files = [tmp_path / f"{row}.npy" for row in range(12)]
    for file, grid in zip(files, x, strict=True):
        np.save(file, np.moveaxis(grid, -1, 0))
    data = kc.data.load((files, labels), channels_first=True, input_columns=[2, 0])
    run = kc.train(data, tmp_path / "run", epochs=1, verbose=False)
    assert_close(run.predict(files[:2])["scores"], run.model(x[:2, ..., [2, 0]]))
    assert [len(list(run.predict_rows(source))) for source in (files[0], files)] == [1, 12]
