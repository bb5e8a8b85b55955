"""Running a comparison's fits here, or in joblib's workers."""

import os
from collections.abc import Iterable, Iterator
from typing import Any

import joblib
import keras

from keras_capsules._memory import reuse_memory
from keras_capsules.comparing.fitting import Fit
from keras_capsules.comparing.folder import Key, Outcome


def outcomes_of(fits: Iterable[Fit], jobs: int) -> Iterator[tuple[Key, Outcome]]:
    """In the order in which they end."""
    parallel = joblib.Parallel(jobs, return_as="generator_unordered", batch_size=1)
    setup = _Setup()
    return parallel(joblib.delayed(_run)(setup, fit) for fit in fits)


def _run(_: "_Setup", fit: Fit) -> tuple[Key, Outcome]:
    return fit.key, fit.outcome()


class _Setup:
    """Unpickling it gives a worker what this process has told Keras, before the fit needs that."""

    def __reduce__(self) -> tuple[Any, ...]:
        registered = keras.saving.get_custom_objects().items()
        users = {k: v for k, v in registered if not v.__module__.startswith("keras")}
        return _set_up, (os.getpid(), users, keras.config.dtype_policy().name)


def _set_up(caller: int, registered: dict[str, Any], policy: str) -> None:
    """A class from a script or a notebook arrives without the decorator that registered it."""
    if os.getpid() == caller:
        return
    reuse_memory()
    keras.config.set_dtype_policy(policy)
    for name, each in registered.items():
        package, _, short = name.rpartition(">")
        keras.saving.register_keras_serializable(package, short)(each)
