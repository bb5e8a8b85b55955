"""KerasHub's own presets, tiny and made here. These need the `pretrained` extra."""

import http.server
import json
import shutil
import threading

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_capsules as kc
from keras_capsules.models.pretrained.head import parts_of
from processes import together
from support import ROOT, assert_close, sentences, stripes

hub = pytest.importorskip("keras_hub", exc_type=ImportError)

WORDS = ["the", "film", "was", "a", "story", "bad", "dull", "good", "fine", "##s", "cafe", "!"]


@pytest.fixture(scope="module")
def bert(made_once):
    def save(folder):
        keras.utils.set_random_seed(0)
        vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
        hub.tokenizers.BertTokenizer(vocabulary, lowercase=True).save_to_preset(str(folder))
        backbone = hub.models.BertBackbone(len(vocabulary), 2, 2, 128, 16, max_sequence_length=10)
        backbone.save_to_preset(str(folder))

    return made_once("tiny bert", save)


@pytest.fixture(scope="module")
def run(bert, made_once):
    def train(out):
        copy = shutil.copytree(bert, out.with_name("a copy of bert"))
        kc.train(kc.data.load(sentences(100), test=sentences(20, 1)), out, backbone=copy)
        shutil.rmtree(copy)  # A run is whole in itself.

    return kc.load_run(made_once("on tiny bert", train))


def test_a_run_learns_and_scores_alike_from_stored_features_and_from_texts(run):
    assert run.metrics["test_accuracy"] == run.rivals["test"]["accuracy"] == 1
    assert run.evaluate(sentences(20, 1)) == run.reports["test"]


@pytest.mark.parametrize("fine_tune", [False, 1])
def test_a_pooled_control_starts_as_the_probe(fine_tune, bert, tmp_path):
    (texts, labels), models = sentences(40), ["pooled", "baseline"]
    options = {"backbone": bert, "fine_tune": fine_tune, "epochs": 1, "learning_rate": 1e-9}
    result = kc.compare(kc.data.load((texts, labels)), tmp_path, models, folds=2, **options)
    pooled, probe = (result.predictions[name] for name in models)
    assert_close(pooled["scores"], probe["scores"], 1e-3)
    first = [texts[row] for row in pooled["row"][pooled["fold"] == 0]]
    assert_close(result.run("pooled").predict(first)["scores"], probe["scores"][: len(first)], 1e-3)


def test_features_are_those_of_keras_hub_whatever_the_padding(run, bert):
    texts = ["Good films", "", "the café was a dull story!"]
    front = keras.Model(run.model.input, run.model.get_layer("backbone").output)
    found, backbone = front(tf.constant(texts)), hub.models.Backbone.from_preset(str(bert))
    for row, ids in zip(
        found, ([2, 12, 6, 14, 3], [2, 3], [2, 5, 15, 7, 8, 11, 9, 16, 3]), strict=True
    ):
        ids = np.array([ids])
        given = {"token_ids": ids, "segment_ids": 0 * ids, "padding_mask": 0 * ids + 1}
        assert_close(row[: ids.size], backbone(given)["sequence_output"][0])
        assert not np.any(row[ids.size :])


def test_texts_cut_at_the_encoders_limit_are_counted(run):
    with pytest.warns(UserWarning, match="1 of 2 scored texts.*first 8 tokens.*reads no more"):
        run.predict(["good " * 9, "good " * 8])


@pytest.mark.filterwarnings("ignore:.*are cut")
@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Good  films! 你好", ["Good", "films!", "你", "好"]),
        ("films " * 9, ["films"] * 4),
        (" ", []),
    ],
)
def test_highlights_are_of_whole_words(run, text, words):
    found = kc.reports.highlights(run, text)
    assert found.parts == words
    assert_close(found.shares.sum(axis=1), found.scores * bool(words), 1e-4)


def test_the_export_takes_strings(run, tmp_path):
    texts = ["A good CAFÉ", "", "dull 🙂"]
    served = tf.saved_model.load(str(kc.export(run, tmp_path))).signatures["serving_default"]
    assert_close(served(text=tf.constant(texts))["scores"], run.predict(texts)["scores"])
    assert served(text=tf.constant([b"\xff"]))["scores"].shape == (1, 2)


def test_the_builders_model_trains_with_fit_and_reloads(bert, tmp_path):
    model = kc.models.backbone_capsnet(bert, 2, fine_tune=1)
    model.compile("adam", kc.losses.LengthCrossentropy(), metrics=["accuracy"])
    batches = kc.data.load(sentences(100)).train.batches(16)
    assert model.fit(batches, epochs=20, shuffle=False, verbose=0).history["accuracy"][-1] > 0.9
    model.save(tmp_path / "model.keras")
    loaded, texts = keras.saving.load_model(tmp_path / "model.keras"), tf.constant(["good films"])
    assert_close(loaded(texts), model(texts))


def test_an_image_preset_brings_its_size_and_scaling(tmp_path):
    backbone = hub.models.ResNetBackbone([64], [3], [64], [1], [1], "basic_block")
    converter = hub.layers.ResNetImageConverter((16, 16), [0.01, 0.02, 0.03], [-1, -2, -3])
    for part in (backbone, converter):
        part.save_to_preset(str(tmp_path))
    model, images = kc.models.backbone_capsnet(tmp_path, 3), stripes(2, shape=(16, 16, 3))[0]
    front = keras.Model(model.input, parts_of(model).primary.input)
    assert_close(front(images), backbone(converter(images.astype("float32"))), 1e-4)

    model = kc.models.backbone_capsnet(tmp_path, 3, fine_tune=True)
    model.save(tmp_path / "model.keras")
    free = keras.saving.load_model(tmp_path / "model.keras").trainable_weights
    assert {weight.name for weight in free} == {"kernel"}  # Batch normalisation stays frozen.


def test_a_folder_without_its_weights(bert, tmp_path):
    shutil.copytree(bert, tmp_path / "bert", ignore=shutil.ignore_patterns("*.h5"))
    with pytest.raises(kc.InputError, match=r"cannot be loaded.*whole weights"):
        kc.models.backbone_capsnet(tmp_path / "bert", 2)


def test_an_unknown_preset():
    with pytest.raises(kc.InputError, match="There is no backbone 'bert_huge_en'"):
        kc.models.backbone_capsnet("bert_huge_en", 2)


class Empty(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(404)
        self.send_header("X-Error-Code", "RepoNotFound")
        self.end_headers()

    do_GET = do_HEAD


def test_a_hub_that_lacks_the_model_and_one_that_does_not_answer(tmp_path):
    command = ["-m", "keras_capsules_cli", "train", "sample", "--backbone", "hf://some/model"]
    with (
        http.server.HTTPServer(("127.0.0.1", 0), Empty) as lacking,
        http.server.HTTPServer(("127.0.0.1", 0), Empty) as closed,
    ):
        closed.server_close()
        threading.Thread(target=lacking.serve_forever, daemon=True).start()
        jobs = [
            (
                [*command, "--out", tmp_path / str(port)],
                {"HF_ENDPOINT": f"http://127.0.0.1:{port}", "HF_HOME": str(tmp_path)},
            )
            for port in (lacking.server_port, closed.server_port)
        ]
        results = together(*jobs, fresh=True)
        lacking.shutdown()
    for (status, _, errors), cause in zip(results, ("has no model", "the network"), strict=True):
        assert status == 2
        assert cause in errors.splitlines()[-1]


def test_a_stored_text_model_scores_as_it_did():
    folder = ROOT / "tests" / "project" / "format-4"
    model = keras.saving.load_model(folder / "text.keras")
    names = [part.name for part in parts_of(model)]
    assert names == ["body", "tokenizer", "primary_capsules", "class_capsules", "scores"]
    scores = model(tf.constant(["Good films!", "CAFÉ"]))
    assert_close(scores, np.array(json.loads((folder / "scores.json").read_text())["text"]))
