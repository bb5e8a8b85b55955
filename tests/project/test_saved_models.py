"""The trained runs in saved_models/ score what their records and cards say."""

import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import keras_capsules as kc
from support import ROOT, TRAINED_RUNS, assert_close

FOLDER = ROOT / "saved_models"
PROMISED = {"fashion-mnist": ("ConsistencyRouting", 0.93), "trec": ("HyperplaneRouting", 0.88)}
# TREC's files are not in the repository, so these stand in, with the scores that they first got.
QUESTIONS = {
    "What does NASA stand for?": ("ABBR", 0.9709),
    "Why is the sky blue?": ("DESC", 0.9339),
    "What animal is the fastest?": ("ENTY", 0.9340),
    "Who wrote Hamlet?": ("HUM", 0.9594),
    "Where is Lima?": ("LOC", 0.9217),
    "How many legs does a spider have?": ("NUM", 0.9413),
}

pytestmark = pytest.mark.quick


def scores_on_card(name):
    card = (FOLDER / name / "README.md").read_text("utf-8")
    rows = re.findall(r"^\| (.+) \| [\d,]+ \| ([\d.]+)% \|$", card, re.M)
    return {data: float(percent) / 100 for data, percent in rows}


@pytest.mark.parametrize("name", TRAINED_RUNS)
def test_the_card_gives_the_recorded_scores(name):
    run, (routing, floor) = kc.load_run(FOLDER / name), PROMISED[name]
    assert type(run.model.get_layer("class_capsules")).__name__ == routing
    assert run.metrics["test_accuracy"] >= floor
    for split in ("validation", "test"):
        recorded = run.metrics[f"{split}_accuracy"]
        assert scores_on_card(name)[split.title()] == pytest.approx(recorded, abs=5e-5)


def test_the_image_model_scores_on_the_sample_as_its_card_says():
    found = kc.load_run(FOLDER / "fashion-mnist").evaluate(kc.data.load("sample").test)
    expected = scores_on_card("fashion-mnist")["The test images in `sample`"]
    assert found["accuracy"] == pytest.approx(expected, abs=0.0015)  # Rounding may turn one image.


def test_the_text_model_gives_the_answers_that_it_first_gave():
    answers = kc.load_run(FOLDER / "trec").predict(list(QUESTIONS))
    labels, scores = zip(*QUESTIONS.values(), strict=True)
    assert tuple(answers["label"]) == labels
    assert_close(answers["scores"].max(axis=1), np.array(scores), 1e-3)


@pytest.mark.skipif("TEST_DATA" not in os.environ, reason="needs the publishers' files")
@pytest.mark.filterwarnings("ignore:The run was trained on 10 of")
@pytest.mark.parametrize("name", TRAINED_RUNS)
def test_the_whole_test_set_gives_the_recorded_score(name):
    run = kc.load_run(FOLDER / name)
    found = run.evaluate(name, data_dir=Path(os.environ["TEST_DATA"], name))
    assert found["accuracy"] == pytest.approx(run.metrics["test_accuracy"], abs=5e-4)


def test_the_runs_are_small_and_name_no_folder_of_their_maker():
    files = [file for name in TRAINED_RUNS for file in (FOLDER / name).glob("[!.]*")]
    assert sum(file.stat().st_size for file in files) <= 5_000_000
    assert "checkpoint.npz" not in {file.name for file in files}
    for name in TRAINED_RUNS:
        assert not re.search(r'"(/|~|[A-Z]:)', (FOLDER / name / "run.json").read_text("utf-8"))


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a clone")
def test_git_keeps_the_runs_and_ignores_exports():
    exports = ["saved_models/clothes/1/saved_model.pb", "saved_models/trec/1/saved_model.pb"]
    command = ["git", "check-ignore", "--no-index", "saved_models/trec/model.keras", *exports]
    ignored = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert ignored.split() == exports
