import keras
import numpy as np
import pytest

import keras_capsules as kc
from keras_capsules.data.examples import input_hashes
from keras_capsules.data.splitting import validating_on_others
from keras_capsules.layers.names import ROUTINGS
from keras_capsules.models import growing
from keras_capsules.run import opened
from support import (
    STRIPE_NAMES,
    assert_close,
    at_epoch,
    contents,
    interrupt,
    normal,
    record_of,
    sentences,
    stripes,
    word_vectors,
)


def named(images, labels):
    return images, np.array(STRIPE_NAMES)[labels]


def with_bright(count=180):
    """The stripes but for their columns, and a new class."""
    images, names = named(*stripes(count))
    is_kept = names != "columns"
    bright = 255 - stripes(90, 2)[0][2::3]
    return np.concatenate([images[is_kept], bright]), [*names[is_kept], *["bright"] * 30]


@pytest.mark.quick
@pytest.mark.parametrize("name", ROUTINGS)
def test_every_weight_of_a_class_follows_it(name):
    layers = [keras.Input((5, 4)), ROUTINGS[name](3, 4, batch_norm=name == "dynamic")]
    old, x = keras.Sequential([*layers, kc.layers.CapsuleLength()]), normal(2, 5, 4)
    old.set_weights([np.abs(normal(*w.shape, seed=n)) / 2 for n, w in enumerate(old.weights)])
    turned = growing.with_replacements(old, growing.for_classes(old, [2, 0, 1]))
    assert_close(turned(x), old(x).numpy()[:, [2, 0, 1]])
    [(larger, _)] = growing.for_classes(old, [-1, 1, -1, -1]).values()
    assert larger.num_capsules == 4


def test_classes_are_kept_added_and_dropped_and_the_run_resumes(calibrated_run, tmp_path, capsys):
    before, data = contents(calibrated_run.path), kc.data.load(with_bright(), seed=3)
    options = {"start_from": calibrated_run, "epochs": 4, "learning_rate": 0.03}
    with pytest.warns(UserWarning, match="no examples of 'columns'"):
        whole = kc.train(data, tmp_path / "whole", **options)
    assert "2 classes keep their capsules, and 1 are new: 'bright'" in capsys.readouterr().err
    assert whole.class_names == data.class_names
    assert whole.metrics["validation_accuracy"] == 1
    assert contents(calibrated_run.path) == before

    stop = [at_epoch(3, interrupt)]
    with pytest.raises(KeyboardInterrupt):
        kc.train(data, tmp_path / "cut", callbacks=stop, **options)
    resumed = kc.train(data, tmp_path / "cut", resume=True)
    assert [e["loss"] for e in resumed.history] == pytest.approx([e["loss"] for e in whole.history])


def test_nothing_that_the_old_run_learnt_is_validated_on():
    learnt = input_hashes(kc.data.load(stripes(90)).train)
    given = kc.data.load(stripes(120), seed=1)
    assert np.isin(input_hashes(given.validation), learnt).any()
    data = validating_on_others(given, learnt)
    assert not np.isin(input_hashes(data.validation), learnt).any()
    assert np.bincount(data.validation.labels).tolist() == [8, 8, 8]
    assert len({*input_hashes(data.train), *input_hashes(data.validation)}) == 120
    stated = kc.data.load(stripes(9, 5), validation=stripes(90))
    assert len(validating_on_others(stated, learnt).validation) == 18


def test_little_that_is_new_gets_few_epochs(calibrated_run, tmp_path):
    data = kc.data.load(named(*stripes(186)))
    run = kc.train(data, tmp_path, start_from=calibrated_run.path, verbose=False)
    assert len(run.history) == 12  # 100 steps, where a new run has 300.
    assert run.history[0]["validation_accuracy"] == 1


def test_new_words_extend_the_vocabulary_and_old_ones_keep_their_rows(text_run, tmp_path):
    texts, labels = sentences(100, 4)
    questions = ["why though", "why", "why the film", "a story why", "why was the story"] * 4
    data = kc.data.load(([*texts, *questions], [*labels, *["question"] * 20]))
    run = kc.train(data, tmp_path, start_from=text_run, vectors=word_vectors(), epochs=5)
    old, new = (each.model.get_layer("embedding").get_weights()[0] for each in (text_run, run))
    assert_close(new[:-1], old, 0)  # Only one text has "though".
    assert run.predict(["why", "good film"])["label"].tolist() == ["question", "positif"]


def test_a_run_on_a_backbone_gains_a_class(application, tmp_path, monkeypatch):
    old = kc.train(
        kc.data.load(named(*stripes(180))), tmp_path / "a", backbone=application, epochs=1
    )
    monkeypatch.undo()  # The run is whole, so its backbone need not be found again.
    run = kc.train(kc.data.load(with_bright()), tmp_path / "b", start_from=old, epochs=2)
    assert run.evaluate(with_bright())["by_class"]["bright"]["recall"] > 0.9
    validation = validating_on_others(kc.data.load(with_bright()), opened(old).learnt)
    live, stored = run.evaluate(validation), run.reports["validation"]
    assert live["calibration_error"] == pytest.approx(stored["calibration_error"], abs=1e-4)
    assert record_of(run.path)["settings"]["backbone"] == application


@pytest.mark.quick
def test_what_cannot_be_done_is_refused(image_run, text_run, tmp_path):
    data = kc.data.load(named(*stripes(30, 6)))
    for out, options, message in [
        (tmp_path, {"start_from": text_run}, "classifies texts"),
        (tmp_path, {"start_from": image_run, "routing": "em"}, "`routing` cannot change"),
        (tmp_path, {"start_from": 3}, "a run or its folder"),
        (image_run.path, {"start_from": image_run, "overwrite": True}, "stays as it is"),
    ]:
        with pytest.raises(kc.InputError, match=message):
            kc.train(data, out, **options)
    with pytest.raises(kc.InputError, match="builds each model anew"):
        kc.tune(data, tmp_path, start_from=image_run)
