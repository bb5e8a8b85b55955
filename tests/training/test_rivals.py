"""TF-IDF beside a text run, and the advice that follows."""

import shlex
from dataclasses import replace

import pytest

import keras_capsules as kc
from keras_capsules.training import rivals
from keras_capsules.training.advice import advice
from support import sentences, stripe_data, stripes


def test_a_text_run_is_judged_against_tf_idf(text_run, image_run):
    assert {role: score["name"] for role, score in text_run.rivals.items()} == {
        "validation": "TF-IDF",
        "test": "TF-IDF",
    }
    assert text_run.rivals["test"]["accuracy"] == 1
    assert image_run.rivals == {}


def test_tf_idf_is_left_out_where_it_would_be_slow_unless_it_is_asked_for(tmp_path, monkeypatch):
    monkeypatch.setattr(rivals, "_MOST_CHARACTERS", 10)
    data = kc.data.load(sentences(40))
    assert kc.train(data, tmp_path, epochs=1, verbose=False).rivals == {}
    assert "validation" in kc.train(data, tmp_path, resume=True, rival=True, verbose=False).rivals


@pytest.mark.parametrize("texts", [["", " "] * 5, ["a", "?"] * 5])
def test_texts_without_words_do_not_fail_a_finished_run(text_run, texts):
    data = kc.data.load(sentences(10), validation_split=0, test=sentences(4, 1))
    data = replace(data, train=replace(data.train, inputs=texts))
    assert bool(rivals.tf_idf_scores(data, text_run._record.settings)) == bool(texts[0])


def test_a_defeat_is_told_with_a_command_that_reads_the_same_data(text_run, tmp_path):
    table = tmp_path / "my rows.csv"
    table.write_text("a,b\n" + "".join(f"{x},{y}\n" for x, y in zip(*sentences(40), strict=True)))
    data = kc.data.load(table, text_column="a", header=True, seed=3)
    run = kc.load_run(text_run.path)
    run.reports["validation"]["accuracy"] = 0.5
    defeat, remedy = advice(run, data).splitlines()
    assert defeat.endswith("higher validation accuracy: 100.00% against 50.00%.")
    assert shlex.split(remedy.partition("run: ")[2]) == [
        *("keras-capsules", "train", str(table), "--text-column=a", "--header", "--seed=3"),
        *("--out", f"{run.path}-pretrained"),
        *("--backbone", "hf://sentence-transformers/all-MiniLM-L6-v2"),
    ]


def test_few_photographs_get_advice_and_tiny_images_none(image_run):
    assert advice(image_run, stripe_data()) == ""
    photographs = kc.data.load(stripes(15, shape=(64, 64, 3)))
    assert advice(image_run, photographs).endswith("backbone='hf://facebook/dinov2-small')")
