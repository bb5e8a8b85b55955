import errno
import os
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_capsules as kc
from keras_capsules.classification.stage import ClassifierStage
from support import (
    STRIPE_NAMES,
    assert_close,
    at_epoch,
    contents,
    interrupt,
    record_of,
    stripe_data,
    stripes,
    tiny_image_model,
    train_tiny,
)


def script_validation(monkeypatch, *results):
    """Makes the epochs' (accuracy, macro F1, loss) these."""

    def validate(stage):
        found = results[len(stage.record.history)]
        return dict(zip(("accuracy", "macro_f1", "loss"), found, strict=True))

    monkeypatch.setattr(ClassifierStage, "validate", validate)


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


def test_class_weights_scale_each_class_s_loss(tmp_path):
    def loss(name, class_weight):
        options = {"epochs": 1, "learning_rate": 0, "batch_size": 72, "class_weight": class_weight}
        return train_tiny(tmp_path / name, **options).history[0]["loss"]

    plain, without_rows = loss("plain", "balanced"), loss("without", {"rows": 0})
    assert 0 < without_rows < 0.9 * plain
    assert loss("triple", {"rows": 3}) == pytest.approx(plain + 2 * (plain - without_rows), 1e-4)
    with pytest.raises(kc.InputError, match="names 'dots', but the classes are"):
        loss("bad", {"dots": 2})


@pytest.mark.quick
def test_a_resumed_run_equals_an_unbroken_one(tmp_path):
    options = {"augment": ["shift", keras.layers.RandomBrightness(0.3)], "reconstruction": True}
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


@pytest.mark.quick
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


def test_a_model_with_one_answer_is_pointed_out(tmp_path):
    blank = np.zeros((30, 8, 11, 3), "uint8"), np.array([0, 1, 1, 1, 1, 2] * 5)
    data = kc.data.load(blank, validation=(blank[0] + 1, blank[1]), class_names=STRIPE_NAMES)
    with pytest.warns(UserWarning, match="for every validation example") as caught:
        run = kc.train(data, tmp_path, model=tiny_image_model(), epochs=1, verbose=False)
    assert repr(run.predict(blank[0] + 1)["label"][0]) in str(caught[-1].message)


def test_without_validation_data_every_example_trains_and_the_last_epoch_is_kept(tmp_path):
    data, model = stripe_data(validation_split=0), tiny_image_model()
    run = kc.train(data, tmp_path, model=model, epochs=2)
    assert run.examples == {"train": 90, "validation": 0, "test": 30}
    assert_close(kc.load_run(tmp_path).model.layers[-2].kernel, model.layers[-2].kernel, 0)
    assert list(run.reports) == ["test"]
    assert len(kc.train(data, tmp_path, model=model, epochs=3, resume=True).history) == 3
    with pytest.raises(kc.InputError, match="`patience` chooses an epoch on validation data"):
        kc.train(data, tmp_path / "other", patience=2)
    with pytest.raises(kc.InputError, match="best trial on validation data"):
        kc.tune(data, tmp_path / "other")
