"""Examples to tf.data batches."""

import math
from typing import Any

import numpy as np
import tensorflow as tf

from keras_capsules._errors import InputError
from keras_capsules._tokens import padded
from keras_capsules.data.augmentation import Augment, augmentation, check_augment
from keras_capsules.data.image_files import ImageFiles

# Image files are decoded once if they fit in 64 MB, and else for each batch.
_MOST_CACHED_FILE_VALUES = 2**24


def _on_host(array: np.ndarray) -> tf.Tensor:
    """Only batches go to a GPU, which a whole data set could fill."""
    with tf.device("CPU:0"):
        return tf.constant(array)


class Batcher:
    """Shuffles indices, and gathers and augments each batch from a cache or from disk."""

    def __init__(
        self,
        inputs: Any,
        labels: np.ndarray,
        batch_size: int,
        augment: Augment = (),
        drop_remainder: bool = False,
    ) -> None:
        self.augment = check_augment(augment)
        self.size, self.batch_size = len(labels), batch_size
        self.drop_remainder = drop_remainder and self.size >= batch_size
        is_small = math.prod(size or 1 for size in inputs.shape) <= _MOST_CACHED_FILE_VALUES
        if isinstance(inputs, np.ndarray) or (isinstance(inputs, ImageFiles) and is_small):
            inputs = _on_host(np.asarray(inputs))
        self.inputs = inputs
        self.labels = _on_host(labels)
        if self.augment and len(inputs.shape) != 4:
            raise InputError("`augment` applies to images only. Leave it out.")

    @property
    def steps(self) -> int:
        """Batches in a pass."""
        batches = self.size / self.batch_size
        return math.floor(batches) if self.drop_remainder else math.ceil(batches)

    def passes(self, shuffle: bool = False, seed: int = 0) -> tf.data.Dataset:
        """One pass, with new random draws each time it is iterated."""
        seeds = tf.data.Dataset.random(seed, rerandomize_each_iteration=True).take(1)
        return self._stream(seeds, shuffle, self.steps)

    def epochs(self, first: int, stop: int, seed: int) -> tf.data.Dataset:
        """Shuffled passes in a row. Each depends on its number alone, so a run resumes exactly."""
        seeds = [np.random.default_rng([seed, e]).integers(1, 2**31) for e in range(first, stop)]
        steps = self.steps * len(seeds)
        return self._stream(tf.data.Dataset.from_tensor_slices(np.array(seeds)), True, steps)

    def _stream(self, seeds: tf.data.Dataset, shuffle: bool, steps: int) -> tf.data.Dataset:
        change = self._change()

        def one_pass(seed: tf.Tensor) -> tf.data.Dataset:
            def load(step: tf.Tensor, indices: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
                inputs = self._gather(indices)
                if change:
                    inputs = change(inputs, tf.stack([seed, step]))
                return inputs, tf.gather(self.labels, indices)

            order = tf.range(self.size)
            if shuffle:
                order = tf.random.experimental.stateless_shuffle(order, tf.stack([seed, -1]))
            return self._group(order, seed if shuffle else None).enumerate().map(load)

        options = tf.data.Options()
        # The autotuner has nothing to tune here, and its thread delays the end of a pass.
        options.autotune.enabled = False
        stream = seeds.flat_map(one_pass).apply(tf.data.experimental.assert_cardinality(steps))
        return stream.prefetch(2).with_options(options)

    def _change(self) -> Any:
        """From a batch and a seed to what is trained on, or `None`."""
        return augmentation(self.augment, tuple(self.inputs.shape[1:])) if self.augment else None

    def _group(self, order: tf.Tensor, seed: tf.Tensor | None) -> tf.data.Dataset:
        """Batches of indices."""
        return tf.data.Dataset.from_tensor_slices(order).batch(self.batch_size, self.drop_remainder)

    def _gather(self, indices: tf.Tensor) -> tf.Tensor:
        if isinstance(self.inputs, ImageFiles):
            read = tf.numpy_function(lambda i: np.asarray(self.inputs[i]), [indices], tf.float32)
            return tf.ensure_shape(read, (None, *self.inputs.image_shape))
        inputs = tf.gather(self.inputs, indices)
        return inputs if inputs.dtype == tf.string else tf.cast(inputs, tf.float32)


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
