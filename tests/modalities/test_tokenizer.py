"""The public tokeniser, and the matrix of word vectors that goes with it."""

import importlib.util

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_capsules as kc
from own_models import served
from processes import python
from support import assert_close, word_vectors

TEXTS, IDS = ["Good film!", "", "bad"], [[2, 4, 1], [0, 0, 0], [3, 0, 0]]


def tokenizer(**options):
    return kc.layers.Tokenizer(["good", "bad", "film"], **options)


@pytest.mark.quick
@pytest.mark.parametrize(
    "form", [list, tuple, np.array, tf.constant, lambda texts: np.array(texts, object)[:, None]]
)
def test_any_batch_of_strings_gives_padded_ids(form):
    assert tokenizer()(form(TEXTS)).numpy().tolist() == IDS


@pytest.mark.quick
def test_it_maps_a_dataset_and_cuts_long_texts():
    [ids] = tf.data.Dataset.from_tensor_slices(TEXTS).batch(3).map(tokenizer(max_length=2))
    assert ids.numpy().tolist() == [row[:2] for row in IDS]


@pytest.mark.quick
def test_each_token_keeps_its_place_whatever_its_case_or_accents():
    layer = kc.layers.Tokenizer(["The", "Paris", "the", "e\u0301", "A\u0300", "é"])
    for each in (layer, kc.layers.Tokenizer.from_config(layer.get_config())):
        assert each(["THE paris à e\u0301"]).numpy().tolist() == [[4, 3, 6, 7]]
        assert each.vocabulary_size() == len(each.get_vocabulary()) == 8


@pytest.mark.quick
def test_it_gives_a_keras_vocabulary_the_ids_that_keras_does():
    theirs = keras.layers.TextVectorization(vocabulary=["bad", "film", "good"])
    ours, texts = kc.layers.Tokenizer(theirs.get_vocabulary()), ["good old film", "bad"]
    assert ours(texts).numpy().tolist() == theirs(texts).numpy().tolist()
    assert_close(*(kc.data.embedding_matrix(each, word_vectors()) for each in (ours, theirs)))


@pytest.mark.quick
@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda: kc.layers.Tokenizer("good"), "build_vocabulary"),
        (lambda: kc.layers.Tokenizer({"good": 7, "bad": 3}), "in the order of their ids"),
        (lambda: kc.layers.Tokenizer({"good", "bad"}), "in the order of their ids"),
        (lambda: kc.layers.Tokenizer(["a", "a"]), "more than once"),
        (lambda: kc.layers.Tokenizer(["", "[UNK]"]), "no tokens"),
        (lambda: tokenizer(tokens="letters"), "'characters'"),
        (lambda: tokenizer(buckets=0), "buckets"),
        (lambda: tokenizer()("good"), "a batch of whole texts"),
        (lambda: tokenizer()([["good", "film"]]), "a batch of whole texts"),
        (lambda: tokenizer()(keras.Input(())), "dtype='string'"),
        (lambda: tokenizer()(["good", None]), "missing text"),
        (lambda: kc.data.embedding_matrix(["good"], word_vectors()), "Tokenizer"),
        (lambda: kc.data.embedding_matrix(tokenizer(), np.ones((3, 2))), "KeyedVectors"),
    ],
)
def test_mistakes_are_named(mistake, cause):
    with pytest.raises(kc.InputError, match=cause):
        mistake()


@pytest.mark.quick
@pytest.mark.parametrize("buckets", [1, 5])
def test_the_matrix_has_each_words_vector_at_its_id(buckets):
    vectors = word_vectors()
    layer = kc.layers.Tokenizer(["zebra", "superb", "BAD"], buckets=buckets)
    matrix = kc.data.embedding_matrix(layer, vectors)
    assert (matrix.shape, matrix.dtype) == ((layer.vocabulary_size(), 6), "float32")
    [[bad, superb, zebra, unknown], [padding, *_]] = matrix[layer(["bad superb zebra qq", ""])]
    assert_close(np.stack([bad, superb]), vectors[["bad", "Superb"]])
    assert zebra.all()
    assert not np.any([unknown, padding])


@pytest.mark.quick
def test_vectors_of_another_language_are_warned_of():
    with pytest.warns(UserWarning, match="only 1 of 3 tokens"):
        kc.data.embedding_matrix(kc.layers.Tokenizer(["bon", "film", "mal"]), word_vectors())


def test_a_users_model_reloads_and_serves_without_the_package(tmp_path):
    text, layer = keras.Input((), dtype="string", name="text"), tokenizer()
    matrix = kc.data.embedding_matrix(layer, word_vectors())
    x = keras.layers.Embedding(*matrix.shape, weights=matrix, mask_zero=True)(layer(text))
    x = kc.layers.HyperplaneRouting(2, 4)(kc.layers.PrimaryCapsule1D(2, 4, 3)(x))
    model, texts = keras.Model(text, kc.layers.CapsuleLength()(x)), np.array(TEXTS, object)
    scores = model.predict(texts, verbose=0)
    assert_close(scores[2:], model.predict(texts[2:], verbose=0))  # The padding is masked.
    model.save(tmp_path / "model.keras")
    assert_close(keras.saving.load_model(tmp_path / "model.keras")(texts), scores)
    [reply] = served([(kc.export(model, tmp_path / "export"), {"text": texts})])
    assert_close(reply["scores"], scores)


@pytest.mark.skipif(not importlib.util.find_spec("jax"), reason="needs JAX")
def test_another_backend_is_told_what_to_do():
    code = """
import keras_capsules as kc
try:
    kc.layers.Tokenizer(["a"])
except kc.InputError as error:
    print(error)
"""
    assert "KERAS_BACKEND=tensorflow" in python(code, fresh=True, KERAS_BACKEND="jax")
