"""K-means routing and the routings' options, from a run to its exports."""

import keras
import pytest

import keras_capsules as kc
from own_models import served
from support import assert_close, at_epoch, interrupt, normal, stripe_data, stripes

layers = kc.layers
OPTIONS = {"squash": "half", "softmax_over": "inputs", "use_bias": True, "vote_dropout": 0.1}


@keras.saving.register_keras_serializable("tests")
def saturate(s):
    return s / (1 + kc.ops.length(s)[..., None])


def classifier(name):
    keras.utils.set_random_seed(0)
    image = keras.Input((8, 11, 3))
    x = keras.layers.Rescaling(1 / 255)(image)
    window = {"strides": 3, "batch_norm": True, "flatten": False}
    if name == "activations":
        x, a = layers.PrimaryCapsule2D(2, 4, 3, squash=None, return_activations=True, **window)(x)
        hidden = layers.ConvCapsule2D(
            3, 4, 2, routing="em", window="routed", padding="valid", return_activations=True
        )
        x, a = hidden(x, activations=a)
        x = layers.EMRouting(3, 8, coordinate_addition=True)(x, activations=a)
    else:
        x = layers.PrimaryCapsule2D(2, 4, 3, squash=saturate, **window)(x)
        x = layers.ConvCapsule2D(2, 4, 2, routing=layers.DynamicRouting(2, 4, **OPTIONS))(x)
        x = layers.KMeansRouting(3, 8, use_bias=True)(layers.FlattenCapsules()(x))
    return keras.Model(image, layers.CapsuleLength()(x))


@pytest.mark.parametrize("name", ["options", "activations"])
def test_learns_is_highlighted_and_exports(name, tmp_path):
    options = {"epochs": 12, "learning_rate": 0.03, "verbose": False}
    run = kc.train(stripe_data(), tmp_path / "run", model=classifier(name), **options)
    assert run.metrics["test_accuracy"] > 0.9
    found = kc.reports.highlights(run, stripes(3, seed=3)[0][0])
    assert_close(found.shares.sum(axis=(1, 2)), found.scores, 1e-3)
    assert found.shares[0].any()
    for format in ("saved_model", "litert", "onnx"):  # Each checks its scores against the model's.
        assert kc.export(run, tmp_path / format, format=format).exists()


def test_a_masked_export_takes_any_length_without_this_package(tmp_path):
    steps = [
        keras.Input((None, 3), name="x"),
        keras.layers.Masking(),
        layers.KMeansRouting(4, 5, **OPTIONS),
        layers.HeinsenRouting(3, 4, normalize=False, squash=saturate),
    ]
    model, padded = keras.Sequential(steps), normal(2, 9, 3)
    padded[0, 4:] = 0
    folder = kc.export(model, tmp_path)
    both, first = served([(folder, {"x": x.tolist()}) for x in (padded, padded[:1, :4])])
    assert_close(both["output"], model(padded))
    assert_close(first["output"], both["output"][:1])


def test_a_resumed_run_drops_the_votes_that_an_unbroken_one_does(tmp_path):
    def train(out, **more):
        routing = layers.KMeansRouting(3, 4, vote_dropout=0.5)
        return kc.train(stripe_data(), out, routing=routing, epochs=2, verbose=False, **more)

    whole = train(tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "cut", callbacks=[at_epoch(1, interrupt)])
    resumed = train(tmp_path / "cut", resume=True)
    assert [x["loss"] for x in resumed.history] == pytest.approx([x["loss"] for x in whole.history])


@pytest.mark.parametrize(
    ("builder", "first"),
    [
        ("capsnet", (17, 17, 1)),
        ("compact_capsnet", (8, 8, 1)),
        ("deep_capsnet", (8, 8, 1)),
        ("efficient_capsnet", (12, 12, 1)),
        ("signal_capsnet", (20, 1)),
        ("rocket_capsnet", (20, 1)),
        ("hcapsnet", ["good", "bad"]),
    ],
)
def test_every_builder_takes_k_means_by_name(builder, first):
    head = getattr(kc.models, builder)(first, 3, routing="k-means").get_layer("class_capsules")
    assert isinstance(head, layers.KMeansRouting)
    assert head.share_weights == (builder in ("signal_capsnet", "hcapsnet"))


def test_a_search_tries_k_means_by_name(tmp_path):
    options = {"space": {"routing": "k-means"}, "trials": 1, "epochs": 4, "verbose": False}
    run = kc.tune(stripe_data(), tmp_path, **options)
    assert isinstance(run.model.get_layer("class_capsules"), layers.KMeansRouting)
    assert run.metrics["test_accuracy"] > 0.9
