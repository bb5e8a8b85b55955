"""What earlier releases stored still opens. Never rewrite the files: add a folder beside them."""

import json
import shutil
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import keras_capsules as kc
from support import assert_close, stripe_data, stripes, tiny_image_model

STORED = Path(__file__).parent / "format-1"


def stored_scores(name):
    return np.array(json.loads((STORED / "scores.json").read_text())[name])


def test_models_score_as_they_did():
    inputs = {"text": tf.constant(["It isn't GOOD", "Été"]), "image": stripes(2)[0]}
    for name, x in inputs.items():
        assert_close(
            keras.saving.load_model(STORED / f"{name}.keras")(x), stored_scores(name), 1e-6
        )


def test_a_run_predicts_and_resumes(tmp_path):
    shutil.copytree(STORED / "run", tmp_path, dirs_exist_ok=True)
    assert_close(kc.load_run(tmp_path).predict(stripes(2)[0])["scores"], stored_scores("run"))
    run = kc.train(stripe_data(), tmp_path, model=tiny_image_model(), epochs=3, resume=True)
    assert run.history[2]["loss"] < run.history[0]["loss"]
