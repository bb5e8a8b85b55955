"""The default optimiser, and telling it from a user's."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras

from keras_capsules._errors import InputError

_WARMUP_SHARE = 0.1
_WEIGHT_DECAY = 0.05
# A model that `kc.train` compiled has an optimiser of this name, in memory and in its file.
_DEFAULT_NAME = "keras_capsules_adamw"


def adamw(learning_rate: Any, name: str = "adamw") -> keras.Optimizer:
    optimizer = keras.optimizers.AdamW(learning_rate, weight_decay=_WEIGHT_DECAY, name=name)
    optimizer.exclude_from_weight_decay(var_names=["bias", "beta", "gamma", "embeddings"])
    return optimizer


def default_optimizer(rate: float, total_steps: int | None = None) -> keras.Optimizer:
    """Warms up to `rate` and decays over `total_steps`. Without those, the rate is constant."""
    if total_steps is None:
        return adamw(rate, _DEFAULT_NAME)
    warmup = int(total_steps * _WARMUP_SHARE)
    schedule = keras.optimizers.schedules.CosineDecay(
        rate / 25, total_steps - warmup, warmup_target=rate, warmup_steps=warmup
    )
    return adamw(schedule, _DEFAULT_NAME)


def users_optimizer(model: keras.Model | None) -> keras.Optimizer | None:
    """The optimiser that the user compiled `model` with, if they did."""
    optimizer = getattr(model, "optimizer", None)
    return None if optimizer is None or _inner(optimizer).name == _DEFAULT_NAME else optimizer


def constant_rate(optimizer: keras.Optimizer) -> float | None:
    """`None` for a schedule."""
    rate = keras.Optimizer.get_config(_inner(optimizer))["learning_rate"]
    return float(f"{rate:.7g}") if isinstance(rate, float) else None  # It was kept in float32.


def check_not_spent(optimizer: keras.Optimizer) -> None:
    inner = _inner(optimizer)
    is_under_way = constant_rate(inner) is None and inner.iterations.numpy() > 0
    if is_under_way and not keras.ops.convert_to_numpy(inner.learning_rate):
        raise InputError(
            "The model's optimiser has reached the end of its schedule, so training would move no "
            "weight. Compile the model again, with a new optimiser whose schedule covers the run."
        )


@contextmanager
def averaged_weights(model: keras.Model) -> Iterator[None]:
    """With `use_ema`, gives the model the weights that `fit` would end with, for a while."""
    weights = model.trainable_weights if _inner(model.optimizer).use_ema else []
    before = [weight.numpy() for weight in weights]
    if weights:
        model.optimizer.finalize_variable_values(weights)
    try:
        yield
    finally:
        for weight, value in zip(weights, before, strict=True):
            weight.assign(value)


def _inner(optimizer: keras.Optimizer) -> keras.Optimizer:
    is_wrapper = isinstance(optimizer, keras.optimizers.LossScaleOptimizer)
    return optimizer.inner_optimizer if is_wrapper else optimizer
