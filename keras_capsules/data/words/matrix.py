"""Word vectors, in the order of a tokeniser's ids."""

import os
import warnings
from typing import Any

import numpy as np

from keras_capsules._embeddings import embedding_table, vector_rows
from keras_capsules._errors import InputError
from keras_capsules._tokens import SPECIAL_TOKENS
from keras_capsules.data.words.vectors import load_vectors

POOR_COVERAGE = 0.5


def embedding_matrix(tokenizer: Any, vectors: Any) -> np.ndarray:
    """Returns a float32 row for each of a tokeniser's ids, for the `weights` of an `Embedding`.

    Padding and unknown tokens get zeros. A token without a vector takes that of a cased form, or
    else a short random row, which `keras.utils.set_random_seed` fixes. If most tokens get a random
    row, there is a warning.

    Args:
        tokenizer: A `kc.layers.Tokenizer`, or Keras's `TextVectorization`.
        vectors: Gensim `KeyedVectors`, or the path of a file for `load_vectors`.

    Examples:
        >>> with open("vectors.txt", "w") as file:
        ...     print("good 0.5 1.0", "bad -0.5 1.0", sep="\\n", file=file)
        >>> matrix = kc.data.embedding_matrix(kc.layers.Tokenizer(["bad", "good"]), "vectors.txt")
        >>> matrix.tolist()
        [[0.0, 0.0], [0.0, 0.0], [-0.5, 1.0], [0.5, 1.0]]
        >>> embedding = keras.layers.Embedding(*matrix.shape, weights=matrix, mask_zero=True)
    """
    if not hasattr(tokenizer, "get_vocabulary"):
        raise InputError(
            "`tokenizer` must be a layer such as `kc.layers.Tokenizer(vocabulary)`. "
            f"Received a {type(tokenizer).__name__}."
        )
    tokens, vectors = list(map(str, tokenizer.get_vocabulary())), keyed_vectors(vectors)
    matrix = embedding_table(tokens, vectors)
    matrix[[token in SPECIAL_TOKENS for token in tokens]] = 0
    words = set(tokens).difference(SPECIAL_TOKENS)
    if (covered := len(words & vector_rows(vectors).keys())) < POOR_COVERAGE * len(words):
        warnings.warn(
            f"The vectors cover only {covered:,} of {len(words):,} tokens, and the others get "
            "random rows. Check their language, or let the embedding train.",
            stacklevel=2,
        )
    return matrix


def keyed_vectors(vectors: Any) -> Any:
    """Those that a user gave, or that are in the file that they named."""
    if isinstance(vectors, str | os.PathLike):
        return load_vectors(vectors)
    if not hasattr(vectors, "key_to_index"):
        raise InputError(
            "`vectors` must be a path or gensim KeyedVectors, such as a trained model's `wv`. "
            f"Received a {type(vectors).__name__}."
        )
    return vectors
