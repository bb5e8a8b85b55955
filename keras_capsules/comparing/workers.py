"""Running a comparison's fits here, or in joblib's workers."""

import gc
import logging
import os
import platform
import random
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import lru_cache
from typing import Any

import joblib
import keras
import tensorflow as tf

from keras_capsules._memory import reuse_memory
from keras_capsules._patching import patched
from keras_capsules.comparing.fitting import Fit
from keras_capsules.comparing.folder import Key, Outcome
from keras_capsules.training.fitting import precision_of
from keras_capsules.training.randomness import keeping_callers_generators

# Seeds belong to a process, so its threads must take turns.
_TURN = threading.Lock()
_SECONDS_BETWEEN_COLLECTIONS = 20


def outcomes_of(fits: Iterable[Fit], jobs: int) -> Iterator[tuple[Key, Outcome]]:
    """In the order in which they end."""
    parallel = joblib.Parallel(jobs, return_as="generator_unordered", batch_size=1)
    caller = _Caller()
    return parallel(joblib.delayed(_run)(caller, fit) for fit in fits)


class _Caller:
    """What the calling process has told Keras. It is unpickled before the fit that needs it."""

    def __init__(self) -> None:
        registered = keras.saving.get_custom_objects().items()
        self.users = {k: v for k, v in registered if not v.__module__.startswith("keras")}
        self.place, self.policy = (platform.node(), os.getpid()), keras.config.dtype_policy().name

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self.place == (platform.node(), os.getpid()):
            return
        reuse_memory()
        # A class from a script or a notebook arrives without the decorator that registered it.
        for name, each in self.users.items():
            package, _, short = name.rpartition(">")
            keras.saving.register_keras_serializable(package, short)(each)


def _run(caller: _Caller, fit: Fit) -> tuple[Key, Outcome]:
    with _TURN, keeping_callers_generators(), precision_of(caller.policy), ExitStack() as stack:
        tf.get_logger().addFilter(_is_news)
        stack.callback(tf.get_logger().removeFilter, _is_news)
        if threading.current_thread() is not threading.main_thread():
            for name in filter(str.islower, random.__all__):
                stack.enter_context(patched(random, name, _spared_by_main_thread(name)))
        _collect_garbage(time.monotonic() // _SECONDS_BETWEEN_COLLECTIONS)
        return fit.key, fit.outcome()


@lru_cache(1)
def _collect_garbage(period: float) -> None:
    """Frees the earlier models, once in a period. After every small run it would cost a tenth."""
    gc.collect()


def _is_news(record: logging.LogRecord) -> bool:
    """TensorFlow takes the tracing of one model after another for a mistake."""
    return "triggered tf.function retracing" not in record.getMessage()


def _spared_by_main_thread(name: str) -> Callable[..., Any]:
    """Keras seeds its layers from `random`, on which a Dask worker's main thread also draws."""
    usual, spare = getattr(random, name), getattr(random.Random(), name)

    def draw(*args: Any, **kwargs: Any) -> Any:
        is_main = threading.current_thread() is threading.main_thread()
        return (spare if is_main else usual)(*args, **kwargs)

    return draw
