"""Training batches of sequences: of token ids, and of a frozen backbone's stored features."""

import math
from typing import Any

import numpy as np
import tensorflow as tf

from keras_capsules._tokens import padded
from keras_capsules.data.batching.batcher import Batcher


class SequenceBatcher(Batcher):
    """Batches ragged token ids, with like lengths together so that little time goes on padding."""

    def _group(self, order: tf.Tensor, seed: tf.Tensor | None) -> tf.data.Dataset:
        # Buckets a quarter wider each time leave room for the batches to differ between passes.
        lengths = tf.cast(tf.gather(self._lengths(), order), tf.float32)
        buckets = tf.floor(tf.math.log(lengths + 4) / math.log(1.25))
        order = tf.gather(order, tf.argsort(buckets, stable=True))
        starts = tf.range(0, self.size, self.batch_size)
        if seed is not None:
            starts = tf.random.experimental.stateless_shuffle(starts, tf.stack([seed, -2]))
        return tf.data.Dataset.from_tensor_slices(starts).map(
            lambda start: order[start : start + self.batch_size]
        )

    def _lengths(self) -> tf.Tensor:
        return self.inputs.row_lengths()

    def _gather(self, indices: tf.Tensor) -> tf.Tensor:
        return padded(tf.gather(self.inputs, indices))


class FeatureBatcher(SequenceBatcher):
    """Batches runs of rows of a `table` that may be on the disk, and pads them with zeros."""

    def __init__(
        self,
        table: np.ndarray,
        starts: np.ndarray,
        lengths: np.ndarray,
        labels: np.ndarray,
        batch_size: int,
        dropout: float,
    ) -> None:
        """`dropout` is the share of the rows to turn into padding, never a run's first."""
        super().__init__(starts, labels, batch_size)
        self.table, self.starts, self.lengths, self.dropout = table, starts, lengths, dropout

    def _change(self) -> Any:
        def dropped(batch: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
            shape = tf.shape(batch)[:2]
            is_kept = tf.random.stateless_uniform(shape, seed) >= self.dropout
            return tf.where((is_kept | (tf.range(shape[1]) == 0))[..., None], batch, 0.0)

        return dropped if self.dropout else None

    def _lengths(self) -> tf.Tensor:
        return tf.constant(self.lengths)

    def _gather(self, indices: tf.Tensor) -> tf.Tensor:
        steps = int(self.lengths[0]) if np.ptp(self.lengths) == 0 else None
        read = tf.numpy_function(self._read, [indices], tf.float32)
        return tf.ensure_shape(read, (None, steps, self.table.shape[1]))

    def _read(self, indices: np.ndarray) -> np.ndarray:
        lengths = self.lengths[indices]
        batch = np.zeros((len(indices), lengths.max(), self.table.shape[1]), "float32")
        for rows, start, length in zip(batch, self.starts[indices], lengths, strict=True):
            rows[:length] = self.table[start : start + length]
        return batch
