"""Unicode's composition (NFC) in stock TensorFlow ops, which have none of their own.

It makes one character of a letter and the accents after it. It does not sort those that remain.
"""

import unicodedata
from functools import cache, partial
from typing import Any

import numpy as np

from keras_capsules._types import Tensor

_PLANE, _CODES, _MOST_ACCENTS, _MOST_PARTS = 0x10000, 0x110000, 3, 3
# A Korean syllable takes its last consonant by arithmetic, which spares the table 10,773 pairs.
_SYLLABLES, _BEFORE_CONSONANTS, _ENDINGS = range(0xAC00, 0xD7A4, 28), 0x11A7, 28
# Composition changes no text that is made of these.
_BEFORE_ACCENTS = r"[\x{1}-\x{2FF}]*"
_Table = tuple[np.ndarray, np.ndarray]


def composed(texts: Tensor) -> Tensor:
    """Takes and returns `(batch,)` strings."""
    import tensorflow as tf  # Here, since the package imports without TensorFlow.

    # Most texts have nothing to compose, and this is the slowest step of tokenising.
    rows = tf.where(~tf.strings.regex_full_match(texts, _BEFORE_ACCENTS))
    return tf.tensor_scatter_nd_update(texts, rows, _composed(tf.gather_nd(texts, rows)))


def _composed(texts: Tensor) -> Tensor:
    import tensorflow as tf

    def look_up(keys: Tensor, known: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        at = tf.searchsorted(known[:-1], keys)
        return tf.gather(known, at) == keys, tf.gather(values, at)

    singles, pairs = (list(map(tf.constant, table)) for table in _tables())
    decoded = tf.strings.unicode_decode(texts, "UTF-8")
    codes = tf.cast(decoded.values, tf.int64)
    found, parts = look_up(codes, *singles)
    parts = tf.where(found[:, None], parts, tf.pad(codes[:, None], [[0, 0], [0, _MOST_PARTS - 1]]))
    codes, rows = parts[parts > 0], tf.gather(decoded.value_rowids(), tf.where(parts > 0)[:, 0])
    for _ in range(_MOST_ACCENTS):
        after = tf.pad(codes, [[0, 1]])[1:] * tf.cast(rows == tf.pad(rows, [[0, 1]])[1:], tf.int64)
        found, joined = look_up(codes * _CODES + after, *pairs)
        ending, syllable = after - _BEFORE_CONSONANTS, codes - _SYLLABLES.start
        ends = (ending > 0) & (ending < _ENDINGS) & (syllable % _ENDINGS == 0)
        ends &= (syllable >= 0) & (codes < _SYLLABLES.stop)
        codes = tf.where(found, joined, tf.where(ends, codes + ending, codes))
        kept = ~tf.pad(found | ends, [[1, 0]])[:-1]
        codes, rows = codes[kept], rows[kept]
    whole = tf.RaggedTensor.from_value_rowids(
        tf.cast(codes, tf.int32), rows, decoded.nrows(), validate=False
    )
    return tf.strings.unicode_encode(whole, "UTF-8")


@cache
def _tables() -> tuple[_Table, _Table]:
    """What replaces a single character, and what a pair. Each table's keys are sorted."""
    nfc, nfd = (partial(unicodedata.normalize, form) for form in ("NFC", "NFD"))
    characters = [c for c in map(chr, range(_PLANE)) if nfd(c) != c]
    singles = {
        ord(c): [*map(ord, nfc(c).ljust(_MOST_PARTS, "\0"))] for c in characters if nfc(c) != c
    }
    pairs = {}
    for whole in characters:
        is_closed_syllable = "\uac00" <= whole <= "\ud7a3" and ord(whole) not in _SYLLABLES
        parts = "" if is_closed_syllable else nfd(whole)
        for last in range(1, len(parts)):  # Any of its accents may have been typed last.
            rest = nfc(parts[:last] + parts[last + 1 :])
            if len(rest) == 1 and nfc(rest + parts[last]) == whole:
                pairs[ord(rest) * _CODES + ord(parts[last])] = ord(whole)

    def table(entries: dict[int, Any]) -> _Table:
        keys = sorted(entries)
        return np.array(keys, "int64"), np.array([entries[key] for key in keys], "int64")

    return table(singles), table(pairs)
