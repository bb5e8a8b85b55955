"""The layers that run a pretrained encoder."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import keras
from keras import ops

from keras_capsules._errors import InputError, check_integer
from keras_capsules._sublayers import flat_layers, sublayers
from keras_capsules._tokens import as_bert_reads, valid
from keras_capsules._types import Shape, Tensor
from keras_capsules.layers.configs import arguments
from keras_capsules.layers.tokenizer import TokenIds


@keras.saving.register_keras_serializable(package="keras_capsules")
class PieceTokenizer(TokenIds):
    """Splits texts with a KerasHub tokeniser. Each id is its own plus 1, so that 0 is padding.

    Args:
        pieces: KerasHub's tokeniser.
        max_length: The most pieces to read, those of the prefix included.
        limit: The most that the encoder could read.
        bert_lowercase: For BERT's tokenisers, whether to lower the case. Otherwise `None`.
        prefix: What is put before every text.
    """

    def __init__(
        self,
        pieces: Any,
        max_length: int,
        limit: int,
        bert_lowercase: bool | None,
        prefix: str = "",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if not isinstance(prefix, str):
            raise InputError(f"`prefix` must be a string. Received: prefix={prefix!r}")
        self.pieces, self.limit, self.bert_lowercase = pieces, limit, bert_lowercase
        self.max_length = min(check_integer("max_length", max_length), limit)
        self.prefix = prefix

    def build(self, input_shape: Shape) -> None:
        import tensorflow as tf

        self.pieces.build(input_shape)
        # Outside a graph KerasHub follows other rules, in Python, than an export would.
        spec = tf.TensorSpec((None,), tf.string)
        self._traced = tf.function(self._ids, [spec], autograph=False)

    def token_ids(self, texts: Tensor) -> Tensor:
        # Called plainly, it would warn of retracing once a search had made five tokenisers.
        return self._traced.get_concrete_function()(texts)

    def _ids(self, texts: Tensor) -> Tensor:
        texts = self.prefix + valid(texts)
        if self.bert_lowercase is not None:
            texts = as_bert_reads(texts, self.bert_lowercase)
        return self.pieces.tokenize(texts) + 1

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | arguments(self, PieceTokenizer)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "PieceTokenizer":
        return cls(**config | {"pieces": keras.saving.deserialize_keras_object(config["pieces"])})


@keras.saving.register_keras_serializable(package="keras_capsules")
class TextEncoder(keras.layers.Layer):
    """What `PieceTokenizer` returns, `(batch, steps)`, to features `(batch, steps + 2, width)`.

    It puts each text between the tokens `start` and `end`. Padding is masked, and holds zeros.
    With a `pooling` of `"cls"` or `"max"`, a text's features are all shifted by one vector, so that
    their mean is that pooled feature. The head and the linear probe both start from the mean.
    """

    def __init__(
        self, body: keras.Model, start: int, end: int, pooling: str = "mean", **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.body, self.start, self.end, self.pooling = body, start, end, pooling
        set_flags(body, [layer.trainable for layer in flat_layers(body)])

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
        kept = ops.cast(present, features.dtype)[..., None]
        if self.pooling != "mean":
            pooled = features[:, :1]
            if self.pooling == "max":
                pooled = ops.max(ops.where(kept > 0, features, pooled), axis=1, keepdims=True)
            shares = kept / ops.sum(kept, axis=1, keepdims=True)
            features += pooled - ops.sum(features * shares, axis=1, keepdims=True)
        return features * kept

    def compute_mask(self, ids: Tensor, previous_mask: Tensor | None) -> Tensor:
        return ops.pad(ops.sign(ids), [[0, 0], [2, 0]], constant_values=1) > 0

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[0], None, self.body.output_shape[-1]

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | arguments(self, TextEncoder)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "TextEncoder":
        return cls(**config | {"body": keras.saving.deserialize_keras_object(config["body"])})


@keras.saving.register_keras_serializable(package="keras_capsules")
class ImageEncoder(keras.Model):
    """Holds a KerasHub backbone, whose own config does not say which of its layers are frozen."""

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "flags": [layer.trainable for layer in flat_layers(self)]}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "ImageEncoder":
        graph = {key: value for key, value in config.items() if key != "flags"}
        with channels_last():  # KerasHub's configs do not say.
            model = super().from_config(graph, custom_objects)
        set_flags(model, config["flags"])
        return model


@contextmanager
def channels_last() -> Iterator[None]:
    """A named backbone takes its format from Keras's setting, when it is built."""
    before = keras.config.image_data_format()
    keras.config.set_image_data_format("channels_last")
    try:
        yield
    finally:
        keras.config.set_image_data_format(before)


def set_flags(model: keras.Model, trainable: Iterable[bool]) -> None:
    """Frees or freezes each of a model's flat layers, with all that it holds."""
    for layer, flag in zip(flat_layers(model), trainable, strict=True):
        # A reloaded block may be frozen while its parts are not, and on TensorFlow a flag that does
        # not change is not passed down.
        for part in (layer, *sublayers(layer)):
            part.trainable = flag
        for weight in layer.weights:
            # KerasHub cannot save DINOv2's once they have been trained.
            if weight.name != "interpolated_position_embeddings":
                continue
            if isinstance(model, ImageEncoder):
                weight.trainable = False
            else:  # Stored checkpoints of such models hold the optimiser's state for them.
                weight.constraint = _Unchanged(weight.numpy())


class _Unchanged(keras.constraints.Constraint):
    def __init__(self, value: Tensor) -> None:
        self.value = value

    def __call__(self, weight: Tensor) -> Tensor:
        return ops.convert_to_tensor(self.value)
