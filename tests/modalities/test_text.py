import json
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

import keras_capsules as kc
from keras_capsules.classification.modalities import MODALITIES
from keras_capsules.layers.tokenizer import Tokenizer
from processes import python
from support import assert_close, default_settings, normal, sentences, word_vectors

TEXTS = ["the film was GOOD", "", "zzz qqq", "dull", "a story " * 8 + "bad"]


def scores(model, texts):
    return model(tf.constant(texts))


def test_a_word_absent_from_training_helps_through_its_vector(text_run):
    assert text_run.metrics["test_accuracy"] == 1
    labels = text_run.predict(["the film was superb", "the film was awful"])["label"]
    assert labels.tolist() == ["positif", "négatif"]


def test_vectors_are_frozen_unless_asked(text_run):
    row = text_run.model.get_layer("tokenizer")(tf.constant(["good"]))[0, 0]
    assert_close(text_run.model.get_layer("embedding").embeddings[row], word_vectors()["good"], 0)
    model = kc.models.hcapsnet(["good"], 2, embeddings=word_vectors(), train_embeddings=True)
    assert model.get_layer("embedding").trainable


def test_a_text_scores_the_same_alone_and_in_any_batch(text_run):
    alone = np.concatenate([scores(text_run.model, [text]) for text in TEXTS])
    assert_close(scores(text_run.model, TEXTS), alone)
    assert_close(text_run.predict(TEXTS)["scores"], alone)
    assert_close(text_run.predict(TEXTS[0])["scores"], alone[:1])


def test_odd_texts_get_finite_scores_and_cut_ones_are_counted(text_run):
    odd = ["", "zzz", b"\xff\xfe good", "lone \udc80", "good " * 200_000, "x" * 1_000_000]
    with pytest.warns(UserWarning, match="1 of 6 scored texts are cut to their first 20 tokens"):
        found = text_run.predict(odd)["scores"]
    assert np.isfinite(found).all()
    assert_close(found[4], scores(text_run.model, ["good " * 20])[0])


def test_the_export_takes_raw_strings_without_the_package(text_run, exported):
    folder = exported(text_run)
    printed = python(
        """
import json, sys
sys.modules["keras_capsules"] = None
import tensorflow as tf
serve = tf.saved_model.load(sys.argv[1]).signatures["serving_default"]
texts = json.loads(sys.argv[2])
batches = [texts, *([text] for text in texts), [b"\\xff good"]]
results = [serve(text=tf.constant(batch)) for batch in batches]
print(json.dumps([[r["scores"].numpy().tolist(), r["label"].numpy()[0].decode()] for r in results]))
""",
        folder,
        json.dumps(TEXTS),
    )
    (together, label), *alone, (_, label_of_bad_bytes) = json.loads(printed)
    assert_close(np.array(together), scores(text_run.model, TEXTS))
    assert_close(np.concatenate([found for found, _ in alone]), np.array(together))
    assert label == label_of_bad_bytes == "positif"
    graph = SavedModel.FromString((folder / "saved_model.pb").read_bytes()).meta_graphs[0]
    ops = [op.name for op in graph.meta_info_def.stripped_op_list.op]
    assert "LookupTableFindV2" in ops
    assert not [op for op in ops if any(part in op for part in ("Cudnn", "PyFunc", "Xla"))]


def test_any_vocabulary_survives_the_c_locale(tmp_path):
    vocabulary = ["été", "好", "😀", "a\x85b", "\x85", "\u2028", "last"]
    model = kc.models.hcapsnet(
        vocabulary, 3, tokens="words", max_length=9, rnn_units=4, dropout=0.1
    )
    model.save(tmp_path / "first.keras")
    texts = ["ÉTÉ", "好", "😀", "last", "unknown"]
    printed = python(
        """
import json, sys, keras, keras_capsules, tensorflow as tf
keras.saving.load_model(sys.argv[1] + "/first.keras").save(sys.argv[1] + "/second.keras")
model = keras.saving.load_model(sys.argv[1] + "/second.keras")
scores = model(tf.constant(json.loads(sys.argv[2]))).numpy().tolist()
print(json.dumps([model.get_layer("tokenizer").get_config()["vocabulary"], scores]))
""",
        tmp_path,
        json.dumps(texts),
        fresh=True,
        LC_ALL="C",
        PYTHONUTF8="0",
        PYTHONCOERCECLOCALE="0",
    )
    stored, found = json.loads(printed)
    assert stored == vocabulary
    assert_close(np.array(found), scores(model, texts), 1e-7)
    assert len({tuple(row) for row in found}) == len(texts)


def test_a_text_run_resumes_without_its_vector_file(text_run, tmp_path):
    shutil.copytree(text_run.path, tmp_path, dirs_exist_ok=True)
    run = kc.train(kc.data.load(sentences(100)), tmp_path, epochs=5, resume=True, verbose=False)
    assert run.history[4]["loss"] < run.history[0]["loss"] / 2


def test_characters_and_a_learnt_embedding(tmp_path, recwarn):
    rng = np.random.default_rng(0)
    texts = ["".join(rng.choice(list("这部电影很"), 4)) + "好坏"[i % 2] for i in range(80)]
    data = kc.data.load((texts, np.arange(80) % 2))
    run = kc.train(data, tmp_path, tokens="characters", epochs=5, verbose=False)
    assert run.metrics["validation_accuracy"] == 1
    assert not [warning for warning in recwarn if "mask" in str(warning.message)]


def test_no_file_holds_the_words_of_one_text_and_accents_match_in_the_export(tmp_path):
    texts, labels = sentences(40)
    rows = ["Refund for Nella Quarnby", "refund  for nella quarnby", "café good", "cafe\u0301 fine"]
    data = kc.data.load(
        (texts + rows, labels + ["positif"] * 4), validation=(["so bad"], labels[:1])
    )
    run = kc.train(data, tmp_path / "run", epochs=1, verbose=False)
    folder = kc.export(run, tmp_path / "export")
    files = [file for file in tmp_path.rglob("*") if file.is_file()]
    assert not [file for file in files if b"quarnby" in file.read_bytes().lower()]
    assert "café" in run.model.get_layer("tokenizer").get_config()["vocabulary"]
    serve = tf.saved_model.load(str(folder)).signatures["serving_default"]
    one, two, other = serve(text=tf.constant(["café", "CAFE\u0301", "cafe"]))["scores"].numpy()
    assert_close(one, two)
    assert not np.allclose(one, other)


def test_texts_that_share_no_word_are_still_learnt(tmp_path):
    data = kc.data.load((["good", "bad", "fine", "dull"] * 8, [1, 0] * 16), validation_split=0)
    run = kc.train(data, tmp_path, epochs=8, verbose=False)
    assert run.predict(["good", "bad", "fine", "dull"])["label"].tolist() == ["1", "0", "1", "0"]


@pytest.mark.quick
def test_an_unknown_word_is_read_as_its_stem():
    tokenizer = Tokenizer(["card", "cards"], "words", 9, buckets=64)
    ids = tokenizer(tf.constant(["card carded cards élève élèves zebra"]))[0].numpy().tolist()
    assert ids[:3] == [65, 65, 66]
    assert ids[3] == ids[4] != ids[5]
    assert all(0 < bucket <= 64 for bucket in ids[3:])


@pytest.mark.quick
def test_a_stored_tokeniser_keeps_its_rules_and_ids():
    config = {"vocabulary": ["é", "e\u0301"], "tokens": "words", "max_length": 9}
    tokenizer = Tokenizer.from_config(config)
    assert tokenizer(tf.constant(["e\u0301 é x y"])).numpy().tolist() == [[3, 2, 1, 1]]
    assert not tokenizer.supports_jit


def test_a_given_vocabulary_may_hold_either_form_of_an_accent():
    matrix = normal(3, 2)
    model = kc.models.hcapsnet(["e\u0301", "é", "a\u0300"], 2, embeddings=matrix)
    ids = model.get_layer("tokenizer")(tf.constant(["é à"]))
    assert_close(model.get_layer("embedding")(ids)[0], matrix[[0, 2]])


@pytest.mark.quick
def test_blank_texts():
    texts = tf.constant(["", " \t\n", "\u200b\u00a0\ufe0f", " a\n", ".", b"\xff"])
    assert MODALITIES["text"].is_blank(texts).numpy().tolist() == [True] * 3 + [False] * 3


def test_an_own_text_model_trains_and_exports(tmp_path):
    layers = [
        keras.Input((1,), dtype="string"),
        keras.layers.TextVectorization(vocabulary=["good", "fine", "bad", "dull"]),
        keras.layers.Embedding(6, 4, mask_zero=True),
        kc.layers.PrimaryCapsule1D(2, 4, 1),
        kc.layers.HyperplaneRouting(2, 4, iterations=1),
        kc.layers.CapsuleLength(),
    ]
    data = kc.data.load(sentences(20))
    run = kc.train(data, tmp_path, model=keras.Sequential(layers), epochs=1, verbose=False)
    served = tf.saved_model.load(str(kc.export(run, tmp_path / "export")))
    found = served.signatures["serving_default"](text=tf.constant(TEXTS))["scores"]
    assert_close(found, run.predict(TEXTS)["scores"])


def test_a_keras_vocabulary_keeps_its_rows():
    matrix = normal(4, 3)
    model = kc.models.hcapsnet(["", "[UNK]", "good", "bad"], 2, embeddings=matrix)
    ids = model.get_layer("tokenizer")(tf.constant(["bad good"]))
    assert_close(model.get_layer("embedding")(ids)[0], matrix[[3, 2]])


@pytest.mark.quick
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vocabulary": "good bad"}, "list of tokens"),
        ({"vocabulary": ["a", "a"]}, "'a' more than once"),
        ({"vocabulary": []}, "no tokens"),
        ({"embeddings": normal(5, 3)}, "one row for each of the 2 tokens"),
        ({"tokens": "0-mers"}, "'6-mers'"),
        ({"routing": kc.layers.DynamicRouting(2, 4)}, "share_weights=True"),
    ],
)
def test_bad_arguments_to_hcapsnet_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        kc.models.hcapsnet(**{"vocabulary": ["a", "b"], "num_classes": 2, **options})


def test_settings_of_another_kind_are_refused(tmp_path):
    with pytest.raises(kc.InputError, match="`reconstruction` does not apply to texts"):
        kc.train(kc.data.load(sentences(20)), tmp_path, reconstruction=True)
    with pytest.raises(kc.InputError, match="`vectors` does not apply to images"):
        kc.train(kc.data.load("sample"), tmp_path, vectors="vectors.bin")


def test_the_defaults_for_few_texts():
    def defaults(counts, **given):
        labels = np.repeat([0, 1], counts)
        data = kc.data.load((["a text"] * len(labels), labels), validation_split=0)
        settings = default_settings(data, given).with_arguments(given, "text")
        return settings.epochs, settings.sizes, settings.class_weight

    assert defaults([210, 30]) == (80, {"dropout": 0.5}, "balanced")
    assert defaults([210, 30], class_weight="none", vectors="file") == (25, {}, {})
    assert defaults([1000, 1000]) == (50, {"dropout": 0.5}, {})
    assert defaults([4000, 400]) == (25, {}, {})


def test_a_rare_class_of_few_texts_is_found(tmp_path):
    def messages(count, seed):
        rng = np.random.default_rng(seed)
        is_rare = np.arange(count) % 10 == 0
        words = [
            [f"{'spam' if rare and n < 2 else 'word'}{rng.integers(8)}" for n in range(6)]
            for rare in is_rare
        ]
        return list(map(" ".join, words)), is_rare.astype(int)

    run = kc.train(kc.data.load(messages(100, 0)), tmp_path, epochs=4, verbose=False)
    assert run.evaluate(messages(100, 1))["macro_f1"] > 0.85


def test_a_vocabulary_may_have_capitals():
    vectors = np.arange(8, dtype="float32").reshape(4, 2)
    model = kc.models.hcapsnet(["Paris", "Film", "film", "[UNK]"], 2, embeddings=vectors)
    embedded = keras.Model(model.input, model.get_layer("embedding").output)
    assert_close(embedded(tf.constant(["paris FILM"]))[0], vectors[[0, 2]])
