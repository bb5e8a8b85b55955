"""Photographs get shared matrices without being asked."""

import pytest

import keras_capsules as kc
from keras_capsules.classification.task import Classification
from support import record_of, stripes, tiny_image_model

PHOTOGRAPH = (64, 64, 3)
BRIEFLY = {"epochs": 1, "verbose": False}


def images(shape=PHOTOGRAPH, count=18):
    return kc.data.load(stripes(count, shape=shape))


def shares(run):
    assert (
        record_of(run.path)["settings"]["share_weights"]
        == run.model.get_layer("class_capsules").share_weights
    )
    return record_of(run.path)["settings"]["share_weights"]


@pytest.mark.quick
def test_only_the_default_model_shares_unasked_and_only_for_large_colour_images(tmp_path):
    for shape, arguments, expected in [
        (PHOTOGRAPH, {}, True),
        (PHOTOGRAPH, {"model": "compact_capsnet", "routing": "dynamic"}, True),
        ((63, 90, 3), {}, False),
        ((64, 64, 1), {}, False),
        ((64, 64, 1), {"share_weights": True}, True),
        (PHOTOGRAPH, {"share_weights": False}, False),
        (PHOTOGRAPH, {"model": "deep_capsnet"}, False),
        (PHOTOGRAPH, {"model": tiny_image_model(PHOTOGRAPH)}, False),
        (PHOTOGRAPH, {"routing": kc.layers.DynamicRouting(3, 16)}, False),
    ]:
        task = Classification(images(shape), arguments, home=tmp_path)
        assert task.new_settings(task.default_settings(tmp_path)).share_weights is expected


@pytest.mark.parametrize("given", [None, False])
def test_a_run_keeps_its_head_when_it_is_resumed_or_started_from(given, tmp_path):
    data, old = images(), tmp_path / "old"
    kc.train(data, old, share_weights=given, **BRIEFLY)
    assert shares(kc.train(data, old, resume=True, epochs=2, verbose=False)) == (given is None)
    assert shares(kc.train(data, tmp_path / "new", start_from=old, **BRIEFLY)) == (given is None)


@pytest.mark.parametrize("hypermodel", [None, kc.tuning.ImageHyperModel(PHOTOGRAPH, 3)])
def test_a_search_shares_unless_it_is_given_its_models(hypermodel, tmp_path):
    best = kc.tune(images(), tmp_path, hypermodel=hypermodel, trials=1, **BRIEFLY)
    assert shares(best) == (hypermodel is None)


def test_a_comparison_shares_unless_a_model_says_no(tmp_path):
    data = kc.data.load(stripes(18, shape=PHOTOGRAPH), test=stripes(6, 1, PHOTOGRAPH))
    models = {"usual": {}, "apart": {"share_weights": False}}
    kc.compare(data, tmp_path, models, seeds=1, **BRIEFLY)
    runs = (kc.load_run(tmp_path / "runs" / name / "fold-0" / "seed-0") for name in models)
    assert list(map(shares, runs)) == [True, False]
