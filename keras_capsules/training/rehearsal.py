"""A `train_step` of the user's own: trying it without training, to see what it does."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_capsules._errors import InputError
from keras_capsules._patching import patched
from keras_capsules._sublayers import attributes
from keras_capsules.training.distribute.replicas import count_rows, on_shares
from keras_capsules.training.distribute.strategies import Strategy, is_distributed
from keras_capsules.training.optimizers import Optimizers, restoring
from keras_capsules.training.steps import Logs, logs_of, overrides, traced
from keras_capsules.training.task import Stage

# No loss comes to this by chance.
_MARK = -1234.5


def rehearse(
    model: keras.Model,
    strategy: Strategy,
    batch: Any,
    is_split: Any = True,
    apply: Callable[[keras.Optimizer, list[Any], list[Any]], None] = lambda *_: None,
) -> Logs:
    """Runs `train_step`, whose gradients and weights go to `apply` in place of its optimisers."""

    def instead(self: keras.Optimizer, grads: Any, trainable_variables: Any = None) -> None:
        apply(self, list(grads), list(trainable_variables or ()))

    step, waiting = partial(logs_of, model, "train_step"), [keras.Optimizer]
    with ExitStack() as stack:
        # The classes are changed, because a step may keep its optimisers anywhere.
        while waiting:
            waiting += (kind := waiting.pop()).__subclasses__()
            if kind is keras.Optimizer or "apply" in vars(kind):
                stack.enter_context(patched(kind, "apply", instead))
        if not is_distributed(strategy):
            return step(batch)
        is_split &= count_rows(batch) >= strategy.num_replicas_in_sync
        return on_shares(model, step, batch, is_split, strategy)


def plain_variables(model: keras.Model) -> list[tf.Variable]:
    """TensorFlow's own, such as a counter of steps, which Keras neither lists nor saves."""
    return list(attributes(model, tf.Variable).values())


def restoring_state(model: keras.Model) -> AbstractContextManager[None]:
    return restoring([*model.variables, *plain_variables(model)])


def optimizers_of(stage: Stage, strategy: Strategy) -> Optimizers:
    """All that the model trains with, built. A step of its own is tried, and changes nothing."""
    model = stage.model
    used: dict[keras.Optimizer, dict[int, keras.Variable]] = {}

    def note(optimizer: keras.Optimizer, _: list[Any], weights: list[Any]) -> None:
        used.setdefault(optimizer, {}).update({id(weight): weight for weight in weights})

    if overrides(model, "train_step"):
        step = traced(model, lambda batch: rehearse(model, strategy, batch, apply=note), stage.spec)
        with restoring_state(model):
            check_loss(model, "train_step", lambda: step(stage.first_batch()))
    # One that this step did not use may yet be used by a later one.
    held = attributes(model, keras.Optimizer).values()
    found = {model.optimizer: model.trainable_weights}
    for optimizer in (*used, *held):
        found.setdefault(
            optimizer, list(used.get(optimizer, {}).values()) or found[model.optimizer]
        )
    with strategy.scope():
        for optimizer, weights in found.items():
            if not optimizer.built:
                optimizer.build(weights)
    return found


def check_loss(model: keras.Model, method: str, step: Callable[[], Logs]) -> None:
    """Refuses a step of the user's that returns no loss, or only the result of an unused metric."""
    model.reset_metrics()
    for tracker in (metric for metric in model.metrics if metric.name == "loss"):
        tracker.update_state(_MARK)
    logs = step()
    model.reset_metrics()
    if "loss" not in logs:
        raise InputError(f"The model's `{method}` must return its loss under the name `loss`.")
    if np.allclose(logs["loss"], _MARK, 1e-6):
        raise InputError(
            f"The model's `{method}` returns the result of a `loss` metric that it never updates, "
            f"which is always 0. Write a `{method}` that returns the loss itself, as in "
            '`{**metrics, "loss": loss}`.'
        )
