"""Requests with the model's own answers, by which an export is checked and a server warmed up."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from keras_capsules._errors import InputError
from keras_capsules.models.endpoints import nested_inputs

Tensors = dict[str, tf.Tensor]
Specs = list[tf.TensorSpec]

BATCH_SIZE = 16
# Tried in turn for a size that the model leaves open.
_OPEN_SIZES = (32, 4)
_TEXTS = np.array(["What is this?", "a good film", "Été 2020"], object)
_FAILURES = (ValueError, TypeError, LookupError, tf.errors.OpError)


class Trial(NamedTuple):
    inputs: Tensors
    outputs: Tensors


class Given(NamedTuple):
    """A user's batch of inputs, the argument that it came as, and how many of its rows to try."""

    batch: Any
    argument: str = "example"
    most: int = BATCH_SIZE


def on_cpu() -> Any:
    """A recent GPU multiplies in TF32, whose errors of 1e-3 would fail a good export."""
    return tf.device("CPU:0")


def fitted(x: tf.Tensor, shape: Sequence[int | None]) -> tf.Tensor:
    """Adds or drops a last axis of size 1, as Keras does in training."""
    if len(x.shape) == len(shape) - 1 and shape[-1] == 1:
        return x[..., None]
    return x[..., 0] if len(x.shape) == len(shape) + 1 and x.shape[-1] == 1 else x


def trials_of(
    model: keras.Model,
    function: Callable[..., Tensors],
    specs: Specs,
    given: Given | None,
    draw: Callable[[int], tf.Tensor] | None = None,
) -> list[Trial]:
    """From `given`, or else from `draw(count)` for a lone input, or else from made-up inputs."""
    advice = "They were made up, so pass a batch of real ones as `example`"
    if given:
        batches, advice = [_read_given(model, specs, given)], f"Check `{given.argument}`"
    elif draw:
        batches = [[draw(BATCH_SIZE)]]
    else:
        batches = [_made_up(specs, size) for size in _OPEN_SIZES]
    for batch in batches:
        # A graph may take another path for a lone request than for a batch.
        parts = [
            slice(1),
            *(slice(at, at + BATCH_SIZE) for at in range(0, len(batch[0]), BATCH_SIZE)),
        ]
        try:
            trials = [_trial(function, specs, batch, rows) for rows in parts]
            break
        except _FAILURES as error:
            failure = error
    else:
        raise InputError(
            f"The model failed on the inputs that check an export. {advice}. The cause: {failure}"
        ) from failure
    for name, y in (item for trial in trials for item in trial.outputs.items()):
        if not isinstance(y, tf.Tensor):
            raise InputError(f"An export cannot return `{name}` ragged or sparse. Make it dense.")
        if y.dtype.is_floating and not np.isfinite(y).all():
            raise InputError(
                f"The model's `{name}` is not finite for the inputs that check an export. "
                f"{advice}, or retrain the model."
            )
    return trials


def _trial(
    function: Callable[..., Tensors], specs: Specs, batch: list[tf.Tensor], rows: slice
) -> Trial:
    with on_cpu():
        inputs = {spec.name: x[rows] for spec, x in zip(specs, batch, strict=True)}
        return Trial(inputs, function(*inputs.values()))


def _made_up(specs: Specs, open_size: int) -> list[tf.Tensor]:
    rng, found = np.random.default_rng(0), []
    for spec in specs:
        shape = [BATCH_SIZE, *(size or open_size for size in spec.shape[1:])]
        if spec.dtype == tf.string:
            values = rng.choice(_TEXTS, shape)
        elif spec.dtype.is_floating:
            values = rng.random(shape)
        else:
            # Ones, padded with zeros, are valid as token ids, as indices and as a mask.
            size = math.prod(shape[1:])
            values = np.arange(size) <= rng.integers(0, size, (shape[0], 1))
        found.append(tf.cast(values.reshape(shape), spec.dtype))
    return found


def _read_given(model: keras.Model, specs: Specs, given: Given) -> list[tf.Tensor]:
    """It is nested as the model's inputs are, or is a mapping from their names."""
    example = given.batch
    is_named = isinstance(example, Mapping) and all(spec.name in example for spec in specs)
    found, paths = [], keras.tree.flatten_with_path(nested_inputs(model))
    for spec, (path, _) in zip(specs, paths, strict=True):
        try:
            value = example
            for key in [spec.name] if is_named else path:
                value = value[key] if isinstance(value, Mapping | list | tuple) else value
            x = fitted(tf.cast(np.asarray(value), spec.dtype), spec.shape)
            if not spec.is_compatible_with(x) or not len(x):
                raise ValueError(f"its shape is {x.shape}")
        except _FAILURES as error:
            raise InputError(
                f"`{given.argument}` must be one batch of the model's inputs, without targets, in "
                f"which `{spec.name}` is {spec.dtype.name} of shape {spec.shape}. "
                f"The cause: {error!r}"
            ) from None
        found.append(x[: given.most])
    return found
