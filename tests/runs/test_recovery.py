"""Attempts to work training examples out from what a run or its export stores."""

import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy.sparse import coo_array
from scipy.sparse.linalg import lsqr

import keras_capsules as kc
from keras_capsules.classification.familiarity import references_of
from keras_capsules.classification.outputs import with_capsules
from keras_capsules.data.signals import padded
from support import STRIPE_NAMES, assert_close, normal, stripes, tiny_image_model

SIGNALS, LABELS = normal(24, 30, 1), np.arange(24) % 2


def unit(rows):
    flat = np.reshape(rows, (len(rows), -1)).astype("float64")
    return flat / np.maximum(np.linalg.norm(flat, axis=1, keepdims=True), 1e-12)


def recovered(found, signals):
    """How many of `signals` are among those that were found, whatever their level and scale."""
    centred = (unit(x - x.mean(axis=1, keepdims=True)) for x in (signals, found))
    return int(((next(centred) @ next(centred).T).max(axis=1) > 0.98).sum())


def equations(taps, dilations, count, steps):
    """If each threshold is one output, at the step that release 0.2.0 drew for it."""
    rng, shape = np.random.default_rng(0), (12, 252, 1)
    rows = rng.integers(count, size=shape)
    at = rng.integers(np.full(shape, steps)) + np.outer(dilations, np.arange(9) - 4)[:, None]
    values = taps[..., :252].swapaxes(1, 2) * ((at >= 0) & (at < steps))
    places = np.arange(12 * 252).repeat(9), (rows * steps + at.clip(0, steps - 1)).ravel()
    return coo_array((values.ravel(), places), (12 * 252, count * steps)).tocsr()


def solved(taps, thresholds, count=24, steps=30):
    dilations = kc.models.rocket_capsnet((steps, 1), 2).get_layer("primary_capsules").dilations
    matrix = equations(taps, dilations, count, steps)
    return lsqr(matrix, thresholds.ravel())[0].reshape(count, steps)


def solved_from(file, count=24):
    layer = keras.saving.load_model(file).get_layer("primary_capsules")
    return solved(layer.taps.numpy(), layer.thresholds.numpy(), count)


@pytest.fixture(scope="module")
def run(made_once):
    data = kc.data.load((SIGNALS, LABELS))
    return kc.load_run(made_once("private", lambda out: kc.train(data, out, verbose=False)))


@pytest.fixture
def leaky(run, tmp_path):
    """The run, with thresholds as release 0.2.0 made them."""
    shutil.copytree(run.path, folder := tmp_path / "old")
    layer = (model := keras.saving.load_model(folder / "model.keras")).get_layer("primary_capsules")
    outputs = equations(layer.taps.numpy(), layer.dilations, 24, 30) @ SIGNALS.ravel()
    layer.thresholds.assign(outputs.reshape(12, 252))
    model.save(folder / "model.keras")
    assert recovered(solved_from(folder / "model.keras"), SIGNALS) == 24
    return folder


def test_no_signal_can_be_solved_for_from_the_model(run):
    assert recovered(solved_from(run.path / "model.keras"), SIGNALS) == 0
    assert recovered(solved_from(run.path / "validated.keras", run.examples["train"]), SIGNALS) == 0


def test_no_signal_can_be_solved_for_from_the_export(run, tmp_path):
    stored = tf.train.load_checkpoint(str(kc.export(run, tmp_path) / "variables" / "variables"))
    names = {tuple(shape): name for name, shape in stored.get_variable_to_shape_map().items()}
    found = solved(*(stored.get_tensor(names[shape]) for shape in [(12, 9, 508), (12, 252)]))
    assert recovered(found, SIGNALS) == 0


def test_a_run_that_starts_from_a_leaky_one_does_not_inherit_the_leak(leaky, tmp_path):
    def waves(seed):
        return np.sin(np.arange(30) * (0.4 + LABELS[:, None]) + normal(24, 1, seed=seed)), LABELS

    data = kc.data.load(waves(1), test=waves(2))
    with pytest.warns(UserWarning, match="takes none of them"):
        new = kc.train(data, tmp_path / "new", start_from=leaky, verbose=False)
    assert recovered(solved_from(new.path / "model.keras"), SIGNALS) == 0
    assert new.metrics["test_accuracy"] == 1


@pytest.mark.parametrize(
    "signals",
    [
        normal(2, 12, 1),
        normal(41, 3, 1),
        normal(5, 20, 40),
        padded([normal(steps, 2, seed=steps) for steps in (1, 2, 9, 30, 200)]),
        normal(3, 2000, 1),
    ],
    ids=["few", "short", "many channels", "ragged", "long"],
)
def test_no_threshold_or_moment_is_that_of_one_step_or_signal(signals):
    """Another seed could hide from `equations`, but not from this."""

    def adapted(x):
        layer = kc.models.rocket_capsnet(x.shape[1:], 2).get_layer("primary_capsules")
        layer.adapt(x)
        return layer

    taps, channels, thresholds, (mean, deviation), _ = (layer := adapted(signals)).get_weights()
    assert not np.isclose(np.nanmean(signals, axis=1), mean, 1e-5, 0).any()
    x, gaps = np.nan_to_num((signals - mean) / deviation), []
    for index, dilation in enumerate(layer.dilations):
        mixed = np.pad(x @ channels[index, :, :252], [(0, 0), (4 * dilation,) * 2, (0, 0)])
        outputs = sum(
            taps[index, tap, :252] * mixed[:, tap * dilation :][:, : x.shape[1]] for tap in range(9)
        )
        gaps.append(np.abs(outputs[~np.isnan(signals[..., 0])] - thresholds[index]).min(axis=0))
    assert np.mean(np.array(gaps) < 2e-6) < 0.02


def stored_references(folder):
    with np.load(folder / "calibration.npz") as arrays:
        return arrays["landmarks_capsules"].astype("float32")


def test_short_signals_cannot_be_solved_for_from_the_calibration(tmp_path):
    signals = normal(160, 8, 1)
    data = kc.data.load((signals, np.arange(160) % 8), validation_split=0.25)
    run = kc.train(data, tmp_path, model="signal_capsnet", epochs=3, rival=False, verbose=False)
    model, targets = with_capsules(run.model), stored_references(tmp_path)[:10]

    def capsules(x):
        found = model(x.reshape(-1, 8, 1).astype("float32"))["capsules"]
        return unit(found.numpy()).reshape(*x.shape[:-1], -1)

    # Newton's method, from the guesses that lie nearest.
    guesses = normal(2000, 8, seed=1)
    x = guesses[np.argsort(-targets @ capsules(guesses).T, axis=1)[:, :4]]
    for size in 0.3 * 0.8 ** np.arange(12):
        rises = [capsules(x[:, :, None] + sign * size * np.eye(8)) for sign in (1, -1)]
        inverse = np.linalg.pinv((rises[0] - rises[1]) / (2 * size))
        x = x + ((targets[:, None] - capsules(x))[:, :, None] @ inverse)[:, :, 0].clip(-0.7, 0.7)
    best = x[np.arange(10), (capsules(x) * targets[:, None]).sum(axis=2).argmax(axis=1)]
    assert recovered(best, signals) == 0


def count_own(folder, inputs):
    """How many inputs have their own capsules in the file, from which a decoder would draw them."""
    own = unit(with_capsules(kc.load_run(folder).model)(inputs.astype("float32"))["capsules"])
    gaps = np.abs(own[:, None] - stored_references(folder)).max(axis=2)
    return int((gaps.min(axis=1) < 5e-4).sum())


def with_copies(count):
    """Copies are each other's nearest neighbours, and their mean would hide nothing."""
    images, labels = stripes(count)
    return np.repeat(images, 6, axis=0), np.repeat(labels, 6)


def test_a_run_with_a_decoder_stores_no_images_own_capsules(tmp_path):
    images, _ = stripes(180)
    data = kc.data.load(with_copies(180), class_names=STRIPE_NAMES)
    options = {"epochs": 1, "verbose": False}
    model = kc.models.with_reconstruction(tiny_image_model())
    run = kc.train(data, tmp_path / "run", model=model, learning_rate=0.03, **options)
    assert count_own(run.path, images) == 0
    usual, odd = (run.predict(x)["unfamiliar"] for x in (stripes(60, 1)[0], 255 - images[:60]))
    assert 0.3 < usual.mean() < 0.7 < odd.mean()
    before = stored_references(run.path)
    run.calibrate(stripes(60, 2), class_names=STRIPE_NAMES)
    assert_close(stored_references(run.path), before)  # They are not pooled twice.
    (run.path / "calibration.npz").unlink()
    kc.load_run(run.path).calibrate(stripes(60, 2), class_names=STRIPE_NAMES)
    assert count_own(run.path, stripes(60, 2)[0]) == 0


def test_nor_does_a_search_or_a_run_that_starts_from_it(tmp_path):
    images, _ = examples = stripes(180)
    options = {"epochs": 1, "verbose": False}
    kc.tune(kc.data.load(examples), tmp_path / "search", trials=1, reconstruction=True, **options)
    kc.train(kc.data.load(examples), tmp_path / "new", start_from=tmp_path / "search", **options)
    folders = [file.parent for file in tmp_path.rglob("calibration.npz")]
    assert {"search", "new"} <= {folder.name for folder in folders}
    assert [count_own(folder, images) for folder in folders] == [0] * len(folders)


def test_resuming_or_calibrating_pools_the_capsules_of_an_earlier_release(tmp_path):
    signals = normal(160, 12, 1)
    data = kc.data.load((signals, np.arange(160) % 2), validation_split=0.2)
    run = kc.train(data, tmp_path, verbose=False)
    with np.load(file := tmp_path / "calibration.npz") as stored:
        arrays = {name: stored[name] for name in stored if name != "pooled"}
    own = unit(with_capsules(run.model)(data.train.inputs)["capsules"]).astype("float16")
    for update in (
        lambda: kc.train(data, tmp_path, resume=True, verbose=False),
        lambda: kc.load_run(tmp_path).calibrate((normal(40, 12, seed=1), np.arange(40) % 2)),
    ):
        np.savez(file, **arrays | {"landmarks_capsules": own})
        assert count_own(tmp_path, signals) >= 128
        update()
        assert count_own(tmp_path, signals) == 0


@pytest.mark.quick
@pytest.mark.parametrize("lone", [1, 2, 12])
def test_a_class_of_one_example_does_not_store_its_feature(lone):
    labels = np.concatenate([np.arange(20) % 2, 2 + np.arange(lone)])
    examples = kc.data.Examples("signal", normal(len(labels), 4, 1), labels, [*"abcdefghijklmn"])
    features = normal(len(labels), 32)
    outputs = {"scores": normal(len(labels), 14), "features": features}
    stored = references_of(outputs, examples)["features"]
    assert (unit(features) @ stored.T).max() < 0.9
    assert_close(stored[0], unit(unit(features)[:20:2].sum(axis=0)[None])[0], 1e-3)
