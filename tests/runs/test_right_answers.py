"""A run never answers, or is scored, in a way that only looks right."""

import csv
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_capsules as kc
from support import (
    STRIPE_NAMES,
    assert_close,
    normal,
    sentences,
    stripe_data,
    stripes,
    tiny_image_model,
    train_tiny,
)


def test_a_run_whose_folder_was_overwritten_gives_its_old_answers_or_an_error(
    calibrated_run, tmp_path
):
    folder, images = shutil.copytree(calibrated_run.path, tmp_path / "run"), stripes(3)[0]
    used, unused = kc.load_run(folder), kc.load_run(folder)
    before = used.predict(images)
    turned = kc.data.load(stripes(180), class_names=STRIPE_NAMES[::-1])
    kc.train(turned, folder, model=tiny_image_model(), epochs=1, overwrite=True, verbose=False)
    assert used.predict(images)["label"].tolist() == before["label"].tolist() == STRIPE_NAMES
    for use in (lambda: unused.predict(images), lambda: kc.export(unused, tmp_path / "served")):
        with pytest.raises(kc.InputError, match="has changed since it was opened"):
            use()


def test_a_blank_text_gets_no_label_from_a_run_or_its_export(text_run, exported):
    texts = ["", " \u200b\n", "good"]
    assert text_run.predict(texts)["label"].tolist() == ["", "", "positif"]
    for signature in tf.saved_model.load(exported(text_run)).signatures.values():
        assert signature(text=tf.constant(texts))["label"].numpy().tolist() == [
            b"",
            b"",
            b"positif",
        ]


def test_evaluate_counts_the_rows_that_were_trained_on(image_run, text_run, recwarn):
    assert image_run.evaluate(stripes(30, 1))["trained_on"] == 0
    assert not [each for each in recwarn if "trained on" in str(each.message)]
    with pytest.warns(UserWarning, match="trained on 72 of these 90"):
        assert image_run.evaluate(stripes(90))["trained_on"] == 72
    train = kc.data.load(sentences(100)).train
    with pytest.warns(UserWarning, match=f"trained on {len(train)} of these {len(train)}"):
        text_run.evaluate(([f" {text.upper()}" for text in train.inputs], train.labels))


def test_calibrating_counts_copies_once(image_run, tmp_path):
    run = kc.load_run(shutil.copytree(image_run.path, tmp_path / "run"))
    with pytest.raises(kc.InputError, match="only 15 of these 45"):
        run.calibrate(tuple(np.concatenate([part] * 3) for part in stripes(15, 8)))


def test_a_models_own_metrics_reach_the_history_and_the_callbacks(tmp_path):
    def top_score(labels, scores):
        return keras.ops.max(scores, axis=-1)

    model, logged = tiny_image_model(), {}
    top_two = keras.metrics.SparseTopKCategoricalAccuracy(2, name="top_two")
    model.compile("adam", kc.losses.SparseMarginLoss(), metrics=["accuracy", top_two, top_score])
    note = keras.callbacks.LambdaCallback(on_epoch_end=lambda _, logs: logged.update(logs))
    run = train_tiny(tmp_path, note, model=model, epochs=1)
    [row], held = run.history, stripe_data().validation
    scores = run.predict(held.inputs)["scores"]
    assert row["validation_top_score"] == pytest.approx(scores.max(axis=1).mean(), rel=1e-4)
    assert row["validation_top_two"] == pytest.approx(np.mean(scores.argmin(axis=1) != held.labels))
    assert (logged["top_two"], logged["val_top_two"]) == (row["top_two"], row["validation_top_two"])


def test_a_model_that_was_compiled_for_one_hot_targets_gives_its_metrics_those(tmp_path):
    model = tiny_image_model()
    metrics = ["categorical_accuracy", keras.metrics.F1Score("macro", name="f1")]
    model.compile("adam", kc.losses.MarginLoss(), metrics=metrics)
    [row] = train_tiny(tmp_path, model=model, epochs=1, class_weight={"rows": 2}).history
    assert row["categorical_accuracy"] == row["accuracy"]
    assert row["validation_categorical_accuracy"] == pytest.approx(row["validation_accuracy"])
    assert row["validation_f1"] == pytest.approx(row["validation_macro_f1"], abs=1e-5)


def visits(file, sites, seed):
    """Ten signals from each site, which has one label."""
    rows = [(f"s{site}", "ab"[site % 2]) for site in sites for _ in range(10)]
    with file.open("w", newline="") as opened:
        writer = csv.writer(opened)
        writer.writerow([*(f"t{step}" for step in range(16)), "site", "label"])
        writer.writerows(
            [*x, *row] for x, row in zip(normal(len(rows), 16, seed=seed), rows, strict=True)
        )
    return file


def test_a_group_that_a_run_learnt_never_validates_or_calibrates_it(tmp_path):
    layers = [keras.Input((16, 1)), keras.layers.Flatten(), keras.layers.Dense(2, "softmax")]
    first = kc.data.load(visits(tmp_path / "first.csv", range(10), 0), group_column="site")
    old = kc.train(first, tmp_path / "old", model=keras.Sequential(layers), epochs=1, verbose=False)
    later = visits(tmp_path / "later.csv", range(14), 1)  # New visits, and four new sites.
    unlearnt = 14 - len(set(first.train.groups))
    assert old.calibrate(later)["examples"] == 10 * unlearnt

    run = kc.train(kc.data.load(later), tmp_path / "new", start_from=old, epochs=1)
    assert kc.data_options(run.path)["group_column"] == "site"
    assert run.examples["validation"] % 10 == 0 < run.examples["validation"]
    with pytest.warns(UserWarning, match="trained on"):
        assert run.evaluate(later)["trained_on"] == run.examples["train"]
    # What neither run has learnt is just the new run's validation groups.
    fresh = visits(tmp_path / "fresh.csv", [*range(14)] * 3, 2)
    assert run.calibrate(fresh)["examples"] == 3 * run.examples["validation"]
    assert len(kc.train(kc.data.load(later), run.path, epochs=2, resume=True).history) == 2


def test_starting_from_a_run_warns_of_a_lost_class_and_refuses_another_size(
    calibrated_run, tmp_path
):
    images, labels = stripes(60, 3)
    two = images[labels > 0], np.array(STRIPE_NAMES)[labels[labels > 0]]
    options = {"start_from": calibrated_run, "epochs": 1, "verbose": False}
    with pytest.warns(UserWarning, match="no examples of 'rows'"):
        kc.train(kc.data.load(two), tmp_path / "two", **options)
    for number, (image, label) in enumerate(zip(*two, strict=True)):
        (folder := tmp_path / "files" / label).mkdir(parents=True, exist_ok=True)
        keras.utils.save_img(folder / f"{number}.png", image, scale=False)
    with pytest.raises(kc.InputError, match="takes images of 8×11, so `image_size` cannot"):
        kc.train(kc.data.load(tmp_path / "files", image_size=20), tmp_path / "large", **options)


def test_an_export_of_a_thousand_classes_follows_the_models_size(tmp_path):
    layers = [keras.Input((2, 4)), kc.layers.DynamicRouting(1000, 16, iterations=1)]
    model = keras.Sequential([*layers, kc.layers.CapsuleLength()])
    x, labels = normal(3000, 2, 4), np.arange(3000) % 1000
    data = kc.data.load(
        (x[:2000], labels[:2000]),
        validation=(x[2000:2100], labels[2000:2100]),
        channels_first=False,
    )
    run = kc.train(data, tmp_path / "run", model=model, epochs=1, batch_size=500, verbose=False)
    version = kc.export(run, tmp_path / "served")
    assert sum(file.stat().st_size for file in version.rglob("*")) < 3e6
    found = run.predict(x[1990:2010])["unfamiliar"]
    assert found[:10].max() == 0 < found[10:].mean()
    serve = tf.saved_model.load(version).signatures["serving_default"]
    assert_close(serve(signal=x[1990:2010])["unfamiliar"], found, 0.011)
