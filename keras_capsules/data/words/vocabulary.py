"""Choosing the tokens that a text model knows."""

import sys
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, pairwise
from typing import Any, NamedTuple

import tensorflow as tf

from keras_capsules._embeddings import vector_rows
from keras_capsules._errors import check_integer
from keras_capsules._tokens import check_tokens, own_ngrams, pair, split
from keras_capsules.data.texts import canonical, check_texts

DEFAULT_LIMIT = 50_000
_CHUNK = 4096
_FEWEST_TOKENS_TO_JUDGE = 50
_MOSTLY_UNIQUE = 0.5
_FEWEST_TEXTS_FOR_A_PAIR = 10
# A vocabulary cannot be empty, although a model can learn from hashed tokens alone.
_PLACEHOLDER = "[unk]"


class TokenCounts(NamedTuple):
    """How often each token occurs, and those that two or more different texts have."""

    counts: Counter[str]
    shared: set[str]


def build_vocabulary(
    texts: Sequence[str], *, tokens: str = "words", vectors: Any = None, limit: int = DEFAULT_LIMIT
) -> list[str]:
    """Returns the tokens for `kc.layers.Tokenizer` or `kc.models.hcapsnet`, commonest first.

    The vocabulary is saved with the model. For privacy, it omits a token that occurs in only one
    text, unless that token has a vector. Equally common tokens are sorted alphabetically.

    Args:
        texts: The training texts, and no others.
        tokens: `"words"`, `"characters"`, or k-mers such as `"6-mers"`.
        vectors: Gensim `KeyedVectors`. The words of their first rows are added, so that words
            absent from training still count at prediction time.
        limit: The most tokens to take from the texts, and the most rows to take from `vectors`.

    Examples:
        >>> kc.data.build_vocabulary(["It isn't bad.", "Bad, bad!", "It is good."])
        ['bad', '.', 'is', 'it']
    """
    return choose_vocabulary(count_tokens(texts, tokens), tokens, vectors, limit)


def build_ngrams(
    texts: Sequence[str], *, tokens: str = "words", limit: int = DEFAULT_LIMIT
) -> list[str]:
    """Returns the vocabulary for `kc.models.ngram_capsnet`, commonest first.

    It holds words, runs of their characters, and pairs of words. It is saved with the model, so
    for privacy it omits any that occurs in only one text. It also omits a pair unless each of its
    words is in ten texts, because pairs of rare words could be joined into their sentence.

    Args:
        texts: The training texts, and no others.
        tokens: As in `build_vocabulary`.
        limit: The most n-grams to take.

    Examples:
        >>> kc.data.build_ngrams(["No.", "No!"])
        ['<', '<n', '<no>', '>', 'n', 'no', 'o', 'o>']
    """
    split_texts = [list(map(sys.intern, x)) for x in _split_each(_distinct(texts), tokens)]
    _warn_if_mostly_unique(Counter(chain.from_iterable(split_texts)), tokens)
    words = Counter(chain.from_iterable(map(set, split_texts)))
    rows = own_ngrams(tf.constant(list(words), tf.string)).numpy()
    own = {
        word: {sys.intern(x.decode()) for x in row if not x.endswith(b" ")}
        for word, row in zip(words, rows, strict=True)
    }
    common = {"", *(word for word, count in words.items() if count >= _FEWEST_TEXTS_FOR_A_PAIR)}
    counts: Counter[str] = Counter()
    for text in split_texts:
        pairs = {pair(*two) for two in pairwise(["", *text]) if common.issuperset(two)}
        counts.update(pairs.union(*map(own.__getitem__, text)))
    ranked = sorted((x for x in counts if counts[x] > 1), key=lambda x: (-counts[x], x))
    return ranked[: check_integer("limit", limit)] or [_PLACEHOLDER] * bool(words)


def _distinct(texts: Sequence[str]) -> list[str]:
    """Copies of a text count once, however they are spaced."""
    return list({canonical(text).replace(" ", ""): text for text in check_texts(texts)}.values())


def count_tokens(texts: Sequence[str], tokens: str, compose: bool = True) -> TokenCounts:
    counts: Counter[str] = Counter()
    shared: set[str] = set()
    for pieces in _split_each(_distinct(texts), tokens, compose):
        shared.update(token for token in pieces if token in counts)
        counts.update(pieces)
    _warn_if_mostly_unique(counts, tokens)
    return TokenCounts(counts, shared)


def _warn_if_mostly_unique(counts: Counter[str], tokens: str) -> None:
    # Weighed by length, so that the commas between unbroken Chinese clauses do not hide them.
    once = sum(len(token) for token, count in counts.items() if count == 1)
    share = once / max(1, sum(len(token) * count for token, count in counts.items()))
    if counts.total() >= _FEWEST_TOKENS_TO_JUDGE and share > _MOSTLY_UNIQUE:
        warnings.warn(
            f"{share:.0%} of the text is in {tokens} that occur only once, which teach a model "
            "little. For text without spaces, use --tokens characters; for DNA, short k-mers such "
            "as --tokens 4-mers (`tokens=`).",
            stacklevel=4,
        )


def choose_vocabulary(found: TokenCounts, tokens: str, vectors: Any, limit: int) -> list[str]:
    ranked = sorted(found.counts, key=lambda token: (-found.counts[token], token))
    rows = {} if vectors is None else vector_rows(vectors)
    own = [token for token in ranked if token in found.shared or token in rows]
    own = own[: check_integer("limit", limit)]
    first = [word for word, row in rows.items() if row < limit and word.isprintable()]
    # The tokeniser never yields an entry such as "e-mail" or "new_york" whole.
    whole = [w for w, parts in zip(first, _split_each(first, tokens), strict=True) if parts == [w]]
    # One text's words stand among the others of the vectors, where they do not stand out.
    public = sorted({*own, *whole} - found.shared, key=lambda word: (rows[word], word))
    chosen = dict.fromkeys([token for token in own + whole if token in found.shared] + public)
    return list(chosen) or [_PLACEHOLDER] * bool(ranked)


def _split_each(texts: list[str], tokens: str, compose: bool = True) -> Iterator[list[str]]:
    check_tokens(tokens)
    for start in range(0, len(texts), _CHUNK):
        pieces = split(tf.constant(texts[start : start + _CHUNK], tf.string), tokens, compose)
        flat = [token.decode() for token in pieces.flat_values.numpy()]
        yield from (flat[begin:end] for begin, end in pairwise(pieces.row_splits.numpy()))
