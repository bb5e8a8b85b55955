"""The rows that an embedding starts from: word vectors, or random ones."""

import unicodedata
from typing import Any

import keras
import numpy as np

from keras_capsules._errors import InputError
from keras_capsules._types import Tensor

_LEARNT_WIDTH = 128
_LEARNT_DEVIATION = 0.1


def vector_rows(vectors: Tensor) -> dict[str, int]:
    """The row of each lower-case word in gensim `KeyedVectors`: its own, or a cased form's."""
    keys = {key: row for key, row in vectors.key_to_index.items() if isinstance(key, str)}
    rows: dict[str, int] = {}
    for key, row in keys.items():
        word = unicodedata.normalize("NFC", key.lower())
        rows.setdefault(word, keys.get(word, row))
        rows.setdefault(key.lower(), keys.get(key.lower(), row))
    return rows


def embedding_table(vocabulary: list[str], embeddings: Any) -> np.ndarray:
    def random_rows(width: int, deviation: float) -> np.ndarray:
        return keras.random.normal((len(vocabulary), width), 0.0, deviation, "float32").numpy()

    if embeddings is None:
        return random_rows(_LEARNT_WIDTH, _LEARNT_DEVIATION)
    if hasattr(embeddings, "key_to_index"):
        row_of = embeddings.key_to_index | vector_rows(embeddings)
        rows = np.array([row_of.get(token, -1) for token in vocabulary])
        table = random_rows(embeddings.vector_size, float(embeddings.vectors[:1000].std()) / 2)
        table[rows >= 0] = embeddings.vectors[rows[rows >= 0]]
    else:
        table = np.asarray(embeddings)
    if table.ndim != 2 or len(table) != len(vocabulary) or not np.isfinite(table).all():
        raise InputError(
            f"`embeddings` must be KeyedVectors, or a finite matrix with one row for each of the "
            f"{len(vocabulary):,} tokens. To read a file, use `kc.data.load_vectors`. "
            f"Received: shape={table.shape}"
        )
    return table.astype("float32", copy=False)
