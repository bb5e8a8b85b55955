"""Runs on a named image backbone. tests/pretrained has those that need KerasHub."""

import importlib.util
import json

import keras
import numpy as np
import pytest
from PIL import Image
from sklearn.linear_model import LogisticRegression

import keras_capsules as kc
from keras_capsules.classification.features import FeatureStore
from keras_capsules.classification.modalities.batchers import FeatureBatcher
from keras_capsules.layers.names import ROUTINGS
from support import (
    assert_close,
    at_epoch,
    default_settings,
    hums,
    interrupt,
    record_of,
    sentences,
    stripe_data,
    stripes,
    tiny_application,
)

QUIET = {"verbose": False}


@pytest.fixture
def encoded(monkeypatch):
    """The size of each split that the backbone has been run on."""
    sizes, write = [], FeatureStore._write

    def counting(store, examples, *others):
        sizes.append(len(examples))
        write(store, examples, *others)

    monkeypatch.setattr(FeatureStore, "_write", counting)
    return sizes


def test_a_frozen_backbone_runs_once_an_example_even_after_resuming(application, encoded, tmp_path):
    data, stop = stripe_data(), [at_epoch(2, interrupt)]
    with pytest.raises(KeyboardInterrupt):
        kc.train(data, tmp_path, backbone=application, epochs=3, callbacks=stop, **QUIET)
    run = kc.train(data, tmp_path, resume=True, **QUIET)
    assert encoded == [72, 18, 30]
    assert run.evaluate(data) == run.reports["test"]
    assert run.metrics["test_accuracy"] > 0.9
    store = FeatureStore(tmp_path / "backbone-features", run.model, False)
    assert_close(
        store.outputs(data.test, "test")["scores"], run.predict(data.test.inputs)["scores"]
    )
    for file in store.folder.glob("*.bin"):
        file.write_bytes(file.read_bytes()[:-4])
    assert kc.train(data, tmp_path, resume=True, **QUIET).reports == run.reports
    assert encoded[4:] == [72, 18, 30]


@pytest.mark.quick
def test_the_probe_is_logistic_regression_on_the_same_rows(application, tmp_path):
    rng = np.random.default_rng(0)
    noisy = [
        (x, np.where(rng.random(len(y)) < 0.3, 0, y)) for x, y in (stripes(60), stripes(90, 1))
    ]
    data = kc.data.load(noisy[0], test=noisy[1], validation_split=0)
    run = kc.train(data, tmp_path, backbone=application, epochs=1, **QUIET)
    features = keras.Model(run.model.input, run.model.layers[-3].input)
    train, test = (features(x).numpy().mean(axis=(1, 2)) for x, _ in noisy)
    train, test = (x / np.linalg.norm(x, axis=1, keepdims=True) for x in (train, test))
    accuracy = (
        LogisticRegression(C=30, max_iter=300).fit(train, noisy[0][1]).score(test, noisy[1][1])
    )
    assert 0.5 < accuracy < 1
    assert run.rivals["test"]["accuracy"] == pytest.approx(accuracy)


@pytest.mark.parametrize("stop", [4, 16, 17], ids=["head", "between", "backbone"])
def test_fine_tuning_resumes_exactly_in_either_stage(application, made_once, tmp_path, stop):
    options = {"backbone": application, "fine_tune": 3, "epochs": 2, "monitor": "loss", **QUIET}
    options |= {"batch_size": 2}
    data = kc.data.load(stripes(24), validation_split=0.25)
    whole = kc.load_run(made_once("fine-tuned", lambda out: kc.train(data, out, **options)))
    with pytest.raises(KeyboardInterrupt):
        kc.train(data, tmp_path, callbacks=[at_epoch(stop, interrupt)], **options)
    run = kc.train(data, tmp_path, resume=True, **QUIET)
    assert [row["loss"] for row in run.history] == [row["loss"] for row in whole.history]
    assert (len(run.history), record_of(tmp_path)["settings"]["head_epochs"]) == (17, 15)
    assert run.rivals == whole.rivals != {}


def test_fine_tuning_moves_only_the_last_layers_and_keeps_the_better_model(application, tmp_path):
    def moved(run):
        pairs = zip(run.model.layers[-4].weights, tiny_application().weights, strict=True)
        return [not np.array_equal(now.numpy(), then.numpy()) for now, then in pairs]

    options = {"backbone": application, "fine_tune": 4, "epochs": 1, **QUIET}
    last = kc.train(stripe_data(validation_split=0), tmp_path / "last", **options)
    assert moved(last) == [False] * 6 + [True] * 2

    class Spoiling(keras.callbacks.Callback):
        def on_train_begin(self, logs=None):
            if len(self.model.trainable_weights) > 2:
                self.model.trainable_weights[0].assign(0 * self.model.trainable_weights[0])

    best = kc.train(stripe_data(), tmp_path / "best", callbacks=[Spoiling()], **options)
    assert not any(moved(best))


def test_files_are_read_at_the_backbones_size_and_augmented_ones_are_not_stored_twice(
    application, encoded, tmp_path
):
    for number, (image, label) in enumerate(zip(*stripes(30, shape=(6, 7, 3)), strict=True)):
        (folder := tmp_path / "photos" / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"{number}.png")
    data = kc.data.load(tmp_path / "photos")
    run = kc.train(data, tmp_path / "run", backbone="tinynet", augment=["flip"], epochs=2, **QUIET)
    assert (run.model.input_shape, encoded) == ((None, 12, 12, 3), [24, 6])
    found = kc.reports.highlights(run, folder / f"{number}.png")
    assert found.shares.shape == (3, 12, 12)
    assert_close(found.shares.sum(axis=(1, 2)), found.scores, 1e-4)
    assert (kc.export(run, tmp_path / "export") / "saved_model.pb").is_file()


def test_several_labels_a_row_one_of_them_never_seen(application, tmp_path):
    images, labels = stripes(90)
    hot = np.stack([labels == 0, labels < 2, labels > 5], axis=1).astype(int)
    data = kc.data.load((images, hot))
    run = kc.train(data, tmp_path, backbone=application, **QUIET)
    assert min(run.metrics["validation_micro_f1"], run.rivals["validation"]["micro_f1"]) > 0.9


@pytest.mark.parametrize("routing", sorted(ROUTINGS.keys() - {"dynamic"}))
def test_each_routing_learns_in_the_head(application, tmp_path, routing):
    run = kc.train(stripe_data(), tmp_path, backbone=application, routing=routing, **QUIET)
    assert run.metrics["validation_accuracy"] > 0.9


def test_a_search_shares_its_features_and_begins_with_the_default(application, encoded, tmp_path):
    run = kc.tune(stripe_data(), tmp_path, backbone=application, trials=2, epochs=1, **QUIET)
    assert encoded == [72, 18, 30]
    assert all(trial["score"] for trial in run.trials)
    assert run.rivals["test"]["name"] == "linear probe"
    first = kc.load_run(tmp_path / "trials" / "0").model
    for name in ("primary_capsules", "class_capsules"):
        default = kc.models.backbone_capsnet(application, 3).get_layer(name).get_config()
        default |= {"kernel_initializer": None} if "kernel_initializer" in default else {}
        assert first.get_layer(name).get_config() == default


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backbone": "ResNet51"}, "There is no backbone 'ResNet51'.*hf://OWNER/MODEL"),
        ({"backbone": "facebook/dinov2-small"}, "There is no backbone.*hf://OWNER/MODEL"),
        ({"backbone": keras.Sequential()}, "must be a name or a folder"),
        ({"fine_tune": True}, "`fine_tune` applies only with a `backbone`"),
        ({"backbone": "TinyNet", "fine_tune": -1}, "`fine_tune` must be an integer"),
        ({"backbone": "TinyNet", "model": "capsnet"}, "Leave out `model`"),
        ({"backbone": "TinyNet", "reconstruction": True}, "applies only without a `backbone`"),
        ({"model": "backbone_capsnet"}, "Give one, or choose another `model`"),
    ],
)
def test_bad_options(application, tmp_path, options, message):
    with pytest.raises(kc.InputError, match=message):
        kc.train(stripe_data(), tmp_path, **options, **QUIET)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "bert"}, "takes texts, not images. Choose one for images, such as hf://"),
        ({"model_type": "gpt2"}, "family 'gpt2', which is not supported. Choose a BERT"),
        ({"architecture": "convnext_tiny"}, "timm's convnext_tiny.*not supported"),
        ({"registered_name": "keras_hub>GemmaBackbone"}, "'GemmaBackbone'"),
        ({"model_type": "vit", "auto_map": {}}, "needs code of its own"),
        ("cut", "config.json cannot be read"),
    ],
)
def test_a_folder_that_does_not_suit(tmp_path, config, message):
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(kc.InputError, match=message):
        kc.train(stripe_data(), tmp_path / "run", backbone=tmp_path, **QUIET)


def test_an_image_backbone_for_other_inputs(application, tmp_path):
    with pytest.raises(kc.InputError, match="takes images, not texts"):
        kc.train(kc.data.load(sentences(20)), tmp_path, backbone=application, **QUIET)
    with pytest.raises(kc.InputError, match="not signals"):
        kc.train(kc.data.load(hums(20, 0)), tmp_path, backbone=application, **QUIET)


def test_weights_that_cannot_be_downloaded(monkeypatch):
    def offline(weights="imagenet", **options):
        if weights:
            raise Exception("URL fetch failure: Connection refused")
        return tiny_application()

    monkeypatch.setattr(keras.applications, "ResNet50", offline)
    with pytest.raises(kc.InputError, match=r"Could not download.*refused.*the network"):
        kc.models.backbone_capsnet("ResNet50", 3)


@pytest.mark.skipif(bool(importlib.util.find_spec("keras_hub")), reason="has the extra")
def test_a_preset_asks_for_the_extra():
    with pytest.raises(ModuleNotFoundError, match=r'pip install "\.\[pretrained\]"'):
        kc.models.backbone_capsnet("bert_base_en", 3)


def test_a_keras_hub_that_does_not_import_names_both_versions(tmp_path, monkeypatch):
    def refusing(name):
        raise ImportError("cannot import name 'get_keras_mask'")

    monkeypatch.setattr(importlib, "import_module", refusing)
    monkeypatch.setattr(importlib.metadata, "version", {"keras-hub": "0.32", "keras": "3.16"}.get)
    with pytest.raises(kc.InputError, match=r"KerasHub 0\.32 does not work with Keras 3\.16.*pip"):
        kc.models.backbone_capsnet("bert_base_en", 3)


def test_a_search_refuses_an_unknown_backbone_before_any_trial(tmp_path):
    with pytest.raises(kc.InputError, match="There is no backbone"):
        kc.tune(stripe_data(), tmp_path, backbone="ResNet51", **QUIET)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("precision", ["mixed_float16", "mixed_bfloat16"])
def test_both_stages_run_in_mixed_precision(application, tmp_path, precision):
    options = {"backbone": application, "fine_tune": True, "epochs": 1, "precision": precision}
    run = kc.train(stripe_data(), tmp_path, **options, **QUIET)
    assert run.history[-1]["validation_accuracy"] > 0.9
    exact = kc.train(stripe_data(), tmp_path / "exact", backbone=application, epochs=1, **QUIET)
    assert run.rivals["test"] == pytest.approx(exact.rivals["test"], abs=0.04)


def test_many_classes_of_few_texts_hide_tokens_from_the_head():
    def defaults(classes, each):
        texts = [f"text {n}" for n in range(classes * each)]
        data = kc.data.load((texts, [f"c{n}" for n in range(classes)] * each), validation_split=0)
        found = default_settings(data, {"backbone": "any"})
        return found.token_dropout, found.learning_rate

    assert defaults(20, 10) == (0.5, 0.001)
    assert defaults(6, 10) == defaults(20, 41) == (0, 0.004)

    lengths = np.full(8, 50)
    batcher = FeatureBatcher(np.ones((400, 2)), np.arange(8) * 50, lengths, np.zeros(8), 8, 0.5)
    [first, second] = (x.numpy().all(axis=2) for x, _ in batcher.epochs(0, 2, 0))
    assert first[:, 0].all()
    assert 0.4 < first.mean() < 0.6
    assert (first != second).any()
