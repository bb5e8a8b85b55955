"""Trying a user's model on a batch, so that no mistake waits for an epoch's end."""

import re
import warnings
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_capsules._errors import InputError
from keras_capsules._sublayers import seed_states
from keras_capsules.data.batching.batches import shapes_of
from keras_capsules.data.examples import abridged
from keras_capsules.training.rehearsal import check_loss, rehearse, restoring_state
from keras_capsules.training.runs.model_files import custom_objects, reloaded
from keras_capsules.training.steps import as_numbers, flat_logs, overrides, traced

_MISFITS = (ValueError, TypeError, KeyError, NotImplementedError, tf.errors.InvalidArgumentError)


def build(model: keras.Model, batch: Any, spec: Any) -> None:
    strategy = model.distribute_strategy
    if not model.built and not overrides(model, "call") and overrides(model, "train_step"):
        # Only its step can call its layers, as in a GAN.
        with restoring_state(model):
            traced(model, lambda x: rehearse(model, strategy, x), spec)(batch)
        model.built = True
    with strategy.scope():
        if not model.built and isinstance(model, keras.Sequential) and spec[0].dtype != tf.string:
            model.build(tuple(spec[0].shape))  # A batch would fix the sizes that vary.
        if not model.built:
            model(batch[0])


def first_logs(model: keras.Model, batch: Any, spec: Any, role: str) -> dict[str, float]:
    """The loss and the metrics of the first batch of a split, which is `None` if it has none."""
    if batch is None:
        raise InputError(f"`{role}` has no batches. Check its source and its batch size.")
    try:
        with warnings.catch_warnings():
            # Keras would go on, and pair several inputs by their order alone.
            action: Any = "error" if len(getattr(model, "inputs", ())) > 1 else "ignore"
            warnings.filterwarnings(action, "The structure of `inputs`")
            build(model, batch, spec)
            with model.distribute_strategy.scope():  # The metrics are made in it.
                logs = _logs(model, batch)
    except (*_MISFITS, UserWarning) as error:
        advice = ", and give it a `test_step`" * overrides(model, "train_step")
        cause = re.sub(r"\x1b\[\d+m", "", str(error)).partition("Arguments received")[0]
        raise InputError(
            f"The batches of `{role}` do not fit the model. They hold {shapes_of(spec)}"
            f"{_describe(model)}. Yield `(x, y)` in the model's structure{advice}. "
            f"Keras says: {' '.join(cause.split())[:400]}"
        ) from error
    if overrides(model, "train_step", "test_step"):
        with _changing_nothing(model):
            check_loss(model, "test_step", lambda: flat_logs(model.test_step(batch)))
    if not np.isfinite(logs.get("loss", 0)) and (fault := target_fault(model, [batch], role)):
        raise InputError(fault)
    return logs


def target_fault(model: keras.Model, batches: Iterable[Any], role: str) -> str | None:
    """Names the targets of the first batch whose loss is finite only with zeros in their place."""
    finite = [(v, np.nan_to_num(v.numpy(), posinf=0, neginf=0)) for v in model.weights]

    def is_finite(*batch: Any) -> bool:
        return bool(np.isfinite(_logs(model, batch, finite)["loss"]))

    with suppress(*_MISFITS):  # Without a `test_step`, nothing is known.
        for x, y, *weights in batches:
            zeros = keras.tree.map_structure(tf.zeros_like, y)
            if not is_finite(x, y, *weights) and is_finite(x, zeros, *weights):
                values = np.unique(np.concatenate(list(map(np.ravel, keras.tree.flatten(y)))))
                shown = values if len(values) <= 4 else [values[0], *values[-3:]]
                return (
                    f"The loss cannot take the labels or targets of `{role}`, among which are "
                    f"{abridged([f'{x:g}' for x in shown])}. Class labels must count from 0 and "
                    f"stay below the number of classes, so divide a mask of 0 and 255 by 255. "
                    f"Other targets must be finite."
                )
    return None


def check_twin(model: keras.Model, batch: Any, is_needed: bool = False) -> None:
    """A run is tested from its file, so that must hold the very losses and metrics."""
    twin = reloaded(model, custom_objects(model))
    if batch is None or not (twin.compiled or is_needed):
        return
    ours, theirs = _logs(model, batch), _logs(check_compiled(twin), batch)
    differing = [
        k for k in ours if not np.isclose(ours[k], theirs.get(k, np.inf), 1e-3, equal_nan=True)
    ]
    other_draws = [(state, state.numpy() + 1) for state in seed_states(model)]
    if differing and _logs(model, batch, other_draws) == ours:  # Or the model is random.
        raise InputError(
            f"Once saved and loaded, the model gives another {differing[0]}. Give each loss and "
            "metric of your own a name of its own and, if it is a class, a `get_config`."
        )


def check_compiled(loaded: keras.Model) -> keras.Model:
    if not loaded.compiled:
        raise InputError(
            "The model has a `compile` of its own, which Keras does not call when it loads a file, "
            "so the stored model cannot be scored. Give it `get_compile_config` and "
            "`compile_from_config`, or train it without `test`."
        )
    return loaded


def _changing_nothing(model: keras.Model, values: Iterable[Any] = ()) -> keras.StatelessScope:
    # In a stateless scope, a regulariser sees only the weights that it is given.
    weights = [(weight, weight) for weight in model.trainable_variables]
    return keras.StatelessScope([*weights, *values], collect_losses=True)


def _logs(model: keras.Model, batch: Any, values: Iterable[Any] = ()) -> dict[str, float]:
    """One batch's loss and metrics, with other `values` for some variables."""
    with _changing_nothing(model, values):
        model.reset_metrics()
        return as_numbers(flat_logs(model.test_step(batch)))


def _describe(model: keras.Model) -> str:
    if not getattr(model, "inputs", None):
        return ""
    is_flat = isinstance(model, keras.Sequential)
    inputs, outputs = (model.inputs, model.outputs) if is_flat else (model.input, model.output)
    return f", and it takes {shapes_of(inputs)} and returns {shapes_of(outputs)}"
