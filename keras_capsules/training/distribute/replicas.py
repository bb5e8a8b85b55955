"""Sharing a step among replicas.

Every process reads the same batches. In training each replica takes an equal share of a batch,
filled up with rows that count for nothing, so any batch size gives the sums that one device would.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import keras
import tensorflow as tf

from keras_capsules._sublayers import sublayers
from keras_capsules.training.distribute.strategies import Strategy


def count_rows(batch: Any) -> tf.Tensor:
    return tf.shape(keras.tree.flatten(batch)[0])[0]


def _taken(batch: Any, rows: tf.Tensor) -> Any:
    return keras.tree.map_structure(lambda x: x if x is None else tf.gather(x, rows), batch)


def _share(batch: Any, replicas: int, replica: Any = None) -> tuple[tf.Tensor, tf.Tensor]:
    """A replica's rows, of which the last may lie beyond the batch, and the batch's size."""
    if replica is None:
        replica = tf.distribute.get_replica_context().replica_id_in_sync_group
    size = ((count := count_rows(batch)) + replicas - 1) // replicas
    return tf.cast(replica, tf.int32) * size + tf.range(size), count


def shared_call(model: keras.Model, x: Any, training: bool, strategy: Strategy) -> Any:
    """Calls the model on each replica's share of `x`, and returns the replicas' results."""

    def on_replica(x: Any) -> Any:
        rows, count = _share(x, strategy.num_replicas_in_sync)
        found = model(_taken(x, rows % count), training=training)
        return keras.tree.map_structure(lambda part: tf.cast(part, tf.float32), found)

    with _synchronized_normalization(model):
        return strategy.run(on_replica, (x,))


def shared_evaluation(
    model: keras.Model, batches: tf.data.Dataset, strategy: Strategy
) -> Callable[[], dict[str, Any]]:
    """Shares are not filled up here, since a metric would count the added rows."""

    def on_replica(batch: Any) -> None:
        def score() -> None:
            model.test_step(_taken(batch, own))

        rows, count = _share(batch, strategy.num_replicas_in_sync)
        own = rows[rows < count]
        tf.cond(tf.size(own) > 0, score, lambda: None)

    @tf.function(input_signature=[batches.element_spec])
    def step(batch: Any) -> None:
        strategy.run(on_replica, (batch,))

    def evaluate() -> dict[str, Any]:
        with strategy.scope():
            model.reset_metrics()
            for batch in batches:
                step(batch)
            return model.get_metrics_result()

    return evaluate


@contextmanager
def shared_training(
    model: keras.Model, batches: tf.data.Dataset, strategy: Strategy
) -> Iterator[Any]:
    """Gives `model` a shared step for the length of the block, and yields what `fit` takes."""
    shares = _shared_batches(batches, strategy)

    @tf.function(input_signature=[shares.element_spec])
    def step(batch: Any) -> dict[str, tf.Tensor]:
        with _synchronized_normalization(model):
            strategy.run(model.train_step, (batch,))
        # Read outside the replicas, the metrics cover them all. Keras's own reduction of the
        # logs fails across workers.
        with strategy.scope():
            return model.get_metrics_result()

    before = model.train_function, model.steps_per_execution
    model.train_function, model.steps_per_execution = lambda batches: step(next(batches)), 1
    try:
        with _building_from_one_replica(model, strategy):
            yield shares
    finally:
        model.train_function, model.steps_per_execution = before


def _shared_batches(batches: tf.data.Dataset, strategy: Strategy) -> Any:
    def for_process(context: tf.distribute.InputContext) -> tf.data.Dataset:
        replicas = context.num_replicas_in_sync
        local = replicas // context.num_input_pipelines
        first = context.input_pipeline_id * local

        def split(*batch: Any) -> tf.data.Dataset:
            shares = tf.data.Dataset.range(first, first + local)
            return shares.map(lambda replica: _weighted_share(batch, replicas, replica))

        return batches.flat_map(split)

    return strategy.distribute_datasets_from_function(for_process)


def _weighted_share(batch: Any, replicas: int, replica: tf.Tensor) -> tuple[Any, Any, Any]:
    """A replica's `(x, y, weights)`. The weights make the mean over replicas the batch's."""
    rows, count = _share(batch, replicas, replica)
    x, y, given = keras.utils.unpack_x_y_sample_weight(_taken(batch, rows % count))
    own = tf.where(rows < count, tf.cast(tf.size(rows) * replicas / count, tf.float32), 0.0)

    def with_axes(rank: int) -> tf.Tensor:
        return tf.reshape(own, (-1, *[1] * (rank - 1)))

    if given is None and y is None:
        return x, y, own
    if given is None:  # A loss has its target's axes, or one fewer, and Keras adds one to weights.
        return x, y, keras.tree.map_structure(lambda part: with_axes(part.shape.rank - 1), y)
    scaled = keras.tree.map_structure(
        lambda w: tf.cast(w, "float32") * with_axes(w.shape.rank), given
    )
    return x, y, scaled


@contextmanager
def _synchronized_normalization(model: keras.Model) -> Iterator[None]:
    """Only while tracing: a file that asks for it would load on TensorFlow alone."""
    layers = [
        layer
        for layer in sublayers(model)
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
def _building_from_one_replica(model: keras.Model, strategy: Strategy) -> Iterator[None]:
    """Our one use of a private name of Keras, whose `fit` averages its first batch over replicas.

    That fails across workers, and for strings. test_distribution.py shows when this can go.
    """
    build = model._maybe_symbolic_build

    def build_locally(iterator: Any) -> None:
        _, _, batches = next(iter(iterator))
        build(data_batch=strategy.experimental_local_results(next(batches))[0])

    model._maybe_symbolic_build = build_locally
    try:
        yield
    finally:
        del model._maybe_symbolic_build
