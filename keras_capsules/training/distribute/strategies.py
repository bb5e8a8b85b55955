"""Choosing a `tf.distribute` strategy, and what its processes tell each other."""

import functools
import json
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

import keras
import numpy as np
import tensorflow as tf

from keras_capsules._errors import InputError, check_choice
from keras_capsules.training.distribute.cluster import meet_workers

Strategy: TypeAlias = tf.distribute.Strategy


def make_strategy(name: str) -> Strategy:
    """Returns a `tf.distribute` strategy for `kc.train`, in whose scope to build your own model.

    Args:
        name: `"mirrored"` uses this machine's GPUs, or else its logical CPUs. `"multi-worker"`
            joins the processes in `TF_CONFIG`, waiting a minute for them, or
            `KERAS_CAPSULES_WAIT_SECONDS`. Make that one before loading data or building a model.

    Examples:
        >>> strategy = kc.make_strategy("mirrored")
        >>> with strategy.scope():
        ...     model = kc.models.compact_capsnet((28, 28, 1), 10)
        >>> model.distribute_strategy is strategy
        True
    """
    if check_choice("strategy", name, ("mirrored", "multi-worker")) == "multi-worker":
        return _multi_worker()
    strategy = _mirrored()
    if strategy.num_replicas_in_sync == 1:
        warnings.warn("TensorFlow sees one device, so mirroring gains nothing.", stacklevel=2)
    return strategy


@functools.cache  # A second one would reuse the keys of the first one's collective ops.
def _mirrored() -> Strategy:
    devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
    return tf.distribute.MirroredStrategy([device.name for device in devices])


@functools.cache  # A process can join only one cluster.
def _multi_worker() -> Strategy:
    meet_workers()
    try:
        return tf.distribute.MultiWorkerMirroredStrategy()
    except RuntimeError as error:
        if "program startup" not in str(error):
            raise
        raise InputError(
            "TensorFlow has already run, and can no longer join a cluster. Call "
            '`kc.make_strategy("multi-worker")` first, before loading data or building a model.'
        ) from None


def choose_strategy(strategy: str | Strategy | None, own_model: keras.Model | None) -> Strategy:
    if strategy is None:
        return own_model.distribute_strategy if own_model else tf.distribute.get_strategy()
    if not isinstance(strategy, tf.distribute.Strategy):
        strategy = make_strategy(strategy)
    if own_model and own_model.distribute_strategy is not strategy:
        raise InputError(
            "Your own model must be built in its strategy's scope. Call `strategy = "
            "kc.make_strategy(name)`, build and compile it `with strategy.scope():`, and pass that."
        )
    return strategy


def is_distributed(strategy: Strategy) -> bool:
    return isinstance(strategy, tf.distribute.MirroredStrategy) or _is_cluster(strategy)


def _is_cluster(strategy: Strategy) -> bool:
    return isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy)


def is_chief(strategy: Strategy) -> bool:
    return not _is_cluster(strategy) or strategy.extended.should_checkpoint


def exchange(strategy: Strategy, value: Any) -> list[Any]:
    """Waits for every process, and returns the JSON `value` of each, the chief's first."""
    if not _is_cluster(strategy):
        return [value]
    line = np.frombuffer(f"{json.dumps(value)}\n".encode(), np.uint8).astype("int32")
    lines = strategy.experimental_distribute_values_from_function(lambda _: tf.constant(line))
    gathered = strategy.gather(lines, axis=0).numpy().astype("uint8").tobytes()
    return list(map(json.loads, gathered.splitlines()))


@contextmanager
def reporting_lost_workers(strategy: Strategy) -> Iterator[None]:
    lost = (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError)
    try:
        yield
    except lost as error:
        if not _is_cluster(strategy):
            raise
        raise ConnectionError(
            "Another process of the cluster has stopped; its own output says why. Finished epochs "
            "are kept: start them all again with --resume (`resume=True`)."
        ) from error
