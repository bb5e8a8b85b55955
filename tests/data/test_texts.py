import unicodedata
from io import BytesIO

import numpy as np
import pytest
import tensorflow as tf

import keras_capsules as kc
from keras_capsules._accents import composed
from keras_capsules._tokens import split
from support import word_vectors

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(
    ("text", "tokens", "expected"),
    [
        ("It DOESN’T work, can't!", "words", "it does n't work , ca n't !"),
        ("it does n't ; it 's", "words", "it does n't ; it 's"),
        ("\ufeffÉTÉ\u00a0Привет\x85नमस्ते", "words", "été привет नमस्ते"),
        ("fun😀❤️ 中文", "words", "fun 😀 ❤ 中文"),
        (b"caf\xe9 ok", "words", "caf \ufffd ok"),
        (" \t\x00", "words", ""),
        ("很好。", "characters", "很 好 。"),
        ("ACG\nTA", "3-mers", "acg cgt gta"),
        ("AC", "3-mers", "ac"),
        ("", "3-mers", ""),
    ],
)
def test_tokens(text, tokens, expected):
    assert [t.decode() for t in split(tf.constant([text]), tokens).to_list()[0]] == expected.split()


def test_the_vocabulary_is_the_training_words_and_the_first_vectors():
    texts = ["dull dull zzz zzz", "dull awful typo"]
    assert kc.data.build_vocabulary(texts, limit=2) == ["dull"]
    few = kc.data.build_vocabulary(texts, vectors=word_vectors(), limit=4)
    assert few == ["dull", "the", "film", "was", "good", "awful"]
    every = kc.data.build_vocabulary(texts, vectors=word_vectors())
    assert "superb" in every
    assert "e-mail" not in every


@pytest.mark.parametrize(
    ("tokens", "expected"),
    [("words", ["ab", "ba"]), ("characters", [" ", "a", "b"]), ("2-mers", ["ab", "ba"])],
)
def test_the_vocabulary_gives_no_text_away(tokens, expected):
    texts = ["ba xy xy ab", " BA  xy XY ab", "ab z ba"]
    for order in (texts, texts[::-1]):
        found = kc.data.build_vocabulary([" ".join(t.split()) for t in order], tokens=tokens)
        assert found == expected


def test_every_character_is_composed_as_unicode_says():
    letters = [c for c in map(chr, range(0x10000)) if unicodedata.normalize("NFD", c) != c]
    texts = [*letters, *(unicodedata.normalize("NFD", c) for c in letters)]
    texts += ["", "e", "\u0301", "Vie\u0302\u0323t e\u0323\u0301 😀", "\u0958\u093e", ""]
    found = [text.decode() for text in composed(tf.constant(texts)).numpy()]
    assert found == [unicodedata.normalize("NFC", text) for text in texts]


def test_unbroken_texts_are_warned_about(recwarn):
    rng = np.random.default_rng(0)
    texts = ["".join(rng.choice(list("ACGT"), 30)) for _ in range(60)]
    assert len(kc.data.build_vocabulary(texts, tokens="2-mers")) == 16
    assert not recwarn.list
    with pytest.warns(UserWarning, match="100% .* only once.*--tokens characters"):
        kc.data.build_vocabulary(texts)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_lines_as_people_save_them(encoding, newline):
    lines = ["£5 for a café… “nice”", "", "naïve"]
    for end in ("", newline, f"{newline} {newline}"):
        assert kc.data.read_lines(BytesIO((newline.join(lines) + end).encode(encoding))) == lines


@pytest.mark.parametrize("line", ["😀😀", "é", "好", "a\x85b\u2028c", "ñ", "ºª§", "\x00\x1b", "ab"])
def test_short_utf8_is_never_taken_for_another_encoding(line):
    assert kc.data.read_lines(BytesIO(line.encode())) == [line]


def test_any_bytes_are_read():
    assert kc.data.read_lines(BytesIO(b"good \x81\xff\xfe film"))[0].endswith(" film")
    assert kc.data.read_lines(BytesIO(b"")) == []


def test_a_missing_text_is_named():
    with pytest.raises(kc.InputError, match="Text 2 must be a string, but is nan"):
        kc.data.load((["a", float("nan"), "b", "c"], [0, 1, 0, 1]))
