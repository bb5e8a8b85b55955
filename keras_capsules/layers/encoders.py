"""The private layers that run a pretrained text encoder. They are stored in users' files."""

from typing import Any

import keras
from keras import ops

from keras_capsules._errors import check_integer
from keras_capsules._tokens import as_bert_reads, valid
from keras_capsules._types import Shape, Tensor
from keras_capsules.layers.text import TokenIds


@keras.saving.register_keras_serializable(package="keras_capsules")
class PieceTokenizer(TokenIds):
    """Splits texts with a KerasHub tokeniser. Each id is its own plus 1, so that 0 is padding.

    Args:
        pieces: KerasHub's tokeniser.
        max_length: The most pieces to read of a text.
        limit: The most that the encoder could read.
        bert_lowercase: For BERT's tokenisers, whether to lower the case. Otherwise `None`.
    """

    def __init__(
        self, pieces: Any, max_length: int, limit: int, bert_lowercase: bool | None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.pieces, self.limit, self.bert_lowercase = pieces, limit, bert_lowercase
        self.max_length = min(check_integer("max_length", max_length), limit)

    def build(self, input_shape: Shape) -> None:
        import tensorflow as tf

        self.pieces.build(input_shape)
        # Outside a graph KerasHub follows other rules, in Python, than an export would.
        spec = tf.TensorSpec((None,), tf.string)
        self._traced = tf.function(self._ids, [spec], autograph=False)

    def token_ids(self, texts: Tensor) -> Tensor:
        return self._traced(texts)

    def _ids(self, texts: Tensor) -> Tensor:
        texts = valid(texts)
        if self.bert_lowercase is not None:
            texts = as_bert_reads(texts, self.bert_lowercase)
        return self.pieces.tokenize(texts) + 1

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "pieces": keras.saving.serialize_keras_object(self.pieces),
            "max_length": self.max_length,
            "limit": self.limit,
            "bert_lowercase": self.bert_lowercase,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "PieceTokenizer":
        return cls(**config | {"pieces": keras.saving.deserialize_keras_object(config["pieces"])})


@keras.saving.register_keras_serializable(package="keras_capsules")
class TextEncoder(keras.layers.Layer):
    """What `PieceTokenizer` returns, `(batch, steps)`, to features `(batch, steps + 2, width)`.

    It puts each text between the tokens `start` and `end`. Padding is masked, and holds zeros.
    """

    def __init__(self, body: keras.Model, start: int, end: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.body, self.start, self.end = body, start, end

    def build(self, input_shape: Shape) -> None:
        """The body is built already."""

    def call(self, ids: Tensor, training: bool | None = None) -> Tensor:
        present = self.compute_mask(ids, None)
        ids = ops.pad(ids, [[0, 0], [1, 0]], constant_values=self.start + 1)
        ids = ops.pad(ids, [[0, 0], [0, 1]])
        given = {
            "token_ids": ops.where(ids > 0, ids - 1, self.end),
            "padding_mask": ops.cast(present, "int32"),
            "segment_ids": ops.zeros_like(ids),
        }
        features = self.body({name: given[name] for name in self.body.input}, training=training)
        return features * ops.cast(present, features.dtype)[..., None]

    def compute_mask(self, ids: Tensor, previous_mask: Tensor | None) -> Tensor:
        return ops.pad(ops.sign(ids), [[0, 0], [2, 0]], constant_values=1) > 0

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[0], None, self.body.output_shape[-1]

    def get_config(self) -> dict[str, Any]:
        body = keras.saving.serialize_keras_object(self.body)
        return {**super().get_config(), "body": body, "start": self.start, "end": self.end}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "TextEncoder":
        return cls(**config | {"body": keras.saving.deserialize_keras_object(config["body"])})
