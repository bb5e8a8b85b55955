"""The features of a signal model's fixed kernels, each signal's computed once."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from keras_capsules.classification.modalities.base import chunks
from keras_capsules.data.signals import each_signal
from keras_capsules.models.rocket.kernels import RocketCapsules, by_steps

_ROWS_AT_ONCE = 128


@dataclass
class KernelFeatures:
    """`memory` knows a signal and the kernels by their values, in whichever split and model."""

    rocket: RocketCapsules
    memory: dict[Any, Any]

    def of(self, signals: Any, keep: bool = True) -> list[np.ndarray]:
        """Each signal's, before they are scaled."""
        rocket = self.rocket
        weights = (x.numpy().tobytes() for x in rocket.weights if x is not rocket.feature_moments)
        if (kernels := (rocket.reach, *weights)) not in self.memory:
            self.memory[kernels] = _traced(rocket), {}
        compute, known = self.memory[kernels]
        known = known if keep else dict(known)
        keys = [hashlib.sha256(x.tobytes()).digest() for x in each_signal(signals)]
        if new := {key: row for row, key in enumerate(keys) if key not in known}:
            known.update(zip(new, by_steps(compute, signals[[*new.values()]]), strict=True))
        return [known[key] for key in keys]

    def capsules_in_parts(self, signals: Any, keep: bool = True) -> Iterator[np.ndarray]:
        for part in chunks(signals, _ROWS_AT_ONCE):
            yield np.asarray(self.rocket.capsules_from(np.stack(self.of(part, keep))))

    def capsules(self, signals: Any) -> np.ndarray:
        shape: Any = self.rocket.compute_output_shape(signals.shape)
        found = np.empty(shape, "float32")
        parts = self.capsules_in_parts(signals)
        for place, part in zip(chunks(found, _ROWS_AT_ONCE), parts, strict=True):
            place[:] = part
        return found


def _traced(rocket: RocketCapsules) -> Callable[[np.ndarray], np.ndarray]:
    """One graph serves each capsule in turn. Tracing them all takes longer than a small run."""
    specs = tf.TensorSpec(rocket.input_spec.shape), tf.TensorSpec((), tf.int32)
    graph = tf.function(rocket.features, specs, autograph=False).get_concrete_function()
    capsules = [tf.constant(index) for index in range(len(rocket.dilations))]

    def compute(signals: np.ndarray) -> np.ndarray:
        batch = tf.constant(signals, tf.float32)
        return np.concatenate([graph(batch, capsule) for capsule in capsules], axis=1)

    return compute
