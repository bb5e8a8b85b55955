"""The text classifier."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from keras_capsules._accents import composed
from keras_capsules._errors import InputError, check_integer, check_number
from keras_capsules._tokens import DEFAULT_MAX_LENGTH, vector_rows
from keras_capsules.layers import PrimaryCapsule1D, Routing
from keras_capsules.models.head import FOR_SEQUENCES, class_routing, class_scores, primary_layer
from keras_capsules.models.text_layers import BidirectionalGRU, Tokenizer

_KERAS_SPECIAL_TOKENS = ("", "[UNK]")
_LEARNT_WIDTH = 128
_LEARNT_DEVIATION = 0.1
_TOKEN_DROPOUT = 0.1
# Enough to tell rare tokens apart, and so few that a bucket in use does not give its token away.
_BUCKETS_A_TOKEN, _BUCKETS = 4, (64, 4096)


def hcapsnet(
    vocabulary: Sequence[str],
    num_classes: int,
    *,
    routing: str | Routing = "hyperplane",
    coupling_gradient: bool | None = None,
    embeddings: Any = None,
    train_embeddings: bool | None = None,
    tokens: str = "words",
    max_length: int = DEFAULT_MAX_LENGTH,
    rnn_units: int = 100,
    primary_capsules: int = 8,
    primary_dim: int = 16,
    dropout: float = 0.3,
    name: str = "hcapsnet",
) -> keras.Model:
    """The default text classifier, after Du et al. 2019. It needs the TensorFlow backend.

    A tokeniser, an embedding, a bidirectional GRU, primary capsules over 3-grams, and class
    capsules. Takes raw strings, `(batch,)`, and returns `(batch, num_classes)` scores.

    Args:
        vocabulary: Distinct tokens, as `kc.data.build_vocabulary` returns, whose case is ignored.
            An unknown token is cut to four characters, and hashed if it is still unknown. With
            `embeddings`, all unknown tokens share one row instead.
        num_classes: At least 2.
        routing: A routing's name, or a configured routing layer with `share_weights=True`.
        coupling_gradient: As in `kc.layers.Routing`. By default the routing keeps its own.
        embeddings: Pretrained vectors: gensim `KeyedVectors`, or a matrix with one row for each
            token of `vocabulary`. Without them the model learns its own.
        train_embeddings: The default is to freeze pretrained vectors.
        tokens: `"words"`, `"characters"`, or overlapping k-mers such as `"6-mers"`.
        max_length: Tokens after this many are ignored, which bounds time and memory.
        rnn_units: The GRU's width in each direction.
        primary_capsules: Capsule types at each token.
        primary_dim: Their width.
        dropout: The rate before and after the GRU.
        name: The model's name.

    Examples:
        >>> model = kc.models.hcapsnet(["good", "bad", "film"], 2)
        >>> model.predict(np.array(["A good film!", ""], dtype=object), verbose=0).shape
        (2, 2)
    """
    if keras.config.backend() != "tensorflow":
        raise InputError("hcapsnet needs TensorFlow's string ops. Set KERAS_BACKEND=tensorflow.")
    head = class_routing("hcapsnet", routing, num_classes, coupling_gradient, FOR_SEQUENCES)
    if not head.share_weights:
        raise InputError("Texts vary in length, so `routing` needs `share_weights=True`.")
    dropout = check_number("dropout", dropout, 0, 0.99)
    given = _check_vocabulary(vocabulary)
    lower = [token if token in _KERAS_SPECIAL_TOKENS else token.lower() for token in given]
    spelt = [token.decode() for token in composed(np.array(lower, object)).numpy()] if given else []
    # Of tokens that are two ways to type one word, the first in lower case counts.
    order = sorted(range(len(given)), key=lambda row: given[row] != lower[row])
    rows = {spelt[row]: row for row in reversed(order)}
    kept = sorted(row for token, row in rows.items() if token not in _KERAS_SPECIAL_TOKENS)
    if not kept:
        raise InputError("`vocabulary` has no tokens. Check that the texts are not all empty.")
    buckets = int(np.clip(_BUCKETS_A_TOKEN * len(kept), *_BUCKETS)) if embeddings is None else 1
    table = embedding_table(lower, embeddings)[kept]
    # Padding and unknown tokens start at zero, which is what dropping a token trains for.
    table = np.pad(table, [(1 + buckets, 0), (0, 0)])
    if buckets > 1:  # A text of nothing but zeros has no gradient, so it would never be learnt.
        table[1 : 1 + buckets] = embedding_table([""] * buckets, None) / 10
    trainable = embeddings is None if train_embeddings is None else train_embeddings

    text = keras.Input((), dtype="string", name="text")
    ids = Tokenizer(
        [spelt[row] for row in kept], tokens, max_length, buckets, compose=True, name="tokenizer"
    )(text)
    embedding = keras.layers.Embedding(
        *table.shape, "zeros", mask_zero=True, trainable=trainable, name="embedding"
    )
    x = embedding(ids)
    embedding.set_weights([table])
    x = keras.layers.Dropout(_TOKEN_DROPOUT, noise_shape=(None, None, 1), name="drop_tokens")(x)
    x = keras.layers.Dropout(dropout, name="embedding_dropout")(x)
    x = BidirectionalGRU(check_integer("rnn_units", rnn_units), name="rnn")(x)
    x = keras.layers.Dropout(dropout, name="rnn_dropout")(x)
    x = primary_layer(PrimaryCapsule1D, primary_capsules, primary_dim, 3)(x)
    return keras.Model(text, class_scores(head(x)), name=name)


def _check_vocabulary(vocabulary: Sequence[str]) -> list[str]:
    tokens: list[Any] = list(vocabulary) if hasattr(vocabulary, "__iter__") else [vocabulary]
    if isinstance(vocabulary, str) or not all(isinstance(token, str) for token in tokens):
        raise InputError(
            "`vocabulary` must be a list of tokens. `kc.data.build_vocabulary(texts)` makes one."
        )
    if repeated := [token for token, count in Counter(tokens).items() if count > 1]:
        raise InputError(
            f"`vocabulary` holds {repeated[0]!r} more than once. List each token once."
        )
    return list(map(str, tokens))


def embedding_table(vocabulary: list[str], embeddings: Any) -> np.ndarray:
    def random_rows(width: int, deviation: float) -> np.ndarray:
        return keras.random.normal((len(vocabulary), width), 0.0, deviation, "float32").numpy()

    if embeddings is None:
        return random_rows(_LEARNT_WIDTH, _LEARNT_DEVIATION)
    if hasattr(embeddings, "key_to_index"):
        row_of = vector_rows(embeddings)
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
