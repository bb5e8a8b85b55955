"""The default model of texts without word vectors."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_capsules as kc
from keras_capsules.classification.task import Classification
from support import assert_close, default_settings, record_of, sentences, word_vectors

TEXTS = np.array(["the film was good", "", "Dull", "été " * 300, "unheard-of goodness"], object)
BRIEFLY = {"epochs": 1, "verbose": False}


def untrained(**options):
    model = kc.models.ngram_capsnet(kc.data.build_ngrams(sentences(60)[0]), 3, **options)
    table = model.get_layer("embedding").embeddings
    table.assign(np.random.default_rng(0).normal(size=table.shape))
    return model


def many_classes(count=12):
    names = [letter * 4 for letter in "abcdefghijklmnop"[:count]]
    rows = [(f"{name} {n} {n * 7}", name) for name in names for n in range(10)]
    return kc.data.load(tuple(map(list, zip(*rows, strict=True))))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return kc.train(kc.data.load(sentences(100)), tmp_path_factory.mktemp("ngrams"), verbose=False)


@pytest.mark.quick
def test_it_is_the_default_only_for_words_without_vectors(tmp_path):
    data = kc.data.load(sentences(40))
    for arguments, expected in [
        ({}, "ngram_capsnet"),
        ({"vectors": word_vectors()}, "hcapsnet"),
        ({"tokens": "characters"}, "hcapsnet"),
        ({"model": "hcapsnet"}, "hcapsnet"),
    ]:
        task = Classification(data, arguments, home=tmp_path)
        assert task.new_settings(task.default_settings(tmp_path)).model == expected
    with pytest.raises(kc.InputError, match="takes no word vectors"):
        kc.train(data, tmp_path, model="ngram_capsnet", vectors=word_vectors(), **BRIEFLY)


@pytest.mark.quick
def test_the_vocabulary_holds_nothing_of_one_text_and_no_pair_with_a_rare_word():
    texts = [f"pay me {number}" for number in range(10)]
    texts += ["pay Quarnby now", "PAY  quarnby now", "pay Elms soon", "ask Elms soon"]
    found = kc.data.build_ngrams(texts)
    assert found == kc.data.build_ngrams(texts[::-1])
    assert {"<pay>", " pay", "pay me", "<elms>", "<elm", "<soon>"} <= set(found)
    assert not {"<quarnby>", "quar", "q", "rn", "<now>", "pay elms", "elms soon"} & set(found)
    assert kc.data.build_ngrams(texts, limit=3) == found[:3]


@pytest.mark.quick
def test_a_word_is_the_weighted_sum_of_its_known_ngrams():
    vocabulary = ["o", "<no>", "no", " no", "no no", "<no>x", "<nob"]
    model = kc.models.ngram_capsnet(vocabulary, 2, primary_dim=9)
    model.get_layer("embedding").set_weights([np.eye(9)])
    words = keras.Model(model.input, model.get_layer("embedding").output)
    # The rows of "o", "<no>", "no", " no", "no no", "<no>x" and "<nob". "<no>" is also a run.
    counts = np.array([[1, 2.5, 1, 1.5, 0, 0, 0], [1, 2.5, 1, 0, 1.5, 0, 0], [2, 0, 1, 0, 0, 0, 1]])
    [found] = words(tf.constant(["No no nobody"])).numpy()
    expected = np.pad(counts * np.log(np.arange(2, 9)), [(0, 0), (2, 0)])
    assert_close(found / found.sum(), expected / expected.sum())


@pytest.mark.parametrize("routing", ["hyperplane", "dynamic", "em"])
def test_a_score_does_not_depend_on_the_batch_and_survives_saving(routing, tmp_path):
    model = untrained(routing=routing)
    together = model(tf.constant(TEXTS))
    assert np.ptp(together) > 1e-3
    assert_close(np.concatenate([model(tf.constant([text])) for text in TEXTS]), together)
    model.save(tmp_path / "model.keras")
    assert_close(keras.saving.load_model(tmp_path / "model.keras")(tf.constant(TEXTS)), together)


def test_only_training_hides_ngrams_and_plain_fit_needs_no_xla():
    model, texts = untrained(), tf.constant(TEXTS[:1])
    assert_close(model(texts), model(texts), 0)
    assert np.abs(model(texts, training=True) - model(texts)).max() > 1e-4
    from_ids = keras.Model(model.get_layer("tokenizer").output, model.output)
    with pytest.warns(UserWarning, match="jit_compile"):
        from_ids.compile("adam", kc.losses.SparseMarginLoss(), jit_compile=True)
    assert np.isfinite(from_ids.train_on_batch(model.get_layer("tokenizer")(texts), np.array([1])))


def test_a_run_reads_new_forms_of_its_words_and_its_export_agrees(run, tmp_path):
    texts = ["the goodish story", "such dullness", ""]
    assert run.model.name == "ngram_capsnet"
    assert list(run.predict(texts)["label"][:2]) == ["positif", "négatif"]
    kc.export(run, tmp_path)
    served = (loaded := tf.saved_model.load(str(tmp_path / "1"))).signatures["serving_default"]
    assert_close(served(text=tf.constant(texts))["scores"], run.predict(texts)["scores"])
    del loaded


def test_highlights_mark_the_word_that_tells_the_class(run):
    found = kc.reports.highlights(run, "the film was dull a story", labels=["négatif"])
    assert found.shares[0].argmax() == 3
    assert_close(found.shares.sum(axis=1), found.scores, 1e-4)


def test_a_run_that_starts_from_it_learns_new_ngrams_and_keeps_the_old(run, tmp_path):
    texts, labels = sentences(60, 1)
    texts += [f"{word} {x}" for word in ("the", "a", "film", "story") for x in ("zany", "zany!")]
    data = kc.data.load((texts, [*labels, *["odd"] * 8]))
    new = kc.train(data, tmp_path, start_from=run.path, epochs=25, verbose=False)
    assert "<zany>" in new.model.get_layer("tokenizer").get_vocabulary()
    assert list(new.predict(["zany", "good", "dull"])["label"]) == ["odd", "positif", "négatif"]
    assert default_settings(data, {"start_from": run.path, "epochs": 1}).learning_rate == 1e-3


@pytest.mark.parametrize(
    ("classes", "pooled", "rate", "smoothing"),
    [(10, False, 1e-3, None), (11, False, 2e-3, 0.2), (11, True, 6e-3, 0.2)],
)
def test_many_classes_compete_and_the_control_gets_the_same_help(
    classes, pooled, rate, smoothing, tmp_path
):
    losses = []
    note = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: losses.append(note.model.loss))
    data = many_classes(classes)
    run = kc.train(data, tmp_path, pooled=pooled, callbacks=[note], verbose=False)
    assert getattr(losses[0], "label_smoothing", None) == smoothing
    assert record_of(tmp_path)["settings"]["learning_rate"] == rate
    assert run.metrics["validation_accuracy"] == 1
    assert not pooled or run.model.get_layer("pooled_features").pooling == "average"


def test_it_trains_in_mixed_precision(tmp_path):
    run = kc.train(
        kc.data.load(sentences(100)), tmp_path, precision="mixed_bfloat16", verbose=False
    )
    assert list(run.predict(["good", "dull"])["label"]) == ["positif", "négatif"]


def test_a_layer_before_the_tokeniser_also_runs_in_training(tmp_path):
    @keras.saving.register_keras_serializable(package="tests")
    class Translate(keras.Layer):
        def call(self, texts):
            return tf.strings.regex_replace(texts, "good|fine", "bon")

    words = [kc.layers.Tokenizer(["bon"]), keras.layers.Embedding(3, 8, mask_zero=True)]
    head = [keras.layers.GlobalAveragePooling1D(), keras.layers.Dense(2, "softmax")]
    model = keras.Sequential([keras.Input((), dtype="string"), Translate(), *words, *head])
    model.compile(keras.optimizers.Adam(0.1), "sparse_categorical_crossentropy")
    run = kc.train(kc.data.load(sentences(100)), tmp_path, model=model, epochs=8, verbose=False)
    assert run.metrics["validation_accuracy"] == 1


@pytest.mark.quick
@pytest.mark.parametrize(("epochs", "rate"), [(25, 1e-3), (50, 1e-3), (5, 5e-3), (1, 2e-2)])
def test_a_short_run_gets_a_higher_rate(epochs, rate):
    data = kc.data.load(([f"text {n}" for n in range(80)], [0, 1] * 40), validation_split=0)
    assert default_settings(data, {"epochs": epochs}).learning_rate == pytest.approx(rate)


@pytest.mark.quick
@pytest.mark.parametrize(("count", "model"), [(19, "hcapsnet"), (20, "ngram_capsnet")])
def test_copies_of_very_few_texts_get_the_model_that_can_tell_them_apart(count, model):
    texts = [f"text {n}" for n in range(count)] * 4
    data = kc.data.load((texts, np.arange(count).tolist() * 4), validation_split=0)
    assert default_settings(data, {}).model == model
