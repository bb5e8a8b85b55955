"""A `keras.utils.PyDataset` as a tf.data pipeline."""

import itertools
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import keras
import numpy as np
import tensorflow as tf


def as_pipeline(source: keras.utils.PyDataset, with_hooks: bool) -> tf.data.Dataset:
    """With `with_hooks`, each pass calls the source's `on_epoch_begin` and `on_epoch_end`."""
    count = source.num_batches
    if count == 0:
        return tf.data.Dataset.from_tensors(([0], [0])).take(0)

    def one_pass() -> Iterator[Any]:
        if with_hooks:
            source.on_epoch_begin()
        yield from map(_with_tuples, _batches(source))
        if with_hooks:
            source.on_epoch_end()

    # The last is often the shortest or the longest, so it shows which sizes vary.
    probed = sorted({0, min(1, count - 1), count - 1} if count else {0, 1})
    spec = tf.nest.map_structure(_common_spec, *(_with_tuples(source[at]) for at in probed))
    pipeline = tf.data.Dataset.from_generator(one_pass, output_signature=spec)
    # Its length is not asserted, since `on_epoch_end` may change it.
    return pipeline if count else pipeline.repeat()


def _batches(source: keras.utils.PyDataset) -> Iterator[Any]:
    indices = itertools.count() if source.num_batches is None else range(source.num_batches)
    if source.workers <= 1:
        yield from map(source.__getitem__, indices)
        return
    waiting: deque[Future[Any]] = deque()
    with ThreadPoolExecutor(source.workers) as pool:
        for index in indices:
            waiting.append(pool.submit(source.__getitem__, index))
            if len(waiting) > source.max_queue_size:
                yield waiting.popleft().result()
        yield from (each.result() for each in waiting)


def _with_tuples(batch: Any) -> Any:
    """tf.data would take a list of inputs for one tensor."""
    if isinstance(batch, dict):
        return {name: _with_tuples(part) for name, part in batch.items()}
    is_nested = isinstance(batch, tuple | list) and any(
        hasattr(part, "shape") or isinstance(part, dict) for part in keras.tree.flatten(batch)
    )
    if is_nested and not all(map(np.isscalar, batch)):
        return tuple(map(_with_tuples, batch))
    return batch if batch is None or tf.is_tensor(batch) else np.asarray(batch)


def _common_spec(*parts: Any) -> Any:
    """Any number of rows, and any size on which the parts differ."""
    if parts[0] is None:
        return tf.data.DatasetSpec.from_value(tf.data.Dataset.from_tensors(None)).element_spec
    sizes = zip(*(part.shape for part in parts), strict=True)
    shape = [each[0] if axis and len(set(each)) == 1 else None for axis, each in enumerate(sizes)]
    part = parts[0] if tf.is_tensor(parts[0]) else tf.constant(parts[0])
    if isinstance(part, tf.RaggedTensor):
        return tf.RaggedTensorSpec(shape, part.dtype, part.ragged_rank)
    kind = tf.SparseTensorSpec if isinstance(part, tf.SparseTensor) else tf.TensorSpec
    return kind(shape, part.dtype)
