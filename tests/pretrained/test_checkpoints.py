"""Tiny checkpoints that `transformers` 5 saved, against what it computed with them."""

import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_capsules as kc
from keras_capsules.classification.modalities.backbone_shares import by_word
from keras_capsules.models.pretrained import presets
from keras_capsules.models.pretrained.head import parts_of
from keras_capsules.models.pretrained.loading import load_backbone
from support import assert_close, at_epoch, interrupt, record_of, sentences, stripes

pytest.importorskip("keras_hub", exc_type=ImportError)
huggingface_hub = pytest.importorskip("huggingface_hub")

CHECKPOINTS = Path(__file__).with_name("checkpoints")
TEXTS = tf.constant(["Good films", "", "the café was a dull story!"])
POOLING, PROMPTS = "1_Pooling/config.json", "config_sentence_transformers.json"
COMMIT = "0123456789" * 4


def read(file):
    return json.loads(file.read_text(encoding="utf-8"))


def edited(name, folder, changes):
    """A copy of a checkpoint. `changes` holds new values by file, and `None` removes a key."""
    shutil.copytree(CHECKPOINTS / name, folder)
    for path, values in changes.items():
        (file := folder / path).parent.mkdir(exist_ok=True)
        merged = (read(file) if file.exists() else {}) | values
        file.write_text(json.dumps({k: v for k, v in merged.items() if v is not None}))
    return folder


def features(model, x):
    given = keras.tree.flatten(model.get_layer("primary_capsules").input)[0]
    return keras.Model(model.input, given)(x).numpy()


def positions_of(model):
    return next(w for w in model.weights if w.name == "interpolated_position_embeddings")


def reloaded(model, folder):
    model.save(folder / "model.keras")
    return keras.saving.load_model(folder / "model.keras")


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Stands in for the hub, with the model in `tmp_path / "hub"`. Lists what is downloaded."""
    snapshot, fetched = tmp_path / COMMIT, []

    def download(repository, revision, allow_patterns):
        assert repository == "some/model"
        assert revision in (None, "v1", COMMIT)
        for pattern in allow_patterns:
            for file in (tmp_path / "hub").rglob(pattern):
                copy = snapshot / file.relative_to(tmp_path / "hub")
                copy.parent.mkdir(parents=True, exist_ok=True)
                fetched.append((Path(shutil.copy(file, copy)).name, revision))
        return str(snapshot)

    def download_one(repository, file, revision=None):
        return f"{download(repository, revision, [file])}/{file}"

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download_one)
    return fetched


@pytest.mark.parametrize("name", ["bert", "bert-relu", "distilbert", "roberta", "xlm-roberta"])
def test_a_text_encoder_computes_as_transformers_does_also_once_stored(name, tmp_path):
    expected = read(CHECKPOINTS / name / "expected.json")
    new = kc.models.backbone_capsnet(CHECKPOINTS / name, 2)
    for model in (new, reloaded(new, tmp_path)):
        ids = model.get_layer("tokenizer").token_ids(TEXTS) - 1
        assert ids.to_list() == [row[1:-1] for row in expected["ids"]]
        np.testing.assert_allclose(features(model, TEXTS), expected["features"], atol=2e-5)


@pytest.mark.parametrize(("name", "side"), [("vit", 8), ("dinov2", 224)])
def test_an_image_backbone_computes_as_transformers_does_also_once_stored(name, side, tmp_path):
    folder = edited(name, tmp_path / name, {"config.json": {"qkv_bias": None}})
    pixels = np.random.default_rng(0).integers(0, 256, (1, side, side, 3)).astype("float32")
    new, expected = kc.models.backbone_capsnet(folder, 2), read(folder / "expected.json")
    for model in (new, reloaded(new, tmp_path)):
        np.testing.assert_allclose(features(model, pixels), expected["features"], atol=2e-5)


@pytest.mark.parametrize(
    ("processor", "white"),
    [
        ({"do_normalize": False}, 1),
        ({"do_normalize": False, "do_rescale": False}, 255),
        ({"rescale_factor": 0.01}, (2.55 - 0.25) / 0.1),
    ],
)
def test_the_image_processors_switches(processor, white, tmp_path):
    processor = {"image_mean": [0.25] * 3, "image_std": [0.1] * 3, **processor}
    folder = edited("vit", tmp_path / "vit", {"preprocessor_config.json": processor})
    rescale = kc.models.backbone_capsnet(folder, 2).get_layer("rescale")
    assert_close(rescale(np.full((1, 8, 8, 3), 255.0)), np.full((1, 8, 8, 3), white), 1e-4)


@pytest.mark.parametrize(
    ("name", "file", "values", "cause"),
    [
        ("bert", "config.json", {"position_embedding_type": "relative_key"}, "relative_key"),
        ("bert", "config.json", {"hidden_act": "mish"}, "hidden_act='mish'"),
        ("bert", "tokenizer_config.json", {"tokenizer_class": "BertJapaneseTokenizer"}, "Japanese"),
        ("bert", "tokenizer.json", {"pre_tokenizer": {"type": "WhitespaceSplit"}}, "rules"),
        ("bert", POOLING, {"pooling_mode_lasttoken": True}, "lasttoken"),
        ("bert", POOLING, {"pooling_mode": ["cls", "mean"]}, "cls and mean"),
        ("roberta", "sentence_bert_config.json", {"do_lower_case": True}, "do_lower_case"),
        ("vit", "config.json", {"qkv_bias": False}, "qkv_bias=False"),
        ("vit", "config.json", {"model_type": None, "architecture": "resnet50d"}, "resnet50d"),
    ],
)
def test_what_cannot_be_honoured_is_refused_before_its_weights_are_fetched(
    name, file, values, cause, hub, tmp_path
):
    edited(name, tmp_path / "hub", {file: values})
    with pytest.raises(kc.InputError, match=f"{cause}.*not supported"):
        kc.models.backbone_capsnet("hf://some/model", 2)
    assert "model.safetensors" not in dict(hub)


def test_a_revision_is_resolved_once_and_can_be_pinned(hub, tmp_path):
    edited("vit", tmp_path / "hub", {})
    assert load_backbone("hf://some/model@v1", None).revision == COMMIT
    assert (hub[0], hub[-1]) == (("config.json", "v1"), ("model.safetensors", COMMIT))
    assert load_backbone(tmp_path / "hub", None).revision is None
    for name in ("hf://some/model", "hf://some/model@v1"):
        assert presets.pinned(name, COMMIT) == f"hf://some/model@{COMMIT}"
    assert presets.pinned("a@folder", None) == "a@folder"


@pytest.mark.parametrize(
    ("pooling", "pool"),
    [
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, lambda f: f[0]),
        ({"pooling_mode": "max", "include_prompt": True}, lambda f: f.max(axis=0)),
        ({"pooling_mode": "mean"}, lambda f: f.mean(axis=0)),
    ],
)
def test_the_mean_feature_is_the_models_own_pooling(pooling, pool, tmp_path):
    folder = edited("bert", tmp_path / "bert", {POOLING: pooling})
    found = features(reloaded(kc.models.backbone_capsnet(folder, 2), tmp_path), TEXTS)
    expected = read(folder / "expected.json")
    for ours, theirs, ids in zip(found, expected["features"], expected["ids"], strict=True):
        theirs = np.array(theirs[: len(ids)])
        assert_close(ours.sum(axis=0) / len(ids), pool(theirs), 1e-4)
        assert_close(ours[1] - ours[0], theirs[1] - theirs[0], 1e-4)


@pytest.mark.parametrize(
    "length",
    [
        {"sentence_bert_config.json": {"max_seq_length": 7}},
        {"tokenizer_config.json": {"model_max_length": 7}},
    ],
)
def test_the_files_give_the_prefix_and_the_length_unless_the_caller_does(length, tmp_path):
    files = {POOLING: {"pooling_mode": "mean"}, PROMPTS: {"prompts": {"query": "query: "}}}
    folder, text = edited("bert", tmp_path / "bert", files | length), "the film was a dull story"
    model = reloaded(kc.models.backbone_capsnet(folder, 2), tmp_path)
    plain = kc.models.backbone_capsnet(folder, 2, prefix="", max_length=20)
    assert_close(
        features(model, tf.constant([text])), features(plain, tf.constant(["query: the film was"]))
    )
    with pytest.raises(kc.InputError, match="fills all 2 word pieces"):
        kc.models.backbone_capsnet(folder, 2, max_length=2)


@pytest.mark.parametrize("name", ["bert", "roberta", "xlm-roberta"])
def test_highlights_pass_over_the_prefix(name):
    model = kc.models.backbone_capsnet(CHECKPOINTS / name, 2, prefix="the story ")
    # Each word is one piece, and the start, the prefix and the end come to 4.
    shares = np.array([[1.0, 1, 1, 10, 20, 1]])
    words, found = by_word(model.get_layer("tokenizer"), "was good", shares)
    assert (words, found.tolist()) == (["was", "good"], [[12, 22]])


def test_keras_leaves_xla_off_for_texts_although_a_gpu_is_listed(monkeypatch):
    model = kc.models.backbone_capsnet(CHECKPOINTS / "bert", 2)
    card = tf.config.PhysicalDevice("/physical_device:GPU:0", "GPU")
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind=None: [card])
    model.compile("adam", kc.losses.LengthCrossentropy())
    assert not model.jit_compile


@pytest.mark.parametrize("name", ["bert", "vit"])
@pytest.mark.parametrize("fine_tune", [0, 1])
def test_what_is_frozen_stays_so_once_stored(name, fine_tune, tmp_path):
    new = kc.models.backbone_capsnet(CHECKPOINTS / name, 2, fine_tune=fine_tune)
    flags = [weight.trainable for weight in new.weights]
    assert not all(flags)
    assert [weight.trainable for weight in reloaded(new, tmp_path).weights] == flags


def test_fine_tuning_the_last_block_resumes(tmp_path):
    data = kc.data.load(sentences(16), validation_split=0)  # So the last epoch is the best.
    options = {"backbone": CHECKPOINTS / "bert", "fine_tune": 1, "epochs": 2, "verbose": False}
    whole = kc.train(data, tmp_path / "whole", **options)
    stop = at_epoch(len(whole.history), interrupt)
    with pytest.raises(KeyboardInterrupt):
        kc.train(data, tmp_path / "run", callbacks=[stop], **options)
    run = kc.train(data, tmp_path / "run", resume=True, verbose=False)
    assert [row["loss"] for row in run.history] == [row["loss"] for row in whole.history]


def test_a_run_keeps_its_prefix_and_records_the_revision(hub, tmp_path):
    folder = edited("bert", tmp_path / "hub", {})
    options = {"backbone": "hf://some/model", "prefix": "the story ", "epochs": 1}
    kc.train(kc.data.load(sentences(16)), tmp_path / "run", verbose=False, **options)
    assert record_of(tmp_path / "run")["versions"]["backbone"] == COMMIT
    assert_close(
        features(kc.load_run(tmp_path / "run").model, tf.constant(["was good"])),
        features(kc.models.backbone_capsnet(folder, 2), tf.constant(["the story was good"])),
    )


def test_a_fine_tuned_dinov2_is_stored_as_it_was_trained(tmp_path):
    images, labels = stripes(6)
    model = kc.models.backbone_capsnet(
        CHECKPOINTS / "dinov2", 3, input_shape=images.shape[1:], fine_tune=True
    )
    positions = positions_of(model).numpy()
    for _ in range(2):  # The second time, it is the reloaded one that trains.
        before = features(model, images)
        model.compile(keras.optimizers.AdamW(0.01), kc.losses.LengthCrossentropy())
        model.train_on_batch(images, labels)
        trained, model = features(model, images), reloaded(model, tmp_path)
        assert not np.allclose(trained, before, atol=1e-3)
        assert_close(features(model, images), trained)
        assert_close(positions_of(model), positions, 0)


def test_dinov2_in_a_plain_model_keeps_its_positions_and_the_optimisers_variables():
    images, labels = stripes(6)
    named = parts_of(kc.models.backbone_capsnet(CHECKPOINTS / "dinov2", 3)).backbone
    plain = keras.Model(named.input, named.output)
    options = {"input_shape": images.shape[1:], "scaling": "unit", "fine_tune": True}
    model = kc.models.backbone_capsnet(plain, 3, **options)
    before = positions_of(model).numpy()
    model.compile(keras.optimizers.AdamW(0.01), kc.losses.LengthCrossentropy())
    model.train_on_batch(images, labels)
    assert positions_of(model).trainable
    assert_close(positions_of(model), before, 0)


@pytest.mark.parametrize(("name", "side"), [("vit", 8), ("dinov2", 224), ("resnet", 16)])
def test_an_image_backbone_scores_alike_whatever_keras_is_set_to(name, side, tmp_path):
    if not (folder := CHECKPOINTS / name).exists():
        import keras_hub

        sizes = [64], [3], [64], [1], [1], "basic_block"
        keras_hub.models.ResNetBackbone(*sizes).save_to_preset(folder := tmp_path / name)
        scaling = {"scale": [0.01, 0.02, 0.03], "offset": [0.0, -1.0, 1.0]}
        keras_hub.layers.ResNetImageConverter((side, side), **scaling).save_to_preset(folder)
    pixels = stripes(1, shape=(side, side, 3))[0].astype("float32")
    expected = features(kc.models.backbone_capsnet(folder, 2), pixels)
    keras.config.set_image_data_format("channels_first")
    try:
        new = kc.models.backbone_capsnet(folder, 2)
        for model in (new, reloaded(new, tmp_path)):
            assert_close(features(model, pixels), expected)
    finally:
        keras.config.set_image_data_format("channels_last")
