"""TF-IDF beside a text run, and the advice that follows."""

from dataclasses import replace

import pytest

import keras_capsules as kc
from keras_capsules.classification import baselines
from keras_capsules.classification.task import Classification
from keras_capsules.run import opened
from support import sentences, stripe_data, stripes


@pytest.mark.quick
def test_a_text_run_is_judged_against_tf_idf(text_run, image_run):
    assert {role: score["name"] for role, score in text_run.rivals.items()} == {
        "validation": "TF-IDF",
        "test": "TF-IDF",
    }
    assert text_run.rivals["test"]["accuracy"] == 1
    assert image_run.rivals == {}


def test_tf_idf_is_left_out_where_it_would_be_slow_unless_it_is_asked_for(tmp_path, monkeypatch):
    monkeypatch.setattr(baselines, "_MOST_CHARACTERS", 10)
    data = kc.data.load(sentences(40))
    assert kc.train(data, tmp_path, epochs=1, verbose=False).rivals == {}
    assert "validation" in kc.train(data, tmp_path, resume=True, rival=True, verbose=False).rivals


@pytest.mark.parametrize("texts", [["", " "] * 5, ["a", "?"] * 5])
def test_texts_without_words_do_not_fail_a_finished_run(texts):
    data = kc.data.load(sentences(10), validation_split=0, test=sentences(4, 1))
    data = replace(data, train=replace(data.train, inputs=texts))
    assert bool(kc.tf_idf_scores(data)) == bool(texts[0])


def advice(run, data, capsys):
    capsys.readouterr()
    Classification(data, {}, verbose=True).review(opened(run))
    return capsys.readouterr().err


@pytest.mark.quick
def test_a_defeat_is_told_with_what_to_try(text_run, capsys):
    run = kc.load_run(text_run.path)
    run.reports["validation"]["accuracy"] = 0.5
    defeat, remedy = advice(run, kc.data.load(sentences(40)), capsys).splitlines()
    assert defeat.endswith("higher validation accuracy: 100.00% against 50.00%.")
    assert "--backbone hf://sentence-transformers/all-MiniLM-L6-v2" in remedy


def test_few_photographs_get_advice_and_tiny_images_none(image_run, capsys):
    assert advice(image_run, stripe_data(), capsys) == ""
    photographs = kc.data.load(stripes(15, shape=(64, 64, 3)))
    assert "--backbone hf://facebook/dinov2-small" in advice(image_run, photographs, capsys)
