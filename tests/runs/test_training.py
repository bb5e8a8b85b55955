import csv
import errno
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
from PIL import Image

import keras_capsules as kc
from keras_capsules.training.validation import Validation
from support import STRIPE_NAMES, assert_close, stripe_data, stripes, tiny_image_model


def train_tiny(out, *callbacks, **options):
    keras.utils.set_random_seed(0)
    options = {"model": tiny_image_model(), "epochs": 3, "verbose": False, **options}
    return kc.train(stripe_data(), out, callbacks=callbacks, **options)


def at_epoch(number, action):
    return keras.callbacks.LambdaCallback(on_epoch_begin=lambda e, _: e + 1 == number and action())


def interrupt():
    raise KeyboardInterrupt


def record_of(folder):
    return json.loads((folder / "run.json").read_text(encoding="utf-8"))


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.glob("[!.]*")}


def test_the_record(image_run):
    record = record_of(image_run.path)
    assert record["format_version"] == 2
    assert record["class_names"] == STRIPE_NAMES
    assert record["examples"] == {"train": 72, "validation": 18, "test": 30}
    assert record["metrics"]["test_accuracy"] > 0.9
    assert (record["settings"]["routing"], record["status"]) == ("consistency", "finished")
    with (image_run.path / "history.csv").open() as file:
        assert [float(row["loss"]) for row in csv.DictReader(file)] == [
            row["loss"] for row in image_run.history
        ]
    assert record["versions"]["keras"] == keras.__version__
    assert not keras.saving.load_model(image_run.path / "model.keras").compiled


def test_evaluate_matches_classes_by_name(image_run):
    images, labels = stripes(30, 1)
    expected = image_run.metrics["test_accuracy"]
    assert image_run.evaluate(stripe_data())["accuracy"] == expected
    assert image_run.evaluate((images, labels))["accuracy"] == expected
    assert image_run.evaluate((images, np.array(STRIPE_NAMES)[labels]))["accuracy"] == expected
    assert image_run.evaluate((images, np.array(STRIPE_NAMES)[labels - 1]))["accuracy"] < 0.1
    with pytest.raises(kc.InputError, match="training never saw"):
        image_run.evaluate("sample")


def test_predict_takes_arrays_and_files_of_any_size(image_run, tmp_path):
    images, _ = stripes(3)
    result = image_run.predict(images)
    assert result["label"].tolist() == STRIPE_NAMES
    Image.fromarray(images[1]).save(tmp_path / "same.png")
    Image.fromarray(images[0, ..., 0]).resize((44, 32), 0).save(tmp_path / "large grey.bmp")
    from_files = image_run.predict([tmp_path / "same.png", str(tmp_path / "large grey.bmp")])
    assert_close(from_files["scores"][0], result["scores"][1])
    assert from_files["label"].tolist() == ["columns", "rows"]
    assert_close(image_run.predict(images[2])["scores"], result["scores"][2:])
    assert image_run.predict([])["scores"].shape == (0, 3)


def script_validation(monkeypatch, *results):
    """Makes the epochs' (accuracy, macro F1, loss) these."""

    def on_epoch_end(self, epoch, logs):
        logs.update(zip(("val_accuracy", "val_macro_f1", "val_loss"), results[epoch], strict=True))

    monkeypatch.setattr(Validation, "on_epoch_end", on_epoch_end)


@pytest.mark.parametrize(("monitor", "best"), [(None, 3), ("macro_f1", 4), ("loss", 1)])
def test_the_best_epoch_is_kept_and_ties_go_to_the_lower_loss(tmp_path, monkeypatch, monitor, best):
    script_validation(monkeypatch, (0.5, 0, 0.1), (0.8, 0, 0.4), (0.8, 0, 0.3), (0.8, 1, 0.35))
    model, kernels = tiny_image_model(), []
    record_kernel = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: kernels.append(model.layers[-2].kernel.numpy())
    )
    run = train_tiny(tmp_path, record_kernel, model=model, epochs=4, monitor=monitor)
    assert_close(run.model.layers[-2].kernel, kernels[best - 1], 0)
    assert record_of(tmp_path)["best_epoch"] == best


def test_the_best_score_and_patience_outlast_an_interruption(tmp_path, monkeypatch):
    script_validation(monkeypatch, (0.9, 0, 1), (0.5, 0, 1), (0.6, 0, 1), (1.0, 0, 1))
    with pytest.raises(KeyboardInterrupt):
        train_tiny(tmp_path, at_epoch(3, interrupt), epochs=4, patience=2)
    for _ in range(2):
        run = train_tiny(tmp_path, epochs=4, resume=True)
        assert (len(run.history), run.metrics["validation_accuracy"]) == (3, 0.9)


@pytest.mark.parametrize("name", ["checkpoint.npz", "model.keras", "run.json"])
def test_a_full_disk_at_any_write_loses_nothing(tmp_path, monkeypatch, name):
    def fill_the_disk():
        def replace(partial, target):
            if target.name == name:
                raise OSError(errno.ENOSPC, "No space left on device")
            return os.replace(partial, target)  # noqa: PTH105

        disk.setattr(Path, "replace", replace)

    script_validation(monkeypatch, (0.5, 0, 1), (0.9, 0, 1))
    model = tiny_image_model()
    with monkeypatch.context() as disk, pytest.raises(OSError, match=r"No space.*--resume"):
        train_tiny(tmp_path, at_epoch(2, fill_the_disk), model=model, epochs=2)
    assert not list(tmp_path.glob(".partial*"))
    assert kc.load_run(tmp_path).predict(stripes(1)[0])["scores"].shape == (1, 3)
    run = train_tiny(tmp_path, epochs=2, resume=True)
    assert [row["epoch"] for row in run.history] == [1, 2]
    assert_close(run.model.layers[-2].kernel, model.layers[-2].kernel)


def test_a_second_process_is_refused(tmp_path):
    holder = "import filelock, sys\nwith filelock.FileLock(sys.argv[1]): input('held\\n')"
    line = [sys.executable, "-c", holder, tmp_path / ".lock"]
    with subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        with pytest.raises(FileExistsError, match="Another process is training"):
            train_tiny(tmp_path, resume=True)
        other.kill()
    assert len(train_tiny(tmp_path, epochs=1, tensorboard=True).history) == 1
    assert list((tmp_path / "tensorboard" / "validation").glob("events.*"))


def test_class_weights_scale_each_class_s_loss(tmp_path):
    def loss(name, class_weight):
        options = {"epochs": 1, "learning_rate": 0, "batch_size": 72, "class_weight": class_weight}
        return train_tiny(tmp_path / name, **options).history[0]["loss"]

    plain, without_rows = loss("plain", "balanced"), loss("without", {"rows": 0})
    assert 0 < without_rows < 0.9 * plain
    assert loss("triple", {"rows": 3}) == pytest.approx(plain + 2 * (plain - without_rows), 1e-4)
    with pytest.raises(kc.InputError, match="names 'dots', but the classes are"):
        loss("bad", {"dots": 2})


def test_a_resumed_run_equals_an_unbroken_one(tmp_path):
    options = {"augment": ["shift"], "reconstruction": True}
    whole = train_tiny(tmp_path / "whole", **options)
    with pytest.raises(KeyboardInterrupt):
        train_tiny(tmp_path / "broken", at_epoch(2, interrupt), **options)
    assert len(kc.load_run(tmp_path / "broken").history) == 1
    resumed = train_tiny(tmp_path / "broken", resume=True, epochs=None)
    losses = [[row["loss"] for row in run.history] for run in (whole, resumed)]
    assert losses[1] == pytest.approx(losses[0], rel=1e-4)
    assert resumed.model.count_params() == tiny_image_model().count_params()


def test_a_named_model_resumes_with_more_epochs(image_run, tmp_path):
    shutil.copytree(image_run.path, tmp_path / "run")
    run = kc.train(stripe_data(), tmp_path / "run", epochs=5, resume=True, verbose=False)
    assert run.history[:4] == image_run.history
    assert run.history[4]["loss"] < run.history[0]["loss"] / 2


@pytest.mark.parametrize(
    ("split_seed", "options", "error", "message"),
    [
        (0, {}, FileExistsError, "--resume .* --overwrite"),
        (0, {"resume": True, "routing": "dynamic"}, kc.InputError, "routing was 'consistency'"),
        (0, {"resume": True, "seed": 3}, kc.InputError, "seed was 0 and is 3"),
        (1, {"resume": True}, kc.InputError, "the data or its split differs"),
        (0, {"overwrite": True, "model": "vgg"}, kc.InputError, "`model` must be one of"),
        (0, {"overwrite": True, "epochs": 0}, kc.InputError, "`epochs` must be"),
    ],
)
def test_a_refusal_leaves_the_run_untouched(image_run, split_seed, options, error, message):
    before = contents(image_run.path)
    with pytest.raises(error, match=message):
        kc.train(stripe_data(seed=split_seed), image_run.path, **options)
    assert contents(image_run.path) == before


def test_overwriting_replaces_only_the_run(image_run, tmp_path):
    shutil.copytree(image_run.path, tmp_path, dirs_exist_ok=True)
    (tmp_path / "notes.txt").write_text("mine")
    model = tiny_image_model()
    model.compile(keras.optimizers.SGD(0.0), kc.losses.MarginLoss())
    before = model.layers[-2].kernel.numpy()
    run = train_tiny(tmp_path, model=model, epochs=1, overwrite=True)
    assert_close(run.model.layers[-2].kernel, before, 0)  # It kept the compiled optimiser.
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_a_nan_loss_stops_training_and_keeps_the_best_model(tmp_path):
    def poisoned(epoch):
        model = tiny_image_model()
        kernel = model.layers[-2].kernel
        poison = at_epoch(epoch, lambda: kernel.assign(kernel * np.nan) is None)
        return train_tiny(tmp_path / str(epoch), poison, model=model)

    with pytest.warns(UserWarning, match="NaN or infinite in epoch 2.*epoch 1 is kept"):
        run = poisoned(2)
    assert np.isfinite(run.predict(stripes(3)[0])["scores"]).all()
    assert (len(run.history), record_of(run.path)["status"]) == (1, "diverged")
    with pytest.raises(kc.InputError, match="before any model was kept"):
        poisoned(1)


@pytest.mark.parametrize(
    ("shape", "classes", "message"),
    [
        ((9, 9, 3), 3, r"takes inputs of shape \(9, 9, 3\)"),
        ((8, 11, 3), 5, "each of the 3 classes"),
    ],
)
def test_an_own_model_must_fit_the_data(tmp_path, shape, classes, message):
    with pytest.raises(kc.InputError, match=message):
        train_tiny(tmp_path, model=tiny_image_model(shape, classes))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("run.json", b'{"format', "run.json is damaged"),
        ("run.json", b'{"format_version": 99}', "Upgrade keras-capsules"),
        ("model.keras", b"PK", "model.keras is damaged"),
        ("checkpoint.npz", b"PK\x03\x04", "checkpoint.npz is damaged"),
    ],
)
def test_a_damaged_run_is_named(image_run, tmp_path, name, content, message):
    def open_and_resume():
        kc.load_run(tmp_path).predict(stripes(1)[0])
        kc.train(stripe_data(), tmp_path, resume=True)

    shutil.copytree(image_run.path, tmp_path, dirs_exist_ok=True)
    (tmp_path / name).write_bytes(content)
    with pytest.raises(kc.InputError, match=message):
        open_and_resume()


def test_a_model_with_one_answer_is_pointed_out(tmp_path):
    blank = np.zeros((30, 8, 11, 3), "uint8"), np.array([0, 1, 1, 1, 1, 2] * 5)
    data = kc.data.load(blank, validation=(blank[0] + 1, blank[1]), class_names=STRIPE_NAMES)
    with pytest.warns(UserWarning, match="for every validation example") as caught:
        run = kc.train(data, tmp_path, model=tiny_image_model(), epochs=1, verbose=False)
    assert repr(run.predict(blank[0] + 1)["label"][0]) in str(caught[-1].message)
