"""Requests with the model's own answers, by which an export is checked and a server warmed up."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from keras_capsules._errors import InputError
from keras_capsules._sublayers import sublayers
from keras_capsules.models.endpoints import nested_inputs
from keras_capsules.serving.servable import HALF_PRECISION, Servable, Signature, Tensors, fitted

_BATCH_SIZE = 16
# In batches, and for several signatures, a warm-up stays under the server's 1,000 requests.
_MOST_ROWS = {"example": _BATCH_SIZE, "warmup": 4096}
_TOLERANCE, _HALF_PRECISION_TOLERANCE = 1e-4, 0.05
# Tried in turn for a size that the model leaves open.
_OPEN_SIZES = (32, 4)
_TEXTS = np.array(["What is this?", "a good film", "Été 2020"], object)
_FAILURES = (ValueError, TypeError, LookupError, tf.errors.OpError)


class Trial(NamedTuple):
    inputs: Tensors
    outputs: Tensors


# By the name of their signature.
Trials = dict[str, list[Trial]]


def on_cpu() -> Any:
    """A recent GPU multiplies in TF32, whose errors of 1e-3 would fail a good export."""
    return tf.device("CPU:0")


def checks_and_warmup(servable: Servable, example: Any, warmup: Any) -> tuple[Trials, Trials]:
    """`example` only checks the export. What is stored is `warmup`, or else is made up."""
    if example is None:
        trials = _by_signature(servable, warmup, "warmup")
        return trials, trials
    checks = _by_signature(servable, example, "example")
    try:
        return checks, _by_signature(servable, warmup, "warmup")
    except InputError:
        if warmup is not None:
            raise
        return checks, {}  # One request that fails would keep the server from loading the version.


def check_outputs(
    model: keras.Model, trials: list[Trial], exported: Callable[..., Mapping[str, Any]]
) -> None:
    is_half = any(layer.compute_dtype in HALF_PRECISION for layer in sublayers(model))
    tolerance = _HALF_PRECISION_TOLERANCE if is_half else _TOLERANCE
    for inputs, outputs in trials:
        with on_cpu():
            found = exported(**inputs)
        for name, expected in outputs.items():
            if not _agree(np.asarray(found[name]), np.asarray(expected), tolerance):
                raise InputError(
                    f"The export's values of `{name}` differ from the model's, so no version was "
                    "written. Look for a layer that is random, or keeps state, outside training."
                )


def _agree(found: np.ndarray, expected: np.ndarray, tolerance: float) -> bool:
    if expected.dtype.kind != "f" or found.shape != expected.shape:
        return np.array_equal(found, expected)
    return np.allclose(found, expected, tolerance, tolerance * np.abs(expected).max(initial=1))


def _by_signature(servable: Servable, given: Any, argument: str) -> Trials:
    trials = _trials(servable, given, argument)
    found = dict.fromkeys(servable.signatures, trials)
    for name, (_, specs, encode) in servable.signatures.items():
        if encode:
            # An encoding may round a user's rows, but it holds the made-up ones exactly.
            exact = trials if given is None else _trials(servable, None, argument)
            names = [spec.name for spec in specs]
            found[name] = [
                Trial(dict(zip(names, encode(*inputs.values()), strict=True)), outputs)
                for inputs, outputs in exact
            ]
    return found


def _trials(servable: Servable, given: Any, argument: str) -> list[Trial]:
    advice = "They were made up, so pass a batch of real ones as `example`"
    if given is not None:
        batches, advice = [_read_given(servable, given, argument)], f"Check `{argument}`"
    elif servable.draw:
        batches = [[servable.draw(_BATCH_SIZE)]]
    else:
        batches = [_made_up(servable.plain.specs, size) for size in _OPEN_SIZES]
    for batch in batches:
        # A graph may take another path for a lone request than for a batch.
        parts = [slice(at, at + _BATCH_SIZE) for at in range(0, len(batch[0]), _BATCH_SIZE)]
        try:
            trials = [_trial(servable.plain, batch, rows) for rows in (slice(1), *parts)]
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


def _trial(plain: Signature, batch: list[tf.Tensor], rows: slice) -> Trial:
    with on_cpu():
        inputs = {spec.name: x[rows] for spec, x in zip(plain.specs, batch, strict=True)}
        return Trial(inputs, plain.function(*inputs.values()))


def _made_up(specs: list[tf.TensorSpec], open_size: int) -> list[tf.Tensor]:
    rng, found = np.random.default_rng(0), []
    for spec in specs:
        shape = [_BATCH_SIZE, *(size or open_size for size in spec.shape[1:])]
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


def _read_given(servable: Servable, example: Any, argument: str) -> list[tf.Tensor]:
    """It is nested as the model's inputs are, or is a mapping from their names."""
    specs = servable.plain.specs
    is_named = isinstance(example, Mapping) and all(spec.name in example for spec in specs)
    found, paths = [], keras.tree.flatten_with_path(nested_inputs(servable.model))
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
                f"`{argument}` must be one batch of the model's inputs, without targets, in "
                f"which `{spec.name}` is {spec.dtype.name} of shape {spec.shape}. "
                f"The cause: {error!r}"
            ) from None
        found.append(x[: _MOST_ROWS[argument]])
    return found
