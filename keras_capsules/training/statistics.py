"""The callback that brings batch normalisation up to date with the weights."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np

from keras_capsules._sublayers import sublayers
from keras_capsules.data.pipelines import Batcher
from keras_capsules.training.distribute.strategies import Strategy
from keras_capsules.training.steps import statistics_step

_FEWEST_EXAMPLES = 256
# A long epoch can afford more: one batch for this many of its steps, up to a limit.
_STEPS_FOR_A_BATCH, _MOST_BATCHES = 50, 32


class FreshStatistics(keras.callbacks.Callback):
    """Measures each mean and variance anew after an epoch, on a fixed sample of training batches.

    Keras's moving averages trail the weights, and after a short run still hold much of their
    initial values. Frozen layers keep their statistics.
    """

    def __init__(
        self, trainer: keras.Model, batcher: Batcher, seed: int, strategy: Strategy
    ) -> None:
        super().__init__()
        self.layers = [
            layer
            for layer in sublayers(trainer)
            if isinstance(layer, keras.layers.BatchNormalization)
            and layer.trainable
            and layer.built
        ]
        if self.layers:
            affordable = min(batcher.steps // _STEPS_FOR_A_BATCH, _MOST_BATCHES)
            count = max(math.ceil(_FEWEST_EXAMPLES / batcher.batch_size), affordable)
            self.batches = batcher.epochs(0, 1, seed).take(count)
            self.observe = statistics_step(trainer, self.batches.element_spec[0], strategy)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if not self.layers:
            return
        variables = [v for layer in self.layers for v in (layer.moving_mean, layer.moving_variance)]
        found, sizes = [], []
        with _without_momentum(self.layers):
            for x, _ in self.batches:
                self.observe(x)
                found.append([variable.numpy() for variable in variables])
                sizes.append(len(x))
        for variable, values in zip(variables, zip(*found, strict=True), strict=True):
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
