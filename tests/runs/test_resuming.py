import json
import shutil
from dataclasses import replace

import keras_capsules as kc
from support import record_of, stripe_data, stripes, tiny_image_model


def test_the_checkpoint_mends_a_damaged_record(image_run, tmp_path):
    shutil.copytree(image_run.path, tmp_path, dirs_exist_ok=True)
    (tmp_path / "run.json").write_text("{")
    data = kc.data.load(stripes(90), test=stripes(30, 1), **kc.data_options(tmp_path))
    assert kc.train(data, tmp_path, resume=True, verbose=False).metrics == image_run.metrics


def test_resuming_a_finished_run_without_its_test_data_keeps_its_test_scores(image_run, tmp_path):
    shutil.copytree(image_run.path, tmp_path, dirs_exist_ok=True)
    run = kc.train(replace(stripe_data(), test=None), tmp_path, resume=True, verbose=False)
    assert (run.reports, run.examples) == (image_run.reports, image_run.examples)


def test_a_run_of_format_2_gives_the_columns_that_it_read(image_run, tmp_path):
    reading = {"input_columns": ["story"], "label_columns": ["desk"], "label_separator": None}
    record = record_of(image_run.path) | {"format_version": 2, "reading": reading, "seed": 5}
    (tmp_path / "run.json").write_text(json.dumps(record))
    expected = {"seed": 5, "kind": "image", "text_column": "story", "label_column": ["desk"]}
    found = kc.data_options(tmp_path)
    assert found.pop("schema")["input_columns"] == ("story",)
    assert found == expected


def test_a_run_keeps_its_own_spelling_of_the_classes(tmp_path):
    def train(data, epochs):
        options = {"model": tiny_image_model(), "class_weight": {"1.0": 2}, "verbose": False}
        return kc.train(data, tmp_path, epochs=epochs, resume=True, **options)

    train(kc.data.load(stripes(30), class_names=["0.0", "1.0", "2.0"]), 1)
    run = train(kc.data.load(stripes(30)), 2)
    assert (run.class_names, len(run.history)) == (["0.0", "1.0", "2.0"], 2)
