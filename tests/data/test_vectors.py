import gzip
import sys

import numpy as np
import pytest
from gensim.models import FastText
from gensim.models.fasttext import save_facebook_model

import keras_capsules as kc
from support import normal

pytestmark = pytest.mark.quick

WORDS, VALUES = ["the", "été", "7", "好"], normal(4, 3)
ROWS = list(zip(WORDS, VALUES, strict=True))
GLOVE = "".join(f"{word} {' '.join(map(str, row))}\n" for word, row in ROWS).encode()
TEXT = b"4 3\n" + GLOVE
BINARY = b"4 3\n" + b"".join(word.encode() + b" " + row.tobytes() + b"\n" for word, row in ROWS)


def load(tmp_path, content, name="vectors", **options):
    (tmp_path / name).write_bytes(content)
    return kc.data.load_vectors(tmp_path / name, **options)


READABLE = {
    "glove": GLOVE,
    "text": TEXT,
    "binary": BINARY,
    "binary without newlines": b"4 3\n"
    + b"".join(w.encode() + b" " + r.tobytes() for w, r in ROWS),
    "notepad": b"\xef\xbb\xbf" + TEXT.replace(b"\n", b" \r\n") + b"\r\n",
    "marked glove": b"\xef\xbb\xbf" + GLOVE.rstrip(),
    "repeated word": GLOVE + b"the 9 9 9\n",
}


@pytest.mark.parametrize("form", READABLE)
@pytest.mark.parametrize("name", ["vectors.txt", "vectors.gz"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress], ids=["plain", "gzipped"])
def test_the_content_decides_the_format(tmp_path, form, name, pack):
    vectors = load(tmp_path, pack(READABLE[form]), name)
    assert vectors.index_to_key == WORDS
    np.testing.assert_array_equal(vectors.vectors, VALUES)


@pytest.mark.parametrize("content", [GLOVE, TEXT, BINARY], ids=["glove", "text", "binary"])
def test_limit_takes_the_first_rows(tmp_path, content):
    assert load(tmp_path, content, limit=2).index_to_key == WORDS[:2]
    assert load(tmp_path, content, limit=9).index_to_key == WORDS


def test_a_word_may_hold_other_spaces_than_the_plain_one(tmp_path):
    assert load(tmp_path, GLOVE + ".\xa0. 1 2 3\n".encode())[".\xa0."].tolist() == [1, 2, 3]


REFUSED = {
    "header promises 4 rows, but it has 3": TEXT[: TEXT.index("好".encode())],
    "header promises 3 rows, but it has 4": b"3 3\n" + GLOVE,
    "line 5 has 1 numbers, not 3": GLOVE + b"short 1\n",
    "line 5 has 4 numbers, not 3": GLOVE + b"long 1 2 3 4\n",
    "line 5 has 5 numbers, not 3. .* none in its word": GLOVE + b". . . 1 2 3\n",
    "line 2 has 4 numbers, not 3": b"5 3\n  7 8 9\n" + GLOVE,
    "line 1 has 0 numbers.* one space before each": GLOVE.replace(b" ", b"\t"),
    "line 3 is blank": TEXT.replace(b"\n", b"\n\n").replace(b"\n\n", b"\n", 1),
    "could not convert string to float: 'x'": GLOVE + b"word 1 x 3\n",
    "vector of 'bad' is not finite": GLOVE + b"bad 1 nan 3\n",
    "unexpected end of input": BINARY[:-5],
    "does not end after the 3 rows": b"3" + BINARY[1:],
    "does not end after the 4 rows of 2": b"4 2" + BINARY[3:],
    "promises 4,000,000,000 rows": b"4000000000" + BINARY[1:],
    "ended before the end-of-stream": gzip.compress(BINARY)[:-12],
    "neither a header nor a word": b"<html>Not found</html>",
    "it starts with neither": b"",
    "neither a header nor a word and": b"a " + b"1" * 500_000 + b"x" + b" " * 500_000 + b"y",
    "it is a pickle": b"\x80\x04\x95",
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_bad_file_is_refused_by_name(tmp_path, message):
    with pytest.raises(kc.InputError, match=f"mine.vec cannot be read .*{message}"):
        load(tmp_path, REFUSED[message], "mine.vec")


def test_another_format_than_stated_is_refused(tmp_path):
    with pytest.raises(kc.InputError, match="stated to be word2vec-binary, but is word2vec-text"):
        load(tmp_path, TEXT, format="word2vec-binary")


def test_fasttext(tmp_path):
    model = FastText([WORDS] * 3, vector_size=4, min_count=1, bucket=50, workers=1)
    save_facebook_model(model, str(tmp_path / "model.bin"))
    content = (tmp_path / "model.bin").read_bytes()
    for pack in (bytes, gzip.compress):
        np.testing.assert_allclose(load(tmp_path, pack(content))["été"], model.wv["été"], atol=1e-6)
    with pytest.raises(kc.InputError, match=r"mine\.bin: .* supervised .* \.vec file"):
        load(tmp_path, content[:36] + b"\x03" + content[37:], "mine.bin")
    for keep in (20, 100, 400):
        with pytest.raises(kc.InputError, match="cannot be read"):
            load(tmp_path, content[:keep])


def test_a_url_is_not_fetched():
    with pytest.raises(FileNotFoundError, match="local file"):
        kc.data.load_vectors("http://127.0.0.1:9/vectors.bin")


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "gensim", None)
    with pytest.raises(ModuleNotFoundError, match=r'pip install ".\[text\]"'):
        kc.data.load_vectors("vectors.bin")
