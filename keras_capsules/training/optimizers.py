"""The default optimiser, and what training needs to know of a user's."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import keras
import tensorflow as tf

from keras_capsules._errors import InputError
from keras_capsules._patching import patched
from keras_capsules.training.distribute.replicas import replica

# Each optimiser that a model trains with, and its weights. The one of `compile` comes first.
Optimizers = dict[keras.Optimizer, list[keras.Variable]]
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
    is_ours = optimizer is None or any(each.name == _DEFAULT_NAME for each in leaves(optimizer))
    return None if is_ours else optimizer


def leaves(optimizer: keras.Optimizer) -> list[keras.Optimizer]:
    """The optimiser itself or, if it scales the loss or holds several, those that it wraps."""
    if isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
        return leaves(optimizer.inner_optimizer)
    return list(getattr(optimizer, "optimizers", [optimizer]))


def constant_rate(optimizer: keras.Optimizer) -> float | None:
    """`None` for a schedule, or for several optimisers."""
    rates = [keras.Optimizer.get_config(each)["learning_rate"] for each in leaves(optimizer)]
    is_constant = len(rates) == 1 and isinstance(rates[0], float)
    return float(f"{rates[0]:.7g}") if is_constant else None  # It was kept in float32.


def check_not_spent(optimizer: keras.Optimizer) -> None:
    def is_spent(leaf: keras.Optimizer) -> bool:
        is_under_way = constant_rate(leaf) is None and leaf.iterations.numpy() > 0
        return is_under_way and not keras.ops.convert_to_numpy(leaf.learning_rate)

    if all(map(is_spent, leaves(optimizer))):
        raise InputError(
            "The model's optimiser has reached the end of its schedule, so training would move no "
            "weight. Compile the model again, with a new optimiser whose schedule covers the run."
        )


@contextmanager
def averaged_weights(optimizers: Optimizers) -> Iterator[None]:
    """With `use_ema`, the weights are for a while those that `fit` would end with."""
    averaging = {k: v for k, v in optimizers.items() if any(x.use_ema for x in leaves(k))}
    with restoring([weight for weights in averaging.values() for weight in weights]):
        for optimizer, weights in averaging.items():
            optimizer.finalize_variable_values(weights)
        yield


@contextmanager
def restoring(variables: list[keras.Variable]) -> Iterator[None]:
    before = [variable.numpy() for variable in variables]
    try:
        yield
    finally:
        for variable, value in zip(variables, before, strict=True):
            variable.assign(value)


def adding_up_first(optimizer: keras.Optimizer | None) -> AbstractContextManager[None]:
    """Keras clips and accumulates each replica's gradients apart, before it adds them up.

    So in a step traced in the block, the first replica gets the sum, and the others zeros.
    """
    options = ("clipnorm", "clipvalue", "global_clipnorm", "gradient_accumulation_steps")
    if not (optimizer and any(getattr(x, k, None) for x in leaves(optimizer) for k in options)):
        return nullcontext()

    def apply(grads: Any, *args: Any, own: Any = optimizer.apply, **kwargs: Any) -> Any:
        def summed(x: Any) -> tf.Tensor:
            total = tf.distribute.get_replica_context().all_reduce("SUM", tf.convert_to_tensor(x))
            return total * tf.cast(replica() == 0, total.dtype)

        return own([x if x is None else summed(x) for x in grads], *args, **kwargs)

    return patched(optimizer, "apply", apply)
