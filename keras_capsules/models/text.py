"""The recurrent classifier of texts."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from keras_capsules._embeddings import embedding_table
from keras_capsules._errors import check_integer, check_number
from keras_capsules._tokens import DEFAULT_MAX_LENGTH
from keras_capsules.layers import PrimaryCapsule1D, Routing
from keras_capsules.layers.tokenizer import Tokenizer, check_vocabulary, spellings
from keras_capsules.models.head import FOR_SEQUENCES, class_scores, primary_layer, text_routing
from keras_capsules.models.text_layers import BidirectionalGRU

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
    """The default text classifier with word vectors, after Du et al. 2019. It needs TensorFlow.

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
    given = check_vocabulary(vocabulary)
    head = text_routing("hcapsnet", routing, num_classes, coupling_gradient, FOR_SEQUENCES)
    dropout = check_number("dropout", dropout, 0, 0.99)
    kept = spellings(given)
    buckets = int(np.clip(_BUCKETS_A_TOKEN * len(kept), *_BUCKETS)) if embeddings is None else 1
    table = embedding_table([token.lower() for token in given], embeddings)[list(kept)]
    # Padding and unknown tokens start at zero, which is what dropping a token trains for.
    table = np.pad(table, [(1 + buckets, 0), (0, 0)])
    if buckets > 1:  # A text of nothing but zeros has no gradient, so it would never be learnt.
        table[1 : 1 + buckets] = embedding_table([""] * buckets, None) / 10
    trainable = embeddings is None if train_embeddings is None else train_embeddings

    text = keras.Input((), dtype="string", name="text")
    ids = Tokenizer(list(kept.values()), tokens, max_length, buckets, name="tokenizer")(text)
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
