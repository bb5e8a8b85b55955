"""The published routings through training, searches, highlights and exports."""

import keras
import numpy as np
import pytest

import keras_capsules as kc
from support import assert_close, hums, record_of, sentences, stripe_data, stripes

LAYERS = {
    "attention": kc.layers.AttentionRouting,
    "em": kc.layers.EMRouting,
    "inverted": kc.layers.InvertedAttentionRouting,
    "self": kc.layers.SelfRouting,
}


@pytest.mark.parametrize("name", LAYERS)
def test_learns_is_highlighted_and_exports(name, tmp_path):
    keras.utils.set_random_seed(0)
    layers = [
        keras.Input((8, 11, 3)),
        keras.layers.Rescaling(1 / 255),
        kc.layers.PrimaryCapsule2D(2, 4, 3, strides=3, batch_norm=True),
        LAYERS[name](3, 8, **{"readout": True} if name == "inverted" else {}),
        kc.layers.CapsuleLength(),
    ]
    options = {"epochs": 10, "learning_rate": 0.03, "verbose": False}
    run = kc.train(stripe_data(), tmp_path / "run", model=keras.Sequential(layers), **options)
    assert run.metrics["test_accuracy"] > 0.9
    found = kc.reports.highlights(run, stripes(3, seed=3)[0][0])
    assert_close(found.shares.sum(axis=(1, 2)), found.scores, 1e-3)
    assert found.shares[0].any()
    for format in ("saved_model", "litert", "onnx"):  # Each checks its scores against the model's.
        assert kc.export(run, tmp_path / format, format=format).exists()


@pytest.mark.parametrize("name", LAYERS)
def test_a_text_scores_the_same_beside_a_longer_one(name):
    model = kc.models.hcapsnet(["good", "bad"], 2, routing=name, rnn_units=2)
    assert isinstance(model.get_layer("class_capsules"), LAYERS[name])
    texts = keras.ops.convert_to_tensor(["good film", "", "bad " * 9])
    together = model(texts)
    assert_close(model(texts[:1]), together[:1])
    assert np.isfinite(together).all()


def test_a_search_tries_them_by_name(tmp_path):
    """All else is fixed, so the second trial must take the other routing."""
    space = {"routing": ["em", "inverted"], "iterations": 2, "leaky": False, "learning_rate": 0.01}
    space |= {"primary_capsules": 4, "primary_dim": 4, "capsule_dim": 8, "dropout": 0}
    options = {"trials": 2, "epochs": 1, "verbose": False, "rival": False}
    run = kc.tune(kc.data.load(sentences(40)), tmp_path, space=space, **options)
    tried = {row["values"]["routing"]: row for row in run.trials}
    assert tried.keys() == {"em", "inverted"}
    for name, row in tried.items():
        built = record_of(tmp_path / "trials" / str(row["trial"]))["settings"]["routing"]
        assert (built["class_name"], built["iterations"]) == (LAYERS[name].__name__, 2)
        assert row["score"] is not None
    winner = run.trials[0]["values"]["routing"]
    assert type(run.model.get_layer("class_capsules")) is LAYERS[winner]


def test_self_routing_refuses_several_labels(tmp_path):
    data = kc.data.load(hums(40, 0))
    with pytest.raises(kc.InputError, match=r"sum to 1.*several labels"):
        kc.train(data, tmp_path / "run", routing="self")
    with pytest.raises(kc.InputError, match=r"sum to 1.*several labels"):
        kc.tune(data, tmp_path / "search", space={"routing": ["dynamic", "self"]})


def test_inverted_attention_needs_its_readout_for_scores(tmp_path):
    layers = [
        kc.layers.PrimaryCapsule2D(2, 4, 3),
        LAYERS["inverted"](3, 4),
        kc.layers.CapsuleLength(),
    ]
    with pytest.raises(kc.InputError, match="readout=True"):
        kc.train(
            stripe_data(), tmp_path, model=keras.Sequential([keras.Input((8, 11, 3)), *layers])
        )


def test_a_run_keeps_a_users_spread_loss_and_its_schedule(tmp_path):
    model = kc.models.compact_capsnet((8, 11, 3), 3, routing="em")
    model.compile(None, kc.losses.SpreadLoss())
    schedule = kc.callbacks.SpreadSchedule()
    run = kc.train(
        stripe_data(), tmp_path, model=model, epochs=2, callbacks=[schedule], verbose=False
    )
    assert run.history[0]["loss"] < 0.3 < run.history[1]["loss"]


@pytest.mark.parametrize("given", [None, True])
def test_a_run_takes_and_keeps_its_choice_of_gradient(given, tmp_path):
    options = {"epochs": 1, "verbose": False}
    run = kc.train(stripe_data(), tmp_path, coupling_gradient=given, **options)
    assert run.model.get_layer("class_capsules").coupling_gradient == bool(given)
    with pytest.raises(kc.InputError, match="coupling_gradient"):
        kc.train(stripe_data(), tmp_path, coupling_gradient=not given, resume=True, **options)


def test_a_run_keeps_its_shared_matrices_and_hands_them_on(tmp_path):
    options = {"epochs": 1, "verbose": False}
    old = kc.train(stripe_data(), tmp_path / "old", share_weights=True, **options)
    new = kc.train(stripe_data(), tmp_path / "new", start_from=old, **options)
    assert new.model.get_layer("class_capsules").kernel.shape[-2:] == (16, 16)
    with pytest.raises(kc.InputError, match="share_weights"):
        kc.train(stripe_data(), tmp_path / "new", share_weights=False, resume=True, **options)
    with pytest.raises(kc.InputError, match="`share_weights` does not apply to texts"):
        kc.train(kc.data.load(sentences(40)), tmp_path / "texts", share_weights=True)
