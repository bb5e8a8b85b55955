"""Sharing a step among replicas. Every process reads the same batches."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import keras
import tensorflow as tf

from keras_capsules._patching import patched
from keras_capsules._sublayers import seed_states, sublayers
from keras_capsules.training.distribute.strategies import Strategy

_SEEDS_APART = 104_729


def count_rows(batch: Any) -> tf.Tensor:
    first = next(part for part in keras.tree.flatten(batch) if part is not None)
    return first.nrows(tf.int32) if isinstance(first, tf.RaggedTensor) else tf.shape(first)[0]


def summed_variable(shape: Any, dtype: str) -> tf.Variable:
    """Made in a strategy's scope, it is read as the sum of what the replicas have added to it."""
    on_read, summed = tf.VariableSynchronization.ON_READ, tf.VariableAggregation.SUM
    return tf.Variable(tf.zeros(shape, dtype), False, synchronization=on_read, aggregation=summed)


def drained(sums: tf.Variable) -> Any:
    found = sums.numpy()
    sums.assign(tf.zeros(sums.shape, sums.dtype))
    return found


def with_shared_calls(
    model: keras.Model, step: Callable[[Any], Any], batch: Any, strategy: Strategy
) -> Any:
    """Runs `step` on every replica, and returns the result, which they all have.

    Each calls the model on its share of the rows, and the outputs are joined. So any loss or metric
    sees the whole batch, with its masks and weights, as on one device.
    """
    replicas = strategy.num_replicas_in_sync
    with ExitStack() as stack:
        stack.enter_context(patched(model, "call", partial(_shared_call, model.call, replicas)))
        for loss in {id(x): x for x in keras.tree.flatten(getattr(model, "loss", None))}.values():
            # The replicas' gradients are added up, and Keras divides only a mean by their number.
            if isinstance(loss, keras.Loss) and loss.reduction in ("sum", "none", None):
                stack.enter_context(patched(loss, "call", partial(_divided, loss.call, replicas)))
        return strategy.experimental_local_results(_run(model, step, batch, strategy))[0]


def on_shares(
    model: keras.Model, step: Callable[[Any], Any], batch: Any, is_split: Any, strategy: Strategy
) -> dict[str, tf.Tensor]:
    """Runs `step` on each replica's share, or else on the whole batch, and averages its logs."""

    def on_replica(batch: Any) -> Any:
        count = count_rows(batch)
        start, stop = _share(count, strategy.num_replicas_in_sync)
        logs = step(rows_of(batch, tf.where(is_split, start, 0), tf.where(is_split, stop, count)))
        return {name: tf.cast(value, tf.float32) for name, value in logs.items()}

    found = _run(model, on_replica, batch, strategy)
    return {name: strategy.reduce("MEAN", value, None) for name, value in found.items()}


@contextmanager
def without_first_batch(model: keras.Model) -> Iterator[None]:
    """Our one use of a private name of Keras, whose `fit` averages its first batch over replicas.

    That fails across workers, and for strings. test_distribution.py shows when this can go.
    """
    with patched(model, "_maybe_symbolic_build", lambda *_, **__: None):
        yield


def _run(model: keras.Model, step: Callable[[Any], Any], batch: Any, strategy: Strategy) -> Any:
    def with_own_draws(batch: Any) -> Any:
        """Or every replica would drop the same units."""
        states, shift = seed_states(model), tf.stack([replica() * _SEEDS_APART, 0])
        for state in states:
            state.assign_add(tf.cast(shift, state.dtype))
        found = step(batch)
        for state in states:
            state.assign_sub(tf.cast(shift, state.dtype))
        return found

    # Only while tracing: a file that asks for synchronising would load on TensorFlow alone.
    with ExitStack() as stack:
        for layer in sublayers(model):
            if isinstance(layer, keras.layers.BatchNormalization) and layer.trainable:
                stack.enter_context(patched(layer, "synchronized", True))
                stack.enter_context(patched(layer, "call", partial(_normalized, layer.call)))
        return strategy.run(with_own_draws, (batch,))


def replica() -> tf.Tensor:
    return tf.cast(tf.distribute.get_replica_context().replica_id_in_sync_group, tf.int32)


def _share(count: tf.Tensor, replicas: int) -> tuple[tf.Tensor, tf.Tensor]:
    """Where this replica's rows start and stop."""
    return replica() * count // replicas, (replica() + 1) * count // replicas


def rows_of(batch: Any, start: Any, stop: Any) -> Any:
    def of(x: Any) -> Any:
        if not isinstance(x, tf.SparseTensor):
            return x if x is None else x[start:stop]
        first, count = (tf.cast([number], tf.int64) for number in (start, stop - start))
        rest = x.dense_shape[1:]
        part = tf.sparse.slice(x, tf.concat([first, 0 * rest], 0), tf.concat([count, rest], 0))
        part.set_shape([None, *x.shape[1:]])
        return part

    return keras.tree.map_structure(of, batch)


def _shared_call(call: Callable[..., Any], replicas: int, x: Any, *args: Any, **kwargs: Any) -> Any:
    count = count_rows(x)
    start, stop = _share(count, replicas)
    # Few layers can take no rows, so with too few to go round each replica computes them all.
    first, last = tf.where(count < replicas, 0, start), tf.where(count < replicas, count, stop)
    outputs = call(rows_of(x, first, last), *args, **kwargs)
    return keras.tree.map_structure(_Joining(start - first, stop - first), outputs)


class _Joining(keras.Layer):
    """Joins these rows of every replica. It is a layer so that their mask comes along."""

    def __init__(self, start: tf.Tensor, stop: tf.Tensor) -> None:
        super().__init__(autocast=False, name="joining")
        self.rows, self.built = slice(start, stop), True

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return _joined(x[self.rows])[0] if x.shape.rank else x

    def compute_mask(self, x: tf.Tensor, mask: tf.Tensor | None) -> tf.Tensor | None:
        return None if mask is None else self.call(mask)


def _joined(x: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Every replica's rows, and where this one's start. `all_gather` needs equal shares."""
    context, count = tf.distribute.get_replica_context(), tf.shape(x)[0]
    own = tf.one_hot(replica(), context.num_replicas_in_sync, tf.cast(count, tf.float64))
    counts = tf.cast(context.all_reduce("SUM", own), tf.int32)
    before, after = tf.reduce_sum(counts[: replica()]), tf.reduce_sum(counts[replica() + 1 :])
    numbers = x if x.dtype == tf.float64 else tf.cast(x, tf.float32)
    placed = tf.pad(numbers, [[before, after], *[[0, 0]] * (x.shape.rank - 1)])
    whole = tf.cast(context.all_reduce("SUM", placed), x.dtype)
    return tf.ensure_shape(whole, [None, *x.shape[1:]]), before


def _normalized(call: Callable[..., Any], x: tf.Tensor, *args: Any, **kwargs: Any) -> tf.Tensor:
    """Keras does not synchronise a layer that is given a mask, so it gets all replicas' rows."""
    if kwargs.get("mask") is None or not kwargs.get("training"):
        return call(x, *args, **kwargs)
    column = [-1, *[1] * (x.shape.rank - 2)]  # The replicas' sequences may differ in length.
    rows = tf.reshape(x, [*column, x.shape[-1]])
    whole, start = _joined(rows)
    mask, _ = _joined(tf.reshape(tf.broadcast_to(kwargs["mask"], tf.shape(x)[:-1]), column))
    own = call(whole, *args, **{**kwargs, "mask": mask})[start : start + tf.shape(rows)[0]]
    return tf.ensure_shape(tf.reshape(own, tf.shape(x)), x.shape)


def _divided(call: Callable[..., Any], replicas: int, *args: Any) -> tf.Tensor:
    return call(*args) / replicas
