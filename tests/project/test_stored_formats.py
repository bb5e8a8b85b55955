"""What earlier releases stored still opens. Never rewrite the files: add a folder beside them."""

import json
import shutil
import tarfile
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_capsules as kc
import like_fit
from keras_capsules.layers.names import ROUTINGS
from own_models import CASES
from support import (
    STRIPE_NAMES,
    assert_close,
    hums,
    normal,
    record_of,
    sentences,
    stripe_data,
    stripes,
    tiny_hypermodel,
    tiny_image_model,
)

FORMAT_1, FORMAT_2, FORMAT_3, FORMAT_4, FORMAT_5, FORMAT_6, FORMAT_7 = (
    Path(__file__).parent / f"format-{n + 1}" for n in range(7)
)
RELEASE = FORMAT_2 / "release"
FIRST_RELEASE = Path(__file__).parent / "release-0.1.0"
SECOND_RELEASE = Path(__file__).parent / "release-0.2.0"
TEXTS = ["a good film", "dull"]


def pairs():
    """Twenty groups of two signals."""
    return normal(40, 20), np.arange(40) // 2 % 2, np.arange(40) // 2


def stored_scores(name, folder=FORMAT_1):
    return np.array(json.loads((folder / "scores.json").read_text())[name])


def test_models_score_as_they_did():
    inputs = {"text": tf.constant(["It isn't GOOD", "Été"]), "image": stripes(2)[0]}
    for name, x in inputs.items():
        model = keras.saving.load_model(FORMAT_1 / f"{name}.keras")
        assert_close(model(x), stored_scores(name), 1e-6)


def test_a_run_predicts_and_resumes(tmp_path):
    shutil.copytree(FORMAT_1 / "run", tmp_path, dirs_exist_ok=True)
    assert_close(kc.load_run(tmp_path).predict(stripes(2)[0])["scores"], stored_scores("run"))
    run = kc.train(stripe_data(), tmp_path, model=tiny_image_model(), epochs=3, resume=True)
    assert run.history[2]["loss"] < run.history[0]["loss"]


def test_a_search_predicts_explains_and_takes_more_trials(tmp_path):
    shutil.copytree(FORMAT_2 / "search", tmp_path, dirs_exist_ok=True)
    stored = kc.load_run(tmp_path)
    assert_close(stored.predict(stripes(2)[0])["scores"], stored_scores("search", FORMAT_2))
    assert kc.reports.plot_mistakes(stored).axes
    options = {"hypermodel": tiny_hypermodel, "epochs": 2, "monitor": "loss", "resume": True}
    trials = kc.tune(stripe_data(), tmp_path, trials=3, **options).trials
    assert len(trials) == 3
    assert all(trial in trials for trial in stored.trials)


def test_a_search_of_the_default_space_resumes(tmp_path):
    shutil.copytree(FORMAT_2 / "interrupted-search", tmp_path, dirs_exist_ok=True)
    [trial] = kc.tune(stripe_data(), tmp_path, trials=1, resume=True).trials
    assert trial["score"] is not None
    [second] = {
        each["trial"] for each in kc.tune(stripe_data(), tmp_path, trials=2, resume=True).trials
    } - {trial["trial"]}
    # New searches leave the coupling's gradient out.
    record = json.loads((tmp_path / "trials" / str(second) / "run.json").read_text())
    assert record["settings"]["routing"]["coupling_gradient"] is True


def unpacked(name, folder, stored=RELEASE):
    with tarfile.open(stored / f"{name}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def test_a_compiled_model_of_each_routing_scores_as_it_did_and_trains_on():
    model = keras.saving.load_model(RELEASE / "layers.keras")
    assert_close(model(stripes(2)[0]), stored_scores("layers", RELEASE), 1e-6)
    model.train_on_batch(*stripes(30))
    assert int(model.optimizer.iterations) == 31


def configured_routing():
    options = {"share_weights": True, "scale_by_count": True, "clip_range": (-0.5, 0.5)}
    return kc.layers.ConsistencyRouting(2, 4, iterations=2, **options)


@pytest.mark.parametrize("kind", ["image", "text", "signal"])
def test_a_run_of_each_kind_scores_as_it_did_and_resumes_with_its_own_settings(kind, tmp_path):
    stored, before = kc.load_run(unpacked(kind, tmp_path)), record_of(tmp_path)
    source, names, inputs, given = {
        "image": (stripes(90), STRIPE_NAMES, stripes(2)[0], {}),
        "text": (sentences(100), None, TEXTS, {}),
        "signal": (hums(80, 0), ["slow", "fast"], hums(2, 1)[0], {"routing": configured_routing()}),
    }[kind]
    data = kc.data.load(source, class_names=names, **kc.data_options(tmp_path))
    assert_close(stored.predict(inputs)["scores"], stored_scores(kind, RELEASE), 1e-4)
    run = kc.train(data, tmp_path, epochs=3, resume=True, verbose=False, **given)
    assert run.history[:2] == stored.history
    assert run.history[2]["loss"] < run.history[0]["loss"]
    after = record_of(tmp_path)
    assert after["settings"].items() >= (before["settings"] | {"epochs": 3}).items()
    assert (after["format_version"], after["seed"]) == (7, before["seed"])


def test_a_text_search_made_with_no_options_resumes_under_new_defaults(tmp_path, monkeypatch):
    monkeypatch.setitem(ROUTINGS, "new", kc.layers.DynamicRouting)
    trial = kc.load_run(unpacked("text-search", tmp_path) / "trials" / "0")
    assert_close(trial.predict(TEXTS)["scores"], stored_scores("text-search", RELEASE), 1e-4)
    run = kc.tune(kc.data.load(sentences(100)), tmp_path, trials=1, resume=True)
    assert (run.history[:24], len(run.history)) == (trial.history, 25)


def test_a_run_of_format_3_keeps_its_scale_its_split_and_its_augmentation(tmp_path):
    images, labels = stripes(30)
    deep = images.astype("uint16") * 16
    stored = kc.load_run(unpacked("run", tmp_path, FORMAT_3))
    assert_close(stored.predict(deep[:2])["scores"], stored_scores("run", FORMAT_3))
    data = kc.data.load((deep, labels), **kc.data_options(tmp_path))
    run = kc.train(data, tmp_path, model=tiny_image_model(), epochs=3, resume=True)
    assert (run.history[:2], len(run.history)) == (stored.history, 3)


def test_a_search_of_format_2_predicts_and_resumes(tmp_path):
    stored = kc.load_run(unpacked("search", tmp_path, FORMAT_3))
    assert_close(stored.predict(stripes(2)[0])["scores"], stored_scores("search", FORMAT_3))
    run = kc.tune(stripe_data(), tmp_path, hypermodel=tiny_hypermodel, resume=True)
    assert run.trials == stored.trials


def test_a_fine_tuned_run_of_format_4_keeps_its_rival_and_resumes(application, tmp_path):
    stored = kc.load_run(unpacked("run", tmp_path, FORMAT_4))
    assert_close(stored.predict(stripes(2)[0])["scores"], stored_scores("run", FORMAT_4))
    run = kc.train(stripe_data(), tmp_path, epochs=2, resume=True)
    assert run.history[:-1] == stored.history
    assert run.rivals == stored.rivals != {}


def test_a_run_of_format_5_keeps_its_calibration_and_resumes_without_its_start(tmp_path):
    stored = kc.load_run(unpacked("run", tmp_path, FORMAT_5))
    for name, values in stored.predict(stripes(4, 3)[0]).items():
        if name != "label":
            assert_close(values, stored_scores(name, FORMAT_5))
    run = kc.train(kc.data.load(stripes(180)), tmp_path, epochs=3, resume=True)
    assert (run.history[:2], run.calibrated) == (stored.history, True)
    model = keras.saving.load_model(FORMAT_5 / "resizing.keras")
    assert_close(model(stripes(2)[0].astype("float32")), stored_scores("resizing", FORMAT_5))


def test_an_earlier_run_is_calibrated_later_and_started_from(tmp_path):
    run = kc.load_run(unpacked("image", tmp_path / "old"))
    own = kc.data.load(stripes(90), class_names=STRIPE_NAMES, **kc.data_options(run.path))
    new = kc.data.load(stripes(30, 7))
    for use in (run.calibrate, lambda data: kc.train(data, tmp_path / "new", start_from=run)):
        with pytest.raises(
            kc.InputError, match=r"does not record what it was trained on.*--resume"
        ):
            use(new)
    run = kc.train(own, run.path, resume=True)
    with pytest.raises(kc.InputError, match=f"only {len(own.validation)} of these 90"):
        run.calibrate(own)
    run.calibrate(stripes(45, 6))
    found = kc.load_run(run.path).predict(stripes(2)[0])
    assert_close(found["scores"], stored_scores("image", RELEASE), 1e-4)
    served = tf.saved_model.load(kc.export(run.path, tmp_path / "served")).signatures
    outputs = served["serving_default"](image=stripes(2)[0].astype("float32"))
    assert_close(outputs["confidence"], found["confidence"], 1e-3)
    assert kc.train(new, tmp_path / "new", start_from=run, epochs=1).history


@pytest.mark.parametrize("name", ["text", "groups", "rows", "image"])
def test_a_run_of_0_1_0_answers_as_it_did_and_resumes_with_its_split(name, tmp_path):
    stored, before = kc.load_run(unpacked(name, tmp_path, FIRST_RELEASE)), record_of(tmp_path)
    source, inputs = {
        "text": (FIRST_RELEASE / "texts.csv", ["a good film", "quirky"]),
        "image": (stripes(180), stripes(4, 3)[0]),
    }.get(name, (FIRST_RELEASE / "signals.csv", hums(2, 1)[0][..., :1]))
    found = stored.predict(inputs)
    for field, values in json.loads((FIRST_RELEASE / "scores.json").read_text())[name].items():
        assert_close(found[field], np.array(values), 1e-4)
    assert kc.reports.plot_mistakes(stored).axes
    data, model = kc.data.load(source, **kc.data_options(tmp_path)), stored.model
    run = kc.train(data, tmp_path, model=model, epochs=3, resume=True, verbose=False)
    assert (run.history[:2], len(run.history)) == (stored.history, 3)
    assert record_of(tmp_path)["data_fingerprint"] == before["data_fingerprint"]
    assert run.examples == before["examples"]
    assert not (tmp_path / "specimens.npz").exists()
    if name == "text":
        assert "quirky" in run.model.get_layer("tokenizer").get_config()["vocabulary"]


def test_a_search_on_batches_of_format_6_predicts_scores_and_resumes(tmp_path):
    case, stored = CASES["regression"], kc.load_run(unpacked("search", tmp_path, FORMAT_6))
    data = kc.data.from_batches(*map(case.batches, range(3)))
    assert_close(stored.predict(data.test)["output"], stored_scores("search", FORMAT_6))
    assert stored.evaluate(data) == pytest.approx(stored.reports["test"], rel=1e-4)
    run = kc.tune(data, tmp_path, hypermodel=case.build, trials=2, resume=True)
    assert stored.trials[0] in run.trials
    trial = kc.train(data, tmp_path / "trials" / "0", model=case.build(), epochs=3, resume=True)
    assert (trial.history[:2], len(trial.history)) == (stored.history, 3)


def test_a_text_run_of_format_6_keeps_its_hashed_words_and_resumes(tmp_path):
    stored = kc.load_run(unpacked("text", tmp_path, FORMAT_6))
    found = stored.predict(["a good film", "quirky cafe\u0301"])["scores"]
    assert_close(found, stored_scores("text", FORMAT_6), 1e-4)
    data = kc.data.load(FIRST_RELEASE / "texts.csv")
    run = kc.train(data, tmp_path, model=stored.model, epochs=3, resume=True)
    assert (run.history[:2], len(run.history)) == (stored.history, 3)


def test_a_run_of_format_6_reads_through_its_schema_and_resumes(tmp_path):
    stored = kc.load_run(unpacked("table", tmp_path / "run", FORMAT_6))
    rows = [f"суп {n},{how} суп,{how}" for n in range(10) for how in ("добрый", "худой")]
    (file := tmp_path / "a.csv").write_text("\n".join(["dish,remark,mood", *rows]), "cp855")
    first = next(stored.predict_rows(file))
    assert first["input"] == "добрый суп\nсуп 0"
    assert_close(list(first["scores"].values()), stored_scores("table", FORMAT_6), 1e-4)
    data = kc.data.load(file, **kc.data_options(stored.path))
    run = kc.train(data, stored.path, model=stored.model, epochs=3, resume=True)
    assert (run.history[:2], len(run.history)) == (stored.history, 3)


def answering_as_in_0_2_0(name, folder, inputs):
    stored = kc.load_run(unpacked(name, folder, SECOND_RELEASE))
    found = stored.predict(inputs)
    for field, values in json.loads((SECOND_RELEASE / "scores.json").read_text())[name].items():
        assert_close(found[field], np.array(values), 1e-4)
    return stored


def test_a_signal_run_of_0_2_0_answers_as_it_did_and_resumes(tmp_path):
    stored = answering_as_in_0_2_0("signal", tmp_path, hums(4, 1)[0])
    signals, labels = hums(160, 0)
    run = kc.train(kc.data.load((signals, labels[:, 0])), tmp_path, epochs=3, resume=True)
    assert (run.history[:2], len(run.history)) == (stored.history, 3)
    assert run.predict(hums(4, 1)[0])["label"].tolist() == ["0", "1", "0", "1"]


def test_a_run_on_batches_of_0_2_0_answers_as_it_did_and_resumes_at_its_own_rate(tmp_path):
    stored = answering_as_in_0_2_0("batches", tmp_path, like_fit.pairs(2))
    data, model = kc.data.from_batches(*map(like_fit.pairs, range(3))), like_fit.siamese()
    assert stored.evaluate(data) == pytest.approx(stored.reports["test"], rel=1e-4)
    model.optimizer.learning_rate = 0.5
    with pytest.raises(kc.InputError, match=r"learning_rate was 0\.05 and is 0\.5"):
        kc.train(data, tmp_path, model=model, epochs=3, resume=True)
    model.compile(like_fit.sgd(), "mse", loss_weights=2.0)
    with pytest.raises(kc.InputError, match="loss_weights was None"):
        kc.train(data, tmp_path, model=model, epochs=3, resume=True)
    run = kc.train(data, tmp_path, model=like_fit.siamese(), epochs=3, resume=True)
    assert (run.history[:2], len(run.history)) == (stored.history, 3)
    assert run.history[2]["loss"] < run.history[0]["loss"]


def test_a_search_of_0_2_0_answers_as_it_did_and_takes_more_trials(tmp_path):
    stored = answering_as_in_0_2_0("search", tmp_path, stripes(4, 3)[0])
    run = kc.tune(stripe_data(), tmp_path, hypermodel=tiny_hypermodel, trials=3, resume=True)
    assert len(run.trials) == 3
    assert all(trial in run.trials for trial in stored.trials)


@pytest.mark.parametrize("flag", [{}, {"group_column": False}])
def test_a_run_of_0_2_0_with_too_few_people_resumes_by_row(flag, tmp_path):
    stored = answering_as_in_0_2_0("people", tmp_path, hums(160, 0)[0][:2, :9, :1] - 1000)
    data = kc.data.load(SECOND_RELEASE / "people.csv", **(flag or kc.data_options(tmp_path)))
    run = kc.train(data, tmp_path, model=stored.model, epochs=3, resume=True, rival=False)
    assert (run.history[:2], len(run.history)) == (stored.history, 3)


def test_a_run_of_0_2_0_keeps_its_half_of_the_groups_and_then_stores_those_rows(tmp_path):
    stored = answering_as_in_0_2_0("pairs", tmp_path, pairs()[0][:2])
    data = kc.data.load(pairs(), validation_split=0.4)
    assert (len(data.validation), stored.examples["validation"]) == (16, 20)
    for epochs in (3, 4):
        run = kc.train(data, tmp_path, model=stored.model, epochs=epochs, resume=True, rival=False)
        assert (run.history[:2], len(run.history)) == (stored.history, epochs)
        assert run.examples == stored.examples
        with np.load(tmp_path / "split.npz") as rows:
            assert rows["validation"].tolist() == stored_scores("held out", SECOND_RELEASE).tolist()


def test_a_run_of_0_2_0_that_misread_its_file_answers_and_exports_but_does_not_resume(tmp_path):
    stored = answering_as_in_0_2_0("misread", tmp_path / "run", pairs()[0][:2, :15])
    assert kc.export(stored, tmp_path / "served").exists()
    file, schema = SECOND_RELEASE / "wavelengths.csv", kc.data_options(stored.path)["schema"]
    names = file.read_text().partition("\n")[0].split(",")[1:]
    data = kc.data.load(file, schema=schema | {"input_columns": names, "unused_columns": []})
    assert data.train.inputs.shape[1] == 20
    with pytest.raises(kc.InputError, match=r"differ in '400', .*misread.*another folder"):
        kc.train(data, stored.path, model=stored.model, epochs=3, resume=True)


def test_a_classifier_of_format_7_resumes_on_rows_that_no_splitter_draws(tmp_path):
    """It held out the first twelve signals."""
    stored = kc.load_run(unpacked("classifier", tmp_path, FORMAT_7))
    assert_close(stored.predict(pairs()[0][:2])["scores"], stored_scores("classifier", FORMAT_7))
    run = kc.train(kc.data.load(pairs()), tmp_path, model=stored.model, epochs=3, resume=True)
    assert (run.history[:2], len(run.history)) == (stored.history, 3)
    assert run.examples == {"train": 28, "validation": 12, "test": 0}


def test_a_run_of_format_7_resumes_with_its_optimisers_and_its_callbacks(tmp_path):
    """It stopped after two epochs, and `scores.json` has the losses of an unbroken run."""
    unpacked("run", tmp_path, FORMAT_7)
    stop = keras.callbacks.EarlyStopping(patience=3, min_delta=10)
    run, _ = like_fit.CASES["two optimisers"].train(tmp_path, stop, epochs=9, resume=True)
    assert_close(np.array([x["loss"] for x in run.history]), stored_scores("losses", FORMAT_7))


def test_a_comparison_of_format_1_opens_and_takes_a_further_model(tmp_path):
    stored = kc.load_comparison(out := unpacked("comparison", tmp_path, FORMAT_7) / "comparison")
    assert stored.means == pytest.approx({"capsules": 13 / 30, "pooled": 1 / 3, "baseline": 0.85})
    assert stored.difference("pooled", "capsules").high == pytest.approx(2.10078, abs=1e-5)
    (images, labels), rows, found = stripes(60), np.arange(60), stored.predictions["pooled"]
    first = found["fold"] == 0
    scores = stored.run("pooled").predict(images[found["row"][first]])["scores"]
    assert_close(scores, found["scores"][first])
    data = kc.data.load((images, np.where(rows % 7, labels, np.roll(labels, 1)), rows // 10))
    resumed = kc.compare(data, out, {"again": "baseline"}, resume=True, verbose=False)
    assert resumed.means == pytest.approx(stored.means | {"again": 0.85})


def recordings(folder):
    """Ten files of two channels."""
    for row in range(10):
        (place := folder / "takes" / "ab"[row % 2]).mkdir(parents=True, exist_ok=True)
        x = normal(40, 2, seed=row) + row % 2
        np.savez(place / f"{row}.npz", **{f"r{row}_x": x[:, 0], f"r{row}_y": x[:, 1], "fs": 50})
    return kc.data.load(folder / "takes", input_columns="r*", window=8, stride=2)


def test_a_run_of_format_7_on_windows_reads_files_knows_its_data_and_resumes(tmp_path):
    stored, data = (
        kc.load_run(unpacked("windows", tmp_path / "run", FORMAT_7)),
        recordings(tmp_path),
    )
    scores = stored.predict(tmp_path / "takes" / "b" / "1.npz")["scores"]
    assert_close(scores, stored_scores("windows", FORMAT_7))
    with pytest.warns(UserWarning, match="trained on 136 of these 170"):
        stored.evaluate(tmp_path / "takes")
    run = kc.train(data, stored.path, model=stored.model, epochs=3, resume=True)
    assert (run.history[:2], len(run.history)) == (stored.history, 3)


def named_batches():
    batches = tf.data.Dataset.from_tensor_slices(pairs()[:2]).batch(8)
    return kc.data.from_batches(batches, batches, class_names=["a", "b"])


def test_a_classifier_of_format_7_on_batches_answers_and_resumes(tmp_path):
    stored = kc.load_run(unpacked("streamed", tmp_path, FORMAT_7))
    assert_close(stored.predict(pairs()[0][:2])["confidence"], stored_scores("streamed", FORMAT_7))
    model = keras.saving.load_model(tmp_path / "model.keras")
    assert len(kc.train(named_batches(), tmp_path, model=model, epochs=3, resume=True).history) == 3
