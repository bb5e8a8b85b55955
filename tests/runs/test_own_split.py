"""A run stores which rows it held out, and goes by them from then on."""

import shutil
from dataclasses import replace

import keras
import numpy as np
import pytest

import keras_capsules as kc
from keras_capsules.data import loading
from keras_capsules.data.loaded import Rows
from support import normal, record_of

SIGNALS, LABELS = normal(60, 9), np.arange(60) % 2


def linear(_=None):
    layers = [keras.Input((9, 1)), keras.layers.Flatten(), keras.layers.Dense(2, "softmax")]
    return keras.Sequential(layers)


def write(file, count=60):
    header = ["ward", *(f"t{step}" for step in range(9)), "label"]
    rows = [[f"w{n // 3}", *SIGNALS[n], "ab"[LABELS[n]]] for n in range(count)]
    file.write_text("\n".join(",".join(map(str, row)) for row in [header, *rows]))
    return file


def train(data, out, epochs, **options):
    options = {"model": linear(), "resume": True, "rival": False, "verbose": False} | options
    return kc.train(data, out, epochs=epochs, **options)


def stored_rows(folder):
    with np.load(folder / "split.npz") as arrays:
        return {name: rows.tolist() for name, rows in arrays.items()}


@pytest.fixture
def another_splitter(monkeypatch):
    """Makes `load` hold out other rows, as a later release may."""
    rows = Rows(np.arange(20, 50), np.arange(20), np.arange(50, 60))
    return lambda: monkeypatch.setattr(loading, "draw_rows", lambda pool: rows)


def test_resuming_and_reports_take_the_stored_rows(tmp_path, another_splitter):
    data = kc.data.load(file := write(tmp_path / "a.csv"), fold=1)
    keras.utils.set_random_seed(0)
    whole = train(data, tmp_path / "whole", 2, learning_rate=0.0)
    keras.utils.set_random_seed(0)
    cut = train(data, tmp_path / "cut", 1, learning_rate=0.0)
    for role, rows in (before := stored_rows(cut.path)).items():
        np.testing.assert_array_equal(getattr(data, role).inputs[..., 0], SIGNALS[rows])
    another_splitter()
    resumed = train(kc.data.load(file, fold=1), cut.path, 2)
    assert (len(resumed.history), resumed.reports) == (2, whole.reports)
    assert stored_rows(cut.path) == before
    mistakes = round(len(data.validation) * (1 - resumed.metrics["validation_accuracy"]))
    assert len(kc.reports.plot_mistakes(resumed).axes) == mistakes > 0


def test_new_trials_take_the_rows_of_the_search(tmp_path, another_splitter):
    def build(hp):
        hp.Int("unused", 0, 99)
        return linear()

    options = {"hypermodel": build, "epochs": 1, "resume": True, "rival": False, "verbose": False}
    kc.tune(kc.data.load((SIGNALS, LABELS)), tmp_path, trials=1, **options)
    before = stored_rows(tmp_path)
    another_splitter()
    kc.tune(kc.data.load((SIGNALS, LABELS)), tmp_path, trials=2, **options)
    assert len({record_of(x)["data_fingerprint"] for x in (tmp_path / "trials").iterdir()}) == 1
    assert record_of(tmp_path / "trials" / "1")["examples"]["validation"] == 12
    assert stored_rows(tmp_path) == before


def test_a_run_that_started_from_another_resumes_on_its_rows_and_groups(tmp_path):
    few = kc.data.load(write(tmp_path / "few.csv", 30), group_column="ward")
    old, data = train(few, tmp_path / "old", 1), kc.data.load(write(tmp_path / "all.csv"))
    new = train(data, tmp_path / "new", 1, model=None, start_from=old)
    before = stored_rows(new.path)
    assert set(before["validation"]).isdisjoint(stored_rows(old.path)["train"])
    assert len({row // 3 for row in before["validation"]}) * 3 == len(before["validation"]) > 0
    shutil.rmtree(old.path)
    assert len(train(data, new.path, 2, model=None).history) == 2
    assert stored_rows(new.path) == before
    assert kc.data_options(new.path)["group_column"] == "ward"


def test_other_data_another_split_and_damaged_rows_are_refused(tmp_path):
    run = train(kc.data.load(source := (SIGNALS, LABELS)), tmp_path, 1)
    others = [
        *(kc.data.load(source, **x) for x in ({"seed": 1}, {"validation_split": 0.5}, {"fold": 0})),
        *(kc.data.load(x) for x in ((SIGNALS[:40], LABELS[:40]), (SIGNALS, 1 - LABELS))),
        kc.data.load(source, validation=(normal(4, 9, seed=1), LABELS[:4])),
    ]
    for data in [*others, replace(others[0], _call=None)]:
        with pytest.raises(kc.InputError, match="the data or its split differs"):
            train(data, run.path, 2)
    (run.path / "split.npz").write_bytes(b"PK")
    with pytest.raises(kc.InputError, match=r"split\.npz is damaged"):
        train(others[0], run.path, 2)


def test_a_run_of_another_task_replaces_every_file(image_run, tmp_path):
    shutil.copytree(image_run.path, tmp_path, dirs_exist_ok=True)
    (tmp_path / "backbone-features").mkdir()
    (model := linear()).compile("sgd", "sparse_categorical_crossentropy")
    batches = kc.data.from_batches(kc.data.load((SIGNALS, LABELS)).train.batches())
    kc.train(batches, tmp_path, model=model, epochs=1, overwrite=True, verbose=False)
    left = {file.name for file in tmp_path.glob("[!.]*")}
    assert left == {"checkpoint.npz", "history.csv", "model.keras", "run.json"}
    assert record_of(tmp_path)["settings"]["backbone"] is None
