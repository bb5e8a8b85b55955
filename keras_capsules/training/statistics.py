"""Bringing batch normalisation up to date with the weights."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import keras
import numpy as np

from keras_capsules._sublayers import sublayers
from keras_capsules.training.distribute.replicas import count_rows
from keras_capsules.training.distribute.strategies import Strategy
from keras_capsules.training.steps import statistics_step
from keras_capsules.training.task import Stage

_FEWEST_EXAMPLES = 256
# A long epoch can afford more: one batch for this many of its steps, up to a limit.
_STEPS_FOR_A_BATCH, _MOST_BATCHES = 50, 32


def sample_size(batch_size: int, steps: int) -> int:
    """How many batches to measure on, after an epoch of so many steps."""
    wanted = max(math.ceil(_FEWEST_EXAMPLES / batch_size), steps // _STEPS_FOR_A_BATCH)
    return min(wanted, _MOST_BATCHES)


class FreshStatistics:
    """Measures each mean and variance anew after an epoch, on a sample of training batches.

    Keras's moving averages trail the weights, and after a short run still hold much of their
    initial values. Frozen layers keep their statistics.
    """

    def __init__(self, stage: Stage, strategy: Strategy) -> None:
        self.layers = [
            layer
            for layer in sublayers(stage.model)
            if isinstance(layer, keras.layers.BatchNormalization)
            and layer.trainable
            and layer.built
        ]
        if self.layers:
            self.batches = stage.sample()
            self.observe = statistics_step(stage.model, self.batches.element_spec[0], strategy)

    def measure(self) -> None:
        if not self.layers:
            return
        variables = [v for layer in self.layers for v in (layer.moving_mean, layer.moving_variance)]
        found, sizes = [], []
        with _without_momentum(self.layers):
            for x, *_ in self.batches:
                self.observe(x)
                found.append([variable.numpy() for variable in variables])
                sizes.append(int(count_rows(x)))
        for variable, values in zip(variables, zip(*found, strict=True), strict=False):
            variable.assign(np.average(values, axis=0, weights=sizes))


@contextmanager
def _without_momentum(layers: list[keras.layers.BatchNormalization]) -> Iterator[None]:
    """A step traced in the block leaves its own batch's statistics in the layers."""
    momenta = [layer.momentum for layer in layers]
    for layer in layers:
        layer.momentum = 0.0
    try:
        yield
    finally:
        for layer, momentum in zip(layers, momenta, strict=True):
            layer.momentum = momentum
