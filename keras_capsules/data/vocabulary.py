"""Choosing the tokens that a text model knows."""

import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf

from keras_capsules._errors import check_integer
from keras_capsules._tokens import check_tokens, split, vector_rows
from keras_capsules.data.texts import check_texts

DEFAULT_LIMIT = 50_000
_CHUNK = 4096
_FEWEST_TOKENS_TO_JUDGE = 50
_MOSTLY_UNIQUE = 0.5


def build_vocabulary(
    texts: Sequence[str], *, tokens: str = "words", vectors: Any = None, limit: int = DEFAULT_LIMIT
) -> list[str]:
    """Returns the tokens for `kc.models.hcapsnet`, commonest first.

    Args:
        texts: The training texts, and no others.
        tokens: `"words"`, `"characters"`, or k-mers such as `"6-mers"`.
        vectors: Gensim `KeyedVectors`. The words of their first rows are added, so that words
            absent from training still count at prediction time. Tokens seen once that have no
            vector are left out.
        limit: The most tokens to take from the texts, and the most rows to take from `vectors`.

    Example:
        >>> kc.data.build_vocabulary(["It isn't bad.", "Bad!"])
        ['bad', 'it', 'is', "n't", '.', '!']
    """
    return choose_vocabulary(count_tokens(texts, tokens), tokens, vectors, limit)


def count_tokens(texts: Sequence[str], tokens: str) -> Counter[str]:
    counts: Counter[bytes] = Counter()
    for pieces in _split_in_chunks(check_texts(texts), check_tokens(tokens)):
        counts.update(pieces.flat_values.numpy())
    found = Counter({token.decode(): count for token, count in counts.items()})
    _warn_if_mostly_unique(found, tokens)
    return found


def choose_vocabulary(counts: Counter[str], tokens: str, vectors: Any, limit: int) -> list[str]:
    seen = [token for token, _ in counts.most_common(check_integer("limit", limit))]
    if vectors is None:
        return seen
    rows = vector_rows(vectors)
    first = [word for word, row in rows.items() if row < limit and word.isprintable()]
    pieces = [row for chunk in _split_in_chunks(first, tokens) for row in chunk.to_list()]
    # The tokeniser never yields an entry such as "e-mail" or "new_york" whole.
    whole = [word for word, parts in zip(first, pieces, strict=True) if parts == [word.encode()]]
    useful = [token for token in seen if token in rows or counts[token] > 1]
    return list(dict.fromkeys(useful + whole))


def _split_in_chunks(texts: Any, tokens: str) -> Iterator[tf.RaggedTensor]:
    for start in range(0, len(texts), _CHUNK):
        yield split(tf.constant(texts[start : start + _CHUNK], tf.string), tokens)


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
