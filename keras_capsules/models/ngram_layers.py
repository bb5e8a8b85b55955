"""The first layers of `ngram_capsnet`, which read each word as the sum of its n-grams."""

from typing import Any

import keras

from keras_capsules._tokens import NGRAMS_A_WORD, own_ngrams, pair, split
from keras_capsules._types import Shape, Tensor
from keras_capsules.layers.tokenizer import FIRST_TOKEN_ID, Tokenizer

_GAIN = 0.15
# A word and its pair, which come first and last, would be outweighed by its many runs.
_SHARES = [1.5, *[1.0] * (NGRAMS_A_WORD - 2), 1.5]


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

    As in TF-IDF, a rare n-gram weighs more, here by the logarithm of its place in the vocabulary,
    and a text's weights are scaled to one length. That scale allows for a mean over the words.
    """

    def __init__(self, input_dim: int, output_dim: int, dropout: float, **kwargs: Any) -> None:
        super().__init__(input_dim, output_dim, **kwargs | {"mask_zero": True})
        self.dropout, self.seed = dropout, keras.random.SeedGenerator()
        self.supports_jit = False  # XLA has no sparse tensors.

    def call(self, ids: Tensor, training: bool | None = None) -> Tensor:
        import tensorflow as tf

        is_read, kept = ids >= FIRST_TOKEN_ID, 1 - self.dropout if training else 1
        if kept < 1:
            is_read &= keras.random.uniform(tf.shape(ids), seed=self.seed) < kept
        weights = tf.where(is_read, tf.math.log(tf.cast(ids, tf.float32)) * _SHARES, 0.0)
        length = tf.sqrt(tf.reduce_sum(weights**2, axis=(1, 2), keepdims=True) * kept + 1e-12)
        words = tf.math.count_nonzero(ids[..., :1], axis=(1, 2), keepdims=True, dtype=tf.float32)
        # Many places hold no known n-gram, so a dense lookup would take several times as long.
        places = tf.where(tf.reshape(is_read, (-1, NGRAMS_A_WORD)))
        rows, weights = (
            tf.gather_nd(tf.reshape(x, (-1, NGRAMS_A_WORD)), places)
            for x in (ids, weights * _GAIN * words / length)
        )
        batch, steps, _ = tf.unstack(tf.shape(ids, tf.int64))
        pairs = tf.stack([places[:, 0], tf.cast(rows, tf.int64)], axis=1)
        counts = tf.SparseTensor(pairs, weights, [batch * steps, self.input_dim])
        sums = tf.sparse.sparse_dense_matmul(counts, tf.cast(self.embeddings, tf.float32))
        return tf.cast(tf.reshape(sums, (batch, steps, self.output_dim)), self.compute_dtype)

    def compute_mask(self, ids: Tensor, mask: Tensor | None = None) -> Tensor:
        return keras.ops.not_equal(ids[..., 0], 0)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:2], self.output_dim)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "dropout": self.dropout}


def reads_ngrams(model: keras.Model) -> bool:
    return any(isinstance(layer, NGramEmbedding) for layer in model.layers)
