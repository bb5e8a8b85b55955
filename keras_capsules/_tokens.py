"""Splitting text into tokens, in stock TensorFlow ops so that an export can do it too.

Stored models depend on these rules: a change needs a new name or a new key in the config.
"""

import re
from typing import Any

from keras_capsules._accents import composed
from keras_capsules._errors import InputError
from keras_capsules._types import Tensor

DEFAULT_MAX_LENGTH = 256
# What Keras calls padding, and an unknown token.
SPECIAL_TOKENS = ("", "[UNK]")
_K_MERS = re.compile(r"([1-9][0-9]?)-mers")
# Clitics part from their word as in the Penn Treebank, which word vectors and benchmarks follow.
_WORD = r"n't\b|'(?:s|re|ve|ll|d|m)\b|[\p{L}\p{M}\p{N}]+|\S"
# Marks that do not show: byte-order marks, joiners, soft hyphens and emoji variation selectors.
_INVISIBLE = r"[\p{Cf}\x{FE0E}\x{FE0F}]"
_SPACE = r"[\p{Z}\p{Cc}]"
# The start and the length of each run of characters that is read of "<word>".
_RUNS_WITHIN = 12
_RUNS = [(start, size) for size in (1, 2, 4) for start in range(_RUNS_WITHIN - size + 1)]
# Also the word itself, and its pair with the word before.
NGRAMS_A_WORD = len(_RUNS) + 2


def check_tokens(tokens: str) -> str:
    if tokens not in ("words", "characters") and not _K_MERS.fullmatch(str(tokens)):
        raise InputError(
            "`tokens` must be 'words', 'characters' or k-mers, such as '6-mers'. "
            f"Received: tokens={tokens!r}"
        )
    return tokens


def split(texts: Tensor, tokens: str, compose: bool = True) -> Tensor:
    """Turns `(batch,)` strings into a ragged `(batch, None)` tensor of lower-case tokens."""
    import tensorflow as tf  # Here, since the package imports without TensorFlow.

    replace = tf.strings.regex_replace
    texts = replace(tf.strings.lower(valid(texts), encoding="utf-8"), _INVISIBLE, "")
    texts = replace(replace(texts, f"{_SPACE}+", " "), "[‘’]", "'")
    texts = composed(texts) if compose else texts
    if tokens == "words":
        return tf.strings.split(replace(replace(texts, r"n't\b", " n't"), _WORD, r" \0 "))
    if tokens == "characters":
        return tf.strings.unicode_split(tf.strings.strip(texts), "UTF-8")
    letters = tf.strings.unicode_split(replace(texts, " ", ""), "UTF-8")
    width = int(tokens.removesuffix("-mers"))
    return tf.strings.ngrams(letters, width, separator="", preserve_short_sequences=True)


def own_ngrams(words: Tensor) -> Tensor:
    """A row for each word: "<word>", and runs of its characters. Spaces fill those past its end."""
    import tensorflow as tf

    marked = "<" + words[:, None] + ">"
    starts, sizes = zip(*_RUNS, strict=True)
    runs = tf.strings.substr(marked + " " * _RUNS_WITHIN, [starts], [sizes], unit="UTF8_CHAR")
    return tf.concat([marked, runs], axis=1)


def pair(before: Any, word: Any) -> Any:
    """Of strings, or of tensors of them. An empty string stands before a text's first word."""
    return before + " " + word


def stems(tokens: Tensor) -> Tensor:
    """The first four characters, which the forms of a word often share."""
    import tensorflow as tf

    return tf.strings.substr(tokens, 0, 4, unit="UTF8_CHAR")


def is_blank(texts: Tensor) -> Tensor:
    """Whether each text has nothing but white space and marks that do not show."""
    import tensorflow as tf

    return tf.strings.regex_full_match(valid(texts), f"(?:{_SPACE}|{_INVISIBLE})*")


def valid(texts: Tensor) -> Tensor:
    """A request to a server may hold bytes that are not UTF-8."""
    import tensorflow as tf

    return tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8", errors="replace")


def as_bert_reads(texts: Tensor, lowercase: bool) -> Tensor:
    """The cleaning that Hugging Face's BERT tokenisers begin with."""
    import tensorflow as tf

    replace = tf.strings.regex_replace
    texts = replace(replace(texts, r"[\t\n\r\p{Z}]", " "), r"[\p{C}\x{FFFD}]", "")
    # They lower one letter at a time, which never gives the sigma that ends a word.
    return tf.strings.lower(replace(texts, "Σ", "σ"), encoding="utf-8") if lowercase else texts


def padded(ids: Tensor) -> Tensor:
    """Ragged ids padded on the right with 0, to at least one step, which an RNN needs."""
    import tensorflow as tf

    dense = ids.to_tensor()
    missing = tf.maximum(1 - tf.shape(dense)[1], 0)
    return tf.pad(dense, [[0, 0], [0, missing], *[[0, 0]] * (len(dense.shape) - 2)])
