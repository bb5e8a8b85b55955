"""The default classifier of texts without word vectors."""

from collections.abc import Sequence
from typing import Any

import keras

from keras_capsules._errors import check_integer, check_number
from keras_capsules._tokens import DEFAULT_MAX_LENGTH
from keras_capsules.layers import PrimaryCapsule1D, Routing
from keras_capsules.models.head import FOR_SEQUENCES, class_scores, primary_layer, text_routing
from keras_capsules.models.ngram_layers import NGramEmbedding, NGramTokenizer

ROUTING_ARGUMENTS: dict[str, Any] = {**FOR_SEQUENCES, "iterations": 2}
LEARNING_RATE = 1e-3
SPANS = {
    "primary_capsules": [1],
    "primary_dim": [32, 64, 96],
    "dropout": [0.4, 0.5, 0.6, 0.7, 0.8],
    "learning_rate": (5e-4, 8e-3),
}
# With more classes than this, the model learns better when they compete, and at a higher rate.
FEW_CLASSES = 10
# An n-gram that is seldom trained keeps its first row, which would be noise if it were long.
_DEVIATION = 0.001


def ngram_capsnet(
    vocabulary: Sequence[str],
    num_classes: int,
    *,
    routing: str | Routing = "hyperplane",
    coupling_gradient: bool | None = None,
    tokens: str = "words",
    max_length: int = DEFAULT_MAX_LENGTH,
    primary_capsules: int = 1,
    primary_dim: int = 96,
    dropout: float = 0.7,
    name: str = "ngram_capsnet",
) -> keras.Model:
    """The default text classifier without word vectors. It needs the TensorFlow backend.

    A word is the sum of learnt rows for itself, for its pair with the word before, and for runs of
    1, 2 and 4 of its first characters. Each word becomes a primary capsule, and those are routed
    to the classes in two passes. Takes raw strings, `(batch,)`, and returns `(batch, num_classes)`
    scores. With over ten classes and one label a text, `kc.train` gives it
    `LengthCrossentropy(label_smoothing=0.2)`, and otherwise the margin loss.

    Args:
        vocabulary: Distinct n-grams, commonest first, as `kc.data.build_ngrams` returns.
        num_classes: At least 2.
        routing: A routing's name, or a configured routing layer with `share_weights=True`.
        coupling_gradient: As in `kc.layers.Routing`. By default the routing keeps its own.
        tokens: As in `hcapsnet`.
        max_length: Words after this many are ignored, which bounds time and memory.
        primary_capsules: Capsule types at each word.
        primary_dim: Their width, and that of an n-gram's row.
        dropout: The share of the n-grams that each training step hides.
        name: The model's name.

    Examples:
        >>> model = kc.models.ngram_capsnet(kc.data.build_ngrams(["good film", "bad film"]), 2)
        >>> model.predict(np.array(["A good film!", ""], dtype=object), verbose=0).shape
        (2, 2)
    """
    tokenizer = NGramTokenizer(vocabulary, tokens, max_length, name="tokenizer")
    head = text_routing("ngram_capsnet", routing, num_classes, coupling_gradient, ROUTING_ARGUMENTS)
    # The usual squash would square the length of capsules that start so short.
    primary = primary_layer(
        PrimaryCapsule1D, primary_capsules, primary_dim, 1, squash="exponential"
    )
    embedding = NGramEmbedding(
        tokenizer.vocabulary_size(),
        check_integer("primary_dim", primary_dim),
        check_number("dropout", dropout, 0, 0.99),
        embeddings_initializer=keras.initializers.RandomNormal(stddev=_DEVIATION),
        name="embedding",
    )
    text = keras.Input((), dtype="string", name="text")
    return keras.Model(text, class_scores(head(primary(embedding(tokenizer(text))))), name=name)
