"""The global random generators, which training seeds but does not own."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np
import tensorflow as tf


def generator_states() -> list[Any]:
    """Those of Python and NumPy, as JSON."""
    numpy_state = [np.asarray(part).tolist() for part in np.random.get_state()]
    return [random.getstate(), numpy_state]


def set_generator_states(states: list[Any]) -> None:
    (version, words, spare), numpy_state = states
    random.setstate((version, tuple(words), spare))
    np.random.set_state(tuple(numpy_state))


@contextmanager
def keeping_callers_generators() -> Iterator[None]:
    """Whatever seeds are set in the block, the caller's random numbers do not repeat after it."""
    states = generator_states()
    # TensorFlow's state cannot be read. Its next draw, `None` if it is unseeded, seeds it anew.
    _, onward = tf.compat.v1.random.get_seed(None)
    try:
        yield
    finally:
        keras.utils.set_random_seed(0)  # So that Keras's own starts anew, from Python's.
        tf.random.set_seed(onward)
        set_generator_states(states)
