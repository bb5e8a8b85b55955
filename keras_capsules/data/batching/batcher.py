"""Examples to tf.data batches."""

import math
from typing import Any

import numpy as np
import tensorflow as tf

from keras_capsules._errors import InputError
from keras_capsules.data.batching.augmentation import Augment, augmentation, check_augment

# Inputs that are no array, such as files, are read once if they fit in 64 MB, else for each batch.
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
        is_small = not tf.is_tensor(inputs) and math.prod(inputs.shape) <= _MOST_CACHED_FILE_VALUES
        if is_small or isinstance(inputs, np.ndarray):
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

        if not self.augment:  # Only a user's layer may need AutoGraph, which is slow.
            one_pass = tf.autograph.experimental.do_not_convert(one_pass)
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
        if tf.is_tensor(self.inputs):
            inputs = tf.gather(self.inputs, indices)
            return inputs if inputs.dtype == tf.string else tf.cast(inputs, tf.float32)
        read = tf.numpy_function(lambda i: np.asarray(self.inputs[i]), [indices], tf.float32)
        return tf.ensure_shape(read, (None, *self.inputs.shape[1:]))
