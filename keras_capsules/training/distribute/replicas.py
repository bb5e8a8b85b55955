"""Sharing a step among replicas.

Every process reads the same batches. Each replica takes an equal share of a batch, filled up with
rows that count for nothing, so any batch size gives the sums that one device would.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import keras
import tensorflow as tf

from keras_capsules._sublayers import sublayers
from keras_capsules.training.distribute.strategies import Strategy


def shared_call(trainer: keras.Model, x: tf.Tensor, training: bool, strategy: Strategy) -> Any:
    """Calls the model on each replica's share of `x`, and returns the replicas' results."""

    def on_replica(x: tf.Tensor) -> Any:
        replica = tf.distribute.get_replica_context().replica_id_in_sync_group
        rows, _ = _rows_of(replica, strategy.num_replicas_in_sync, tf.shape(x)[0])
        found = trainer(tf.gather(x, rows), training=training)
        return keras.tree.map_structure(lambda part: tf.cast(part, tf.float32), found)

    with _synchronized_normalization(trainer):
        return strategy.run(on_replica, (x,))


def _rows_of(replica: tf.Tensor, replicas: int, count: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns a replica's rows, and the weights that make the replicas' means the batch's."""
    size = (count + replicas - 1) // replicas
    rows = tf.cast(replica, tf.int32) * size + tf.range(size)
    return rows % count, tf.where(rows < count, tf.cast(size * replicas / count, tf.float32), 0.0)


def shared_batches(batches: tf.data.Dataset, strategy: Strategy) -> Any:
    def for_process(context: tf.distribute.InputContext) -> tf.data.Dataset:
        replicas = context.num_replicas_in_sync
        local = replicas // context.num_input_pipelines
        first = context.input_pipeline_id * local

        def split(x: tf.Tensor, y: tf.Tensor, given: tf.Tensor | None = None) -> tf.data.Dataset:
            def share(replica: tf.Tensor) -> tuple[tf.Tensor, ...]:
                rows, weights = _rows_of(replica, replicas, tf.shape(x)[0])
                if given is not None:
                    weights *= tf.gather(given, rows)
                return tf.gather(x, rows), tf.gather(y, rows), weights

            return tf.data.Dataset.range(first, first + local).map(share)

        return batches.flat_map(split)

    return strategy.distribute_datasets_from_function(for_process)


def shared_step(trainer: keras.Model, strategy: Strategy) -> Callable[[Any], dict]:
    def step(batch: Any) -> dict[str, tf.Tensor]:
        with _synchronized_normalization(trainer):
            strategy.run(trainer.train_step, (batch,))
        # Read outside the replicas, the metrics cover them all. Keras's own reduction of the
        # logs fails across workers.
        with strategy.scope():
            return trainer.get_metrics_result()

    return step


@contextmanager
def _synchronized_normalization(trainer: keras.Model) -> Iterator[None]:
    """Only while tracing: a file that asks for it would load on TensorFlow alone."""
    layers = [
        layer
        for layer in sublayers(trainer)
        if isinstance(layer, keras.layers.BatchNormalization) and not layer.synchronized
    ]
    for layer in layers:
        layer.synchronized = True
    try:
        yield
    finally:
        for layer in layers:
            layer.synchronized = False


@contextmanager
def building_from_one_replica(trainer: keras.Model, strategy: Strategy) -> Iterator[None]:
    """Our one use of a private name of Keras, whose `fit` averages its first batch over replicas.

    That fails across workers, and for strings. test_distribution.py shows when this can go.
    """
    build = trainer._maybe_symbolic_build

    def build_locally(iterator: Any) -> None:
        _, _, batches = next(iter(iterator))
        build(data_batch=strategy.experimental_local_results(next(batches))[0])

    trainer._maybe_symbolic_build = build_locally
    try:
        yield
    finally:
        del trainer._maybe_symbolic_build
