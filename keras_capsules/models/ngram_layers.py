"""The first layers of `ngram_capsnet`, which read each word as the sum of its n-grams."""

from typing import Any

import keras

from keras_capsules._tokens import NGRAMS_A_WORD, own_ngrams, pair, split
from keras_capsules._types import Shape, Tensor
from keras_capsules.layers.tokenizer import FIRST_TOKEN_ID, Tokenizer

_GAIN = 0.3


@keras.saving.register_keras_serializable(package="keras_capsules")
class NGramTokenizer(Tokenizer):
    """Turns strings, `(batch,)`, into the ids of each word's n-grams, `(batch, steps, n-grams)`."""

    def token_ids(self, texts: Tensor) -> Tensor:
        import tensorflow as tf  # Here, since the package imports without TensorFlow.

        words = split(texts, self.tokens, self.compose)
        flat, is_first = words.flat_values, tf.equal(tf.ragged.range(words.row_lengths()).values, 0)
        distinct, places = tf.unique(flat)
        own = tf.gather(tf.cast(self.lookup(own_ngrams(distinct)), tf.int32), places)
        pairs = self.lookup(pair(tf.where(is_first, "", tf.concat([[""], flat], 0)[:-1]), flat))
        return words.with_flat_values(tf.concat([own, tf.cast(pairs[:, None], tf.int32)], axis=1))

    def compute_output_spec(self, texts: keras.KerasTensor) -> keras.KerasTensor:
        return keras.KerasTensor((texts.shape[0], None, NGRAMS_A_WORD), "int32")


@keras.saving.register_keras_serializable(package="keras_capsules")
class NGramEmbedding(keras.layers.Embedding):
    """Adds up the rows of each word's known n-grams, of which training hides a share, `dropout`.

    The sums are scaled so that their mean over a text is as long for a long text as for a short.
    """

    def __init__(self, input_dim: int, output_dim: int, dropout: float, **kwargs: Any) -> None:
        super().__init__(input_dim, output_dim, **kwargs | {"mask_zero": True})
        self.dropout, self.seed = dropout, keras.random.SeedGenerator()

    def call(self, ids: Tensor, training: bool | None = None) -> Tensor:
        import tensorflow as tf

        is_read, kept = ids >= FIRST_TOKEN_ID, 1 - self.dropout if training else 1
        if kept < 1:
            is_read &= keras.random.uniform(tf.shape(ids), seed=self.seed) < kept
        batch, steps, width = tf.unstack(tf.shape(ids), 3)
        # Most places hold no known n-gram, so gathering all their rows would take far longer.
        places = tf.cast(tf.where(tf.reshape(is_read, [-1]))[:, 0], tf.int32)
        rows = tf.gather(tf.reshape(ids, [-1]), places)
        table = keras.ops.convert_to_tensor(self.embeddings)
        sums = tf.sparse.segment_sum(table, rows, places // width, num_segments=batch * steps)
        words, read = (
            tf.math.count_nonzero(x, axis=(1, 2), keepdims=True, dtype=tf.float32)
            for x in (ids[..., :1], is_read)
        )
        scale = _GAIN * words * tf.math.rsqrt(tf.maximum(read, 1) * kept)
        sums = tf.reshape(sums, (batch, steps, self.output_dim))
        return tf.cast(sums * tf.cast(scale, sums.dtype), self.compute_dtype)

    def compute_mask(self, ids: Tensor, mask: Tensor | None = None) -> Tensor:
        return keras.ops.not_equal(ids[..., 0], 0)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:2], self.output_dim)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "dropout": self.dropout}


def reads_ngrams(model: keras.Model) -> bool:
    return any(isinstance(layer, NGramEmbedding) for layer in model.layers)
