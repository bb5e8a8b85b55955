"""What earlier releases stored still opens. Never rewrite the files: add a folder beside them."""

import json
import shutil
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import keras_capsules as kc
from support import assert_close, stripe_data, stripes, tiny_hypermodel, tiny_image_model

FORMAT_1, FORMAT_2 = (Path(__file__).parent / f"format-{number}" for number in (1, 2))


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
    """A change to the space or to a default setting would refuse it, unless it is migrated."""
    shutil.copytree(FORMAT_2 / "interrupted-search", tmp_path, dirs_exist_ok=True)
    [trial] = kc.tune(stripe_data(), tmp_path, trials=1, epochs=1, resume=True).trials
    assert trial["score"] is not None
