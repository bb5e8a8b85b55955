"""The layers of `hcapsnet` that come before its capsules."""

from collections.abc import Sequence
from typing import Any

import keras

from keras_capsules._errors import check_integer
from keras_capsules._sublayers import ParentLayer
from keras_capsules._tokens import check_tokens, padded, split, stems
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
    """Splits texts by our own rules, and looks the tokens up in `vocabulary`.

    With several `buckets`, another token is read as its stem, which is hashed into them unless it
    is known. With `compose`, a letter and its accents are one character however they were typed.
    """

    def __init__(
        self,
        vocabulary: Sequence[str],
        tokens: str,
        max_length: int,
        buckets: int = 1,
        compose: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.tokens, self.buckets, self.compose = check_tokens(tokens), buckets, compose
        self.max_length = check_integer("max_length", max_length)
        # Given to the constructor, a vocabulary is saved in the config. Otherwise Keras would
        # write it to a file in the locale's encoding, and split it at characters such as U+0085.
        self.lookup = keras.layers.StringLookup(
            vocabulary=list(vocabulary), mask_token="", num_oov_indices=buckets, name="lookup"
        )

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


@keras.saving.register_keras_serializable(package="keras_capsules")
class BidirectionalGRU(ParentLayer):
    """Keras's own, wrapped because Keras 3.16 drops the mask after an RNN.

    On a GPU it trains with cuDNN, and Keras then leaves XLA off. It never predicts with cuDNN,
    whose op would be written into an export, which a server without a GPU cannot run.
    """

    def __init__(self, units: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units = units
        self.supports_masking = True
        forward, backward = (
            keras.layers.GRU(
                units,
                return_sequences=True,
                go_backwards=name == "backward",
                dtype=self.dtype_policy,
                name=name,
            )
            for name in ("forward", "backward")
        )
        forward.supports_masking = backward.supports_masking = True  # Or Keras warns.
        self.forward_rnn, self.backward_rnn = forward, backward

    def build(self, input_shape: Shape) -> None:
        self.forward_rnn.build(input_shape)
        self.backward_rnn.build(input_shape)

    def call(
        self, inputs: Tensor, mask: Tensor | None = None, training: bool | None = None
    ) -> Tensor:
        self.forward_rnn.use_cudnn = self.backward_rnn.use_cudnn = "auto" if training else False
        if training and mask is not None:
            # cuDNN refuses an empty text. The step that this lets in is masked again afterwards.
            mask = keras.ops.pad(mask[:, 1:], [[0, 0], [1, 0]], constant_values=True)
        backward = keras.ops.flip(self.backward_rnn(inputs, mask=mask), axis=1)
        return keras.ops.concatenate([self.forward_rnn(inputs, mask=mask), backward], axis=-1)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:2], 2 * self.units)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "units": self.units}
