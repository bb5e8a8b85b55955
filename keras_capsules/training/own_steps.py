"""Sharing among replicas a `train_step` or a `compute_loss` that the user wrote.

Keras's losses divide by the number of replicas, and a plain mean does not. So the step is first
tried on one device and on all, and its gradients and losses are then scaled to those of one.
"""

import math
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_capsules._errors import InputError
from keras_capsules._patching import patched
from keras_capsules._sublayers import attributes, sublayers
from keras_capsules.training.distribute import replicas
from keras_capsules.training.distribute.strategies import Strategy
from keras_capsules.training.optimizers import Optimizers, adding_up_first
from keras_capsules.training.rehearsal import rehearse, restoring_state
from keras_capsules.training.steps import Logs, Step, logs_of, traced

_DRAWS, _TOLERANCE, _MOST_VALUES = 4, 0.01, 10_007


class SharedOwnStep(Step):
    """Each replica takes a share of a batch or, if that does not divide evenly, all of it."""

    def __init__(
        self, model: keras.Model, batch: Any, spec: Any, strategy: Strategy, optimizers: Optimizers
    ) -> None:
        devices = strategy.num_replicas_in_sync
        if (count := int(replicas.count_rows(batch))) < devices:
            raise InputError(
                f"A batch of {count} cannot be shared among {devices} devices. Make the batches "
                "larger, or train on fewer devices."
            )
        batch = replicas.rows_of(batch, 0, count - count % devices)
        alone = _trial(model, batch, spec, tf.distribute.get_strategy(), optimizers)(False)
        whole, split = map(_trial(model, batch, spec, strategy, optimizers), (False, True))
        scales = {
            optimizer: [
                _gradient_scale(alone[optimizer], x[optimizer], devices) for x in (split, whole)
            ]
            for optimizer in optimizers
        }
        self.scales = {k: _scale(alone[k], split[k], devices) for k in alone if k not in optimizers}

        def run(batch: Any) -> Logs:
            is_split = replicas.count_rows(batch) % devices == 0
            with ExitStack() as stack:
                for optimizer, either in scales.items():
                    stack.enter_context(adding_up_first(optimizer))
                    apply = partial(_scaled, optimizer.apply, tf.where(is_split, *either))
                    stack.enter_context(patched(optimizer, "apply", apply))
                step = partial(_counted_once, model, is_split)
                return replicas.on_shares(model, step, batch, is_split, strategy)

        super().__init__(model, traced(model, run, spec), is_own=True)

    def __call__(self, batch: Any) -> Logs:
        return self._as_on_one_device(super().__call__(batch))

    def result(self) -> Logs:
        return self._as_on_one_device(super().result())

    def _as_on_one_device(self, logs: Logs) -> Logs:
        return {name: value * self.scales.get(name, 1.0) for name, value in logs.items()}


def _counted_once(model: keras.Model, is_split: Any, batch: Any) -> Logs:
    """Where all replicas have the whole batch, only the first one's rows count in the metrics.

    A plain `Mean` of the user's counts steps rather than rows, which every replica always takes.
    """
    by_step = [x for x in attributes(model, keras.Metric).values() if type(x) is keras.metrics.Mean]
    variables = [v for metric in model.metrics if metric not in by_step for v in metric.variables]
    before = [tf.identity(variable) for variable in variables]
    logs = logs_of(model, "train_step", batch)
    for variable, value in zip(variables, before, strict=True):
        variable.assign(tf.where(is_split | (replicas.replica() == 0), variable, value))
    return logs


def _trial(
    model: keras.Model, batch: Any, spec: Any, strategy: Strategy, optimizers: Optimizers
) -> Callable[[bool], dict[Any, np.ndarray]]:
    """Returns a function from whether the batch is split to what the step gives, a row a draw.

    That is each loss by its name and, by optimiser, the gradients added up over the replicas.
    """
    sums: dict[keras.Optimizer, dict[int, tf.Variable]] = {}
    with strategy.scope():
        for optimizer, weights in optimizers.items():
            shapes = {_key(x): _sampled(x, x.shape).shape for x in weights}
            sums[optimizer] = {k: replicas.summed_variable(v, "float32") for k, v in shapes.items()}

    def add(optimizer: keras.Optimizer, gradients: list[Any], weights: list[Any]) -> None:
        for gradient, weight in zip(gradients, weights or optimizers[optimizer], strict=True):
            if gradient is not None:
                sums[optimizer][_key(weight)].assign_add(_sampled(gradient, weight.shape))

    def without_dropout(batch: Any, is_split: Any) -> Logs:
        """Its noise would hide a difference."""
        with ExitStack() as stack:
            for layer in sublayers(model):
                if isinstance(layer, keras.layers.Dropout):
                    stack.enter_context(patched(layer, "rate", 0.0))
            return rehearse(model, strategy, batch, is_split, add)

    step = traced(model, without_dropout, spec, tf.TensorSpec((), tf.bool))

    def draws(is_split: bool) -> dict[Any, np.ndarray]:
        found = defaultdict(list)
        with restoring_state(model):
            for _ in range(_DRAWS):
                model.reset_metrics()
                for name, value in step(batch, tf.constant(is_split)).items():
                    if "loss" in name:
                        found[name].append(np.ravel(value))
                for optimizer, parts in sums.items():
                    found[optimizer].append(np.hstack([[], *map(replicas.drained, parts.values())]))
        return {key: np.array(rows) for key, rows in found.items()}

    return draws


def _sampled(x: Any, shape: Any) -> tf.Tensor:
    """Some values from all over a weight or its gradient, so that a large model fits in memory."""
    flat = tf.reshape(tf.convert_to_tensor(x), [size := math.prod(shape)])
    return tf.cast(flat[:: 1 + size // _MOST_VALUES], tf.float32)


def _key(weight: Any) -> int:
    return id(weight.value if isinstance(weight, keras.Variable) else weight)


def _scale(alone: np.ndarray, shared: np.ndarray, devices: int) -> float:
    """The power of `devices` that best takes the size of `shared` to that of `alone`."""
    ratio = np.linalg.norm(alone) / (np.linalg.norm(shared) or np.inf)
    if not 0 < ratio < np.inf:
        return 1.0
    return min((1.0, 1 / devices, float(devices)), key=lambda x: abs(np.log(x / ratio)))


def _gradient_scale(alone: np.ndarray, shared: np.ndarray, devices: int) -> float:
    # A scaled loss may overflow in half precision.
    is_finite = np.isfinite(alone).all(axis=0) & np.isfinite(shared).all(axis=0)
    alone, shared = alone[:, is_finite], shared[:, is_finite]
    scale, size = _scale(alone, shared, devices), np.linalg.norm(alone[0])
    is_random = np.linalg.norm(alone[0] - alone[1]) > _TOLERANCE * size / 10
    if not is_random and np.linalg.norm(scale * shared[0] - alone[0]) > _TOLERANCE * size:
        raise InputError(
            f"The model's own step gives other gradients on {devices} devices than on one. Its "
            "loss may compare the rows of a batch, average over a mask, or add a plain mean to one "
            "of Keras's losses. Compile the model with that loss and leave out the step, or train "
            "on one device."
        )
    return scale


def _scaled(apply: Callable[..., Any], scale: Any, grads: Any, *args: Any, **kwargs: Any) -> Any:
    scaled = [x if x is None else tf.scalar_mul(tf.cast(scale, x.dtype), x) for x in grads]
    return apply(scaled, *args, **kwargs)
