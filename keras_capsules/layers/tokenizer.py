"""From strings to ids, inside the model."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from keras_capsules._accents import composed
from keras_capsules._errors import InputError, check_integer
from keras_capsules._sublayers import ParentLayer
from keras_capsules._tokens import (
    DEFAULT_MAX_LENGTH,
    SPECIAL_TOKENS,
    check_tokens,
    padded,
    split,
    stems,
)
from keras_capsules._types import Shape, Tensor
from keras_capsules.layers.configs import arguments

# Id 0 is padding, and 1 an unknown token. Further buckets for those come before the known ones.
FIRST_TOKEN_ID = 2


class TokenIds(ParentLayer):
    """Strings, `(batch,)`, to the ids of their first `max_length` tokens, padded on the right."""

    max_length: int
    # The most that `max_length` could be.
    limit: int | None = None

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.supports_jit = False  # XLA has no strings.

    def token_ids(self, texts: Tensor) -> Tensor:
        """All the ids, ragged."""
        raise NotImplementedError

    def call(self, texts: Tensor) -> Tensor:
        return padded(self.token_ids(keras.ops.reshape(texts, (-1,)))[:, : self.max_length])

    def compute_output_spec(self, texts: keras.KerasTensor) -> keras.KerasTensor:
        return keras.KerasTensor((texts.shape[0], None), "int32")


@keras.saving.register_keras_serializable(package="keras_capsules")
class Tokenizer(TokenIds):
    """Turns strings, `(batch,)`, into ids, `(batch, steps)`. It needs the TensorFlow backend.

    It lowers the case, and parts punctuation and endings such as "n't" from their words, as word
    vectors do. Each batch is padded with 0 to its longest text, so follow it with
    `Embedding(tokenizer.vocabulary_size(), width, mask_zero=True)`. An unknown token is 1, and
    `vocabulary[i]` is `2 + i`. It works in a model, in tf.data and in a SavedModel.

    Args:
        vocabulary: Distinct tokens, as `kc.data.build_vocabulary` returns, whose case is ignored.
            Keras's own `""` and `"[UNK]"` are left out. It is saved with the model.
        tokens: `"words"`, `"characters"`, or overlapping k-mers such as `"6-mers"`.
        max_length: Tokens after this many are ignored.
        buckets: How many ids unknown tokens share, before those of the vocabulary. With several,
            such a token is cut to four characters, and hashed if it is still unknown.
        compose: Read a letter and its accents as one character, however they were typed. With
            `False`, the vocabulary is also taken as it is spelt, so give it in lower case.

    Examples:
        >>> tokenizer = kc.layers.Tokenizer(["good", "is", "n't"])
        >>> tokenizer(["It isn't good", "Good!"]).numpy().tolist()
        [[1, 3, 4, 2], [2, 1, 0, 0]]
    """

    def __init__(
        self,
        vocabulary: Sequence[str],
        tokens: str = "words",
        max_length: int = DEFAULT_MAX_LENGTH,
        buckets: int = 1,
        compose: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.tokens, self.compose = check_tokens(tokens), bool(compose)
        self.max_length = check_integer("max_length", max_length)
        self.buckets = check_integer("buckets", buckets)
        if isinstance(vocabulary, dict | set | frozenset):  # A dict's own ids would be lost.
            raise InputError(
                "`vocabulary` must be a list of tokens, in the order of their ids. "
                f"Received a {type(vocabulary).__name__}."
            )
        known = [token for token in check_vocabulary(vocabulary) if token not in SPECIAL_TOKENS]
        if compose:  # A second form of a token is never matched, but it keeps its place.
            given, spelt = set(known), spellings(known)
            known = [x if spelt.get(at, x) in given else spelt[at] for at, x in enumerate(known)]
        # Given to the constructor, a vocabulary is saved in the config. Otherwise Keras would
        # write it to a file in the locale's encoding, and split it at characters such as U+0085.
        self.lookup = keras.layers.StringLookup(
            vocabulary=known, mask_token="", num_oov_indices=self.buckets, name="lookup"
        )

    def get_vocabulary(self) -> list[str]:
        """The token of each id, with `""` for padding and `"[UNK]"` for unknown tokens."""
        padding, unknown = SPECIAL_TOKENS
        return [padding, *[unknown] * self.buckets, *self.lookup.get_config()["vocabulary"]]

    def vocabulary_size(self) -> int:
        """The number of ids, which is an embedding's `input_dim`."""
        return int(self.lookup.vocabulary_size())

    def __call__(self, texts: Any, **kwargs: Any) -> Tensor:
        if not isinstance(texts, keras.KerasTensor) and not keras.ops.is_tensor(texts):
            texts = np.asarray(texts, object)  # Keras converts neither lists nor NumPy's strings.
            if not all(isinstance(text, str | bytes) for text in texts.flat):
                raise InputError("Tokenizer takes strings. Replace a missing text with ''.")
            texts = keras.ops.convert_to_tensor(texts, "string")
        # A tensor of TensorFlow's may have an unknown rank.
        shape = (None,) if getattr(texts.shape, "rank", 1) is None else tuple(texts.shape)
        if texts.dtype != "string" or not shape or shape[1:] not in ((), (1,)):
            raise InputError(
                "Tokenizer takes a batch of whole texts, as from `keras.Input((), dtype='string')`."
                f" In tf.data, call `batch` first. Received: {shape=}, dtype={texts.dtype!r}"
            )
        return super().__call__(texts, **kwargs)

    def build(self, input_shape: Shape) -> None:
        self.lookup.build((None,))

    def token_ids(self, texts: Tensor) -> Tensor:
        pieces = split(texts, self.tokens, self.compose)
        ids = self.lookup(pieces.flat_values)
        if self.buckets > 1:
            ids = keras.ops.where(ids > self.buckets, ids, self.lookup(stems(pieces.flat_values)))
        return pieces.with_flat_values(keras.ops.cast(ids, "int32"))

    def get_config(self) -> dict[str, Any]:
        vocabulary = self.lookup.get_config()["vocabulary"]
        return super().get_config() | arguments(self, Tokenizer, vocabulary=vocabulary)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Tokenizer":
        return cls(**{"compose": False, **config})  # Models older than that key did not compose.


def check_vocabulary(vocabulary: Sequence[str]) -> list[str]:
    if keras.config.backend() != "tensorflow":
        raise InputError("Texts need TensorFlow's string ops. Set KERAS_BACKEND=tensorflow.")
    is_list = hasattr(vocabulary, "__iter__") and not isinstance(vocabulary, str | bytes)
    tokens: list[Any] = list(vocabulary) if is_list else [None]
    if not all(isinstance(token, str) for token in tokens):
        raise InputError(
            "`vocabulary` must be a list of tokens. `kc.data.build_vocabulary(texts)` makes one."
        )
    if repeated := [token for token, count in Counter(tokens).items() if count > 1]:
        raise InputError(
            f"`vocabulary` holds {repeated[0]!r} more than once. List each token once."
        )
    if set(tokens) <= set(SPECIAL_TOKENS):
        raise InputError("`vocabulary` has no tokens. Check that the texts are not all empty.")
    return list(map(str, tokens))


def spellings(vocabulary: list[str]) -> dict[int, str]:
    """By row, the tokens as `split` spells them. Of two forms, the first in lower case counts."""
    lower = [token.lower() for token in vocabulary]
    spelt = [token.decode() for token in composed(np.array(lower, object)).numpy()]
    rows = [row for row, token in enumerate(vocabulary) if token not in SPECIAL_TOKENS]
    rows.sort(key=lambda row: vocabulary[row] != lower[row])
    first = {spelt[row]: row for row in reversed(rows)}
    return {row: spelt[row] for row in sorted(first.values())}
