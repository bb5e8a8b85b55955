"""Runs on recordings and on windows: from files to answers and an export."""

import json
import shutil
from contextlib import nullcontext
from itertools import product

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from scipy.io import wavfile
from typer.testing import CliRunner

import keras_capsules as kc
from keras_capsules_cli import commands
from support import assert_close, normal

SPEEDS, WINDOW, STRIDE = {"fast": 1.3, "slow": 0.3}, 32, 16


def wave(label, steps, seed):
    x = np.sin(SPEEDS[label] * np.arange(steps) + seed) + normal(steps, seed=seed) / 10
    return (x / 2).astype("float32")


def write(file, signal, rate=8000):
    file.parent.mkdir(parents=True, exist_ok=True)
    wavfile.write(file, rate, signal)
    return file


def recorded(folder, count=5, seed=0):
    for label in SPEEDS:
        for take in range(count):
            write(folder / label / f"{take}.wav", wave(label, 260 + 9 * take, seed + take))
    return folder


@pytest.fixture(scope="module")
def folder(made_once):
    def train(out):
        data = kc.data.load(recorded(out / "sounds"), window=WINDOW, stride=STRIDE)
        kc.train(data, out / "run", verbose=False)

    return made_once("windows", train)


@pytest.fixture(scope="module")
def run(folder):
    return kc.load_run(folder / "run")


@pytest.mark.quick
def test_a_long_signal_is_answered_from_the_mean_of_its_windows(run, tmp_path):
    signals = [wave("slow", 100, 50), np.append(wave("fast", 70, 51), wave("slow", 20, 52))]
    files = [write(tmp_path / f"{row}.wav", x) for row, x in enumerate(signals)]
    expected = [
        run.model(np.array([x[at : at + WINDOW, None] for at in range(0, len(x) - 31, STRIDE)]))
        for x in signals
    ]
    expected = np.array([np.mean(scores, axis=0) for scores in expected])
    listed = pd.DataFrame({"path": list(map(str, files))})
    for inputs in (signals, files, listed, listed["path"]):
        answer = run.predict(inputs)
        assert_close(answer["scores"], expected)
        assert list(answer["label"]) == ["slow", "fast"]
        assert answer["confidence"].shape == answer["unfamiliar"].shape == (2,)
    assert_close(run.predict(files[1])["scores"], expected[1:])
    for source in (tmp_path, files):
        assert [row["label"] for row in run.predict_rows(source)] == ["slow", "fast"]


def test_the_run_stores_how_to_read_and_cut(run, folder):
    reading = json.loads((run.path / "run.json").read_text())["reading"]
    assert (reading["window"], reading["stride"], reading["recordings"]["rate"]) == (32, 16, 8000)
    assert kc.data_options(run.path).items() >= {"window": 32, "stride": 16}.items()
    assert run.metrics["validation_accuracy"] == 1


def test_evaluating_scores_windows_or_whole_recordings(run, folder, tmp_path):
    report = run.evaluate(recorded(tmp_path, 1, seed=70))
    assert (report["examples"], report["accuracy"], report["trained_on"]) == (30, 1, 0)
    whole = kc.data.load(tmp_path, validation_split=0).train
    assert run.evaluate(whole)["examples"] == 2
    for data in (kc.data.load(folder / "sounds"), kc.data.load(folder / "sounds", window=64)):
        with pytest.warns(UserWarning, match=r"trained on (\d+) of these \1 "):
            run.evaluate(data)
    with pytest.warns(UserWarning, match="trained on 158 of these 158"):
        run.evaluate(folder / "sounds")


def test_files_unlike_those_of_training_are_refused_by_name(run, tmp_path):
    signal = wave("slow", 64, 0)
    bad = {
        "short.wav has 20 steps.*window of 32": write(tmp_path / "short.wav", signal[:20]),
        "cd.wav has a rate of 44100.*8000": write(tmp_path / "cd.wav", signal, 44100),
        "stereo.wav has 2 channels": write(tmp_path / "stereo.wav", signal.reshape(-1, 2)),
    }
    for message, file in bad.items():
        with pytest.raises(kc.InputError, match=message):
            run.predict(file)
        with pytest.raises(kc.InputError, match=message):
            list(run.predict_rows(file))
    with pytest.raises(kc.InputError, match="index 1 has 20 steps"):
        run.predict([signal, signal[:20]])


def test_a_table_of_paths_gets_its_answers(run, tmp_path):
    for label in SPEEDS:
        write(tmp_path / "new" / f"{label}.wav", wave(label, 80, 9))
    (table := tmp_path / "list.csv").write_text("site,path\n7,new/slow.wav\n8,\n9,new/fast.wav\n")
    with pytest.warns(UserWarning, match="1 rows have no input"):
        run.predict_table(table, tmp_path / "out.csv", verbose=False)
    found = pd.read_csv(tmp_path / "out.csv", keep_default_na=False)
    assert found[["site", "predicted_label"]].values.tolist() == [[7, "slow"], [8, ""], [9, "fast"]]


def test_the_export_takes_windows(run, tmp_path):
    serve = tf.saved_model.load(kc.export(run, tmp_path)).signatures["serving_default"]
    assert serve.structured_input_signature[1]["signal"].shape == [None, WINDOW, 1]
    windows = wave("fast", 2 * WINDOW, 3).reshape(2, WINDOW, 1)
    assert_close(serve(signal=windows)["confidence"], run.predict(windows)["confidence"], 1e-4)


def test_it_resumes_from_a_moved_folder_but_not_with_other_windows(folder, tmp_path):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    data = kc.data.load(tmp_path / "sounds", **kc.data_options(tmp_path / "run"))
    assert len(kc.train(data, tmp_path / "run", resume=True, epochs=4, verbose=False).history) == 4
    with pytest.raises(kc.InputError, match="the data or its split differs"):
        kc.train(kc.data.load(tmp_path / "sounds", window=WINDOW), tmp_path / "run", resume=True)


def test_a_comparison_keeps_each_recording_in_one_fold(folder, tmp_path):
    data = kc.data.load(folder / "sounds", window=WINDOW)
    result = kc.compare(data, tmp_path, ["capsules", "baseline"], folds=2, verbose=False)
    found = pd.DataFrame({name: result.predictions["capsules"][name] for name in ("group", "fold")})
    assert found.groupby("group")["fold"].nunique().tolist() == [1] * 10
    assert result.means == {"capsules": 1, "baseline": 1}


def test_windows_are_gathered_for_each_batch_of_a_learnt_model(folder, tmp_path, monkeypatch):
    monkeypatch.setattr("keras_capsules.data.batching.batcher._MOST_CACHED_FILE_VALUES", 0)
    data = kc.data.load(folder / "sounds", window=WINDOW, stride=4)
    run = kc.train(data, tmp_path, model="signal_capsnet", epochs=4, verbose=False)
    assert list(run.predict([wave("fast", 99, 8), wave("slow", 50, 8)])["label"]) == list(SPEEDS)
    assert_close(np.ravel(run.model.get_layer("standardize").mean), [np.mean(data.train.inputs)])


def test_the_command_line_takes_tables_that_are_recordings(tmp_path, monkeypatch):
    def invoke(line):
        result = CliRunner().invoke(commands.app, line.split(), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    def table(label, seed, order):
        columns = {"time": np.arange(90) / 50, "x": wave(label, 90, seed), "y": normal(90)}
        return pd.DataFrame(columns | {"volts": normal(90, seed=seed)})[order]

    monkeypatch.setattr(commands, "library", lambda *_, **__: nullcontext())
    monkeypatch.chdir(tmp_path)
    for label in SPEEDS:
        (folder := tmp_path / "takes" / label).mkdir(parents=True)
        for take in range(4):
            table(label, take, ["time", "x", "y", "volts"]).to_csv(
                folder / f"{take}.csv", index=False
            )
        table(label, 9, ["y", "x", "time"]).to_csv(f"{label}.csv", index=False)
    invoke("train takes --input-columns x --input-columns y --window 30 --stride 10 --out run")
    rows = map(json.loads, invoke("predict run slow.csv fast.csv --json").splitlines())
    assert [(row["input"], row["label"]) for row in rows] == [
        ("slow.csv", "slow"),
        ("fast.csv", "fast"),
    ]
    assert kc.load_run("run").predict(pd.read_csv("fast.csv"))["label"].tolist() == ["fast"]


def any_length(keeps_padding_out):
    signal = keras.Input((None, 1))
    x = keras.layers.Conv1D(8, 5, use_bias=False)(keras.ops.nan_to_num(signal))
    x = keras.ops.max(abs(x[:, :50]), axis=1) if keeps_padding_out else keras.ops.mean(x, axis=1)
    return keras.Model(signal, keras.layers.Dense(2, "softmax")(x))


def test_a_users_model_takes_several_lengths_if_padding_changes_no_score(folder, tmp_path):
    data = kc.data.load(folder / "sounds")
    run = kc.train(data, tmp_path / "run", model=any_length(True), epochs=1, verbose=False)
    signals = [wave("slow", 270, 0), wave("fast", 290, 1)]
    assert_close(run.predict(signals)["scores"][:1], run.model(signals[0][None, :, None]))
    with pytest.raises(kc.InputError, match="NaN at the end has no effect"):
        kc.train(data, tmp_path / "other", model=any_length(False))


def test_reports_on_a_long_signal_go_by_its_windows(run, tmp_path):
    signal = np.append(wave("fast", 48, 1), wave("slow", 55, 2))
    found = kc.reports.highlights(run, signal, labels=["fast"])
    assert found.shares.shape == (1, 103)
    assert_close(found.shares.sum(axis=1), run.predict(signal)["scores"][0, :1], 1e-4)
    assert found.shares[0, 16:32].sum() > found.shares[0, 64:80].sum()
    assert not found.shares[0, 96:].any()
    assert kc.reports.capsules(run, signal)["class_capsules"].coupling.shape == (5, 12, 2)
    with pytest.raises(kc.InputError, match="at most 200"):
        kc.reports.highlights(run, wave("slow", 4000, 0))
    write(tmp_path / "new" / "a.wav", signal)
    page = kc.explain(run, tmp_path / "new", tmp_path / "page.html").read_text()
    assert page.count("contributed to each leading class") == 1


def test_later_data_is_read_as_the_training_files_were(tmp_path):
    def tables(name, columns):
        for label, take in product(SPEEDS, range(3)):
            (folder := tmp_path / name / label).mkdir(parents=True, exist_ok=True)
            frame = pd.DataFrame({660: wave(label, 40, take), 940: normal(40, seed=take)})
            frame[columns].to_csv(folder / f"{take}.csv", index=False)
        return kc.data.load(tmp_path / name, header=True)

    data, swapped = tables("a", [660, 940]), tables("b", [940, 660])
    run = kc.train(data, tmp_path / "run", model="signal_capsnet", epochs=1, verbose=False)
    expected = run.model(kc.data.load(tmp_path / "a", header=True, validation_split=0).train.inputs)
    np.save(tmp_path / "b" / "means.npy", np.ones(3))
    assert_close(run.predict(tmp_path / "b")["scores"], expected)
    frames = [pd.read_csv(tmp_path / "b" / "fast" / f"{take}.csv") for take in range(2)]
    assert_close(run.predict(frames)["scores"], expected[:2])
    frames[0].set_axis(["blue", "red"], axis=1).to_csv(file := tmp_path / "new.csv", index=False)
    [row] = run.predict_rows(file, input_columns=["red", "blue"])
    assert_close(np.array([*row["scores"].values()]), expected[0])
    with pytest.raises(kc.InputError, match=r"\('940', '660'\).*in that order"):
        run.evaluate(swapped)
    with pytest.raises(kc.InputError, match="in that order"):
        kc.train(swapped, tmp_path / "next", start_from=run)


def test_a_long_table_whose_ids_are_file_names_is_answered(tmp_path):
    ids, labels = np.repeat([f"{row}.csv" for row in range(8)], 20), np.repeat([*SPEEDS] * 4, 20)
    table = pd.DataFrame({"file": ids, "v": normal(160), "label": labels})
    data = kc.data.load(table, series_column="file")
    run = kc.train(data, tmp_path, model="signal_capsnet", epochs=1, verbose=False)
    assert len(list(run.predict_rows(table))) == 8
