"""Bringing batch normalisation up to date with the weights."""

import inspect
import math
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_capsules._patching import patched
from keras_capsules._sublayers import sublayers
from keras_capsules.training.distribute.replicas import count_rows, drained, summed_variable
from keras_capsules.training.distribute.strategies import Strategy
from keras_capsules.training.optimizers import restoring
from keras_capsules.training.rehearsal import rehearse, restoring_state
from keras_capsules.training.steps import Logs, overrides, shared, traced
from keras_capsules.training.task import Stage

_FEWEST_EXAMPLES = 256
# A long epoch can afford more: one batch for this many of its steps, up to a limit.
_STEPS_FOR_A_BATCH, _MOST_BATCHES = 50, 32


def sample_size(batch_size: int, steps: int) -> int:
    """How many shuffled batches to measure on, after an epoch of so many steps."""
    wanted = max(math.ceil(_FEWEST_EXAMPLES / batch_size), steps // _STEPS_FOR_A_BATCH)
    return min(wanted, _MOST_BATCHES)


class SpreadSample:
    """Keeps a random batch from each of 16 to 32 equal stretches of a stream of unknown length."""

    def __init__(self, seed: int) -> None:
        self.batches: list[Any] = []
        self._rng, self._stretch, self._seen = np.random.default_rng(seed), 1, 0

    def add(self, batch: Any) -> None:
        if self._seen == _MOST_BATCHES * self._stretch:
            starts = range(0, _MOST_BATCHES, 2)
            self.batches = [self.batches[at + self._rng.integers(2)] for at in starts]
            self._stretch *= 2
        if not (before := self._seen % self._stretch):
            self.batches.append(batch)
        elif not self._rng.integers(before + 1):
            self.batches[-1] = batch
        self._seen += 1


def normalizations(model: keras.Model) -> list[keras.layers.BatchNormalization]:
    """Those whose statistics training moves."""
    found = (x for x in sublayers(model) if isinstance(x, keras.layers.BatchNormalization))
    return [layer for layer in found if layer.trainable and layer.built and layer.momentum < 1]


class FreshStatistics:
    """Measures each mean and variance anew after an epoch, over every call on a sample of batches.

    Keras's moving averages trail the weights, and after a short run still hold much of their
    initial values.

    Attributes:
        moving: Those averages, while the layers hold what was measured. Training goes on from them.
    """

    def __init__(self, stage: Stage, strategy: Strategy) -> None:
        self.stage, self.strategy, self.layers = stage, strategy, normalizations(stage.model)
        self.variables = [v for x in self.layers for v in (x.moving_mean, x.moving_variance)]
        self.moving: list[np.ndarray] = []
        with strategy.scope():
            # For each channel: the calls, the count of values, their sum, and their squares' sum.
            self.sums = [summed_variable((4, *x.moving_mean.shape), "float64") for x in self.layers]
        self._observe = traced(stage.model, self._observed, stage.spec)

    def validate(self) -> Logs:
        """Measures, and validates the model with the statistics that it is left with.

        No one mean suits a layer whose calls see unlike inputs, as in a Siamese network. So there
        the moving averages stay, if they give the lower validation loss.
        """
        self.moving = [variable.numpy() for variable in self.variables]
        measured, is_shared = self._measure() if self.layers else ([], False)
        plain = self.stage.validate() if is_shared else {}
        self._assign(measured)
        found = self.stage.validate()
        if plain and plain["loss"] < found["loss"]:
            self._assign(self.moving)
            return self.stage.validate()  # The stage keeps what it found last.
        return found

    def go_on(self) -> None:
        self._assign(self.moving)
        self.moving = []

    def _assign(self, values: list[np.ndarray]) -> None:
        for variable, value in zip(self.variables, values, strict=False):
            variable.assign(value)

    def _measure(self) -> tuple[list[np.ndarray], bool]:
        """The statistics, and whether a step called some layer more than once."""
        model, steps, found, most_calls = self.stage.model, 0, [], 0
        is_own = overrides(model, "train_step")
        with restoring_state(model) if is_own else restoring(model.non_trainable_variables):
            for batch in self.stage.sample():
                self._observe(batch)
                steps += self.strategy.num_replicas_in_sync
        for layer, sums in zip(self.layers, self.sums, strict=True):
            calls, count, total, squares = drained(sums)
            if count.all() and layer.trainable:
                found += [mean := total / count, np.maximum(squares / count - mean**2, 0)]
            else:
                found += [layer.moving_mean.numpy(), layer.moving_variance.numpy()]
            most_calls = max(most_calls, calls.max())
        return found, most_calls > steps

    def _observed(self, batch: Any) -> None:
        """It returns nothing, so a graph computes only what the statistics need."""
        model, replicas = self.stage.model, self.strategy.num_replicas_in_sync
        # With too few rows to go round, every replica has them all.
        weight = tf.cast(tf.where(count_rows(batch) < replicas, 1 / replicas, 1.0), tf.float64)
        with ExitStack() as stack:
            for layer, sums in zip(self.layers, self.sums, strict=True):
                call = partial(_counted, layer.call, layer.axis, sums, weight)
                stack.enter_context(patched(layer, "call", call))
            if overrides(model, "train_step"):  # Only it knows what the layers are given.
                rehearse(model, self.strategy, batch)
            else:
                shared(model, lambda x: model(x, training=True), self.strategy)(batch[0])


def _counted(
    call: Callable[..., Any], axis: int, sums: Any, weight: Any, *args: Any, **kwargs: Any
) -> Any:
    given = inspect.signature(call).bind(*args, **kwargs).arguments
    if (given := given | kwargs).get("training"):
        x = keras.ops.moveaxis(tf.cast(next(iter(given.values())), tf.float32), axis, -1)
        if given.get("mask") is not None:
            x = tf.boolean_mask(x, tf.broadcast_to(tf.cast(given["mask"], bool), tf.shape(x)[:-1]))
        x = tf.reshape(x, (-1, sums.shape[1]))
        count = tf.fill(sums.shape[1:], tf.cast(tf.shape(x)[0], tf.float64) * weight)
        mean, variance = (tf.cast(each, tf.float64) for each in tf.nn.moments(x, [0]))
        weighted = (tf.math.multiply_no_nan(each, count) for each in (mean, variance + mean**2))
        sums.assign_add(tf.stack([tf.ones_like(count), count, *weighted]))
    return call(*args, **kwargs)
