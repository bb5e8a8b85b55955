"""What the user's callbacks have counted, so that a resumed run's go on where they were."""

from collections import Counter
from collections.abc import Sequence
from numbers import Real
from typing import Any

import keras
import numpy as np

from keras_capsules.training.runs.folder import TrainingState

_PATIENT = (keras.callbacks.EarlyStopping, keras.callbacks.ReduceLROnPlateau)
# Keras turns the sign of this setting itself, at the first epoch that a callback sees.
_NO_STATE = {"min_delta"}


class CallbackStates:
    """A callback's state is the numbers that training has changed in its public attributes.

    `EarlyStopping` also has its best weights. A callback is known again by its class.
    """

    def __init__(self, callbacks: Sequence[keras.callbacks.Callback]) -> None:
        counts: Counter[str] = Counter()
        self.callbacks: dict[str, keras.callbacks.Callback] = {}
        for callback in callbacks:
            counts[kind := type(callback).__name__] += 1
            self.callbacks[f"{kind} {counts[kind]}"] = callback
        self._before = {name: _numbers(callback) for name, callback in self.callbacks.items()}
        self._state = TrainingState({}, {})

    def read(self) -> TrainingState:
        arrays, notes = {}, {}
        for name, callback in self.callbacks.items():
            before, known = self._before[name], self._state.notes.get(name, {})
            notes[name] = {
                key: value
                for key, value in _numbers(callback).items()
                if key in known or key not in before or before[key] != value
            }
            if isinstance(callback, _PATIENT) and getattr(callback, "best_weights", None):
                arrays[name] = callback.best_weights
        self._state = TrainingState(arrays, notes)
        return self._state

    def restore(self, state: TrainingState | None = None) -> None:
        """To `state`, or else to the last that was read or restored."""
        self._state = state = state or self._state
        for name, callback in self.callbacks.items():
            for key, value in state.notes.get(name, {}).items():
                setattr(callback, key, value)
            if name in state.arrays:
                callback.best_weights = state.arrays[name]

    def catch_up(self, model: keras.Model, epoch: int, logs: dict[str, Any]) -> None:
        """Shows Keras's patient callbacks an epoch that a stop kept from them."""
        for name, callback in self.callbacks.items():
            if isinstance(callback, _PATIENT) and name in self._state.notes:
                callback.set_model(model)
                callback.on_epoch_end(epoch, dict(logs))
        self.read()

    @property
    def have_stopped(self) -> bool:
        """Only `EarlyStopping` ends a run for good. Another callback may only have paused it."""
        return any(
            isinstance(callback, keras.callbacks.EarlyStopping)
            and self._state.notes.get(name, {}).get("stopped_epoch")
            and callback.wait >= callback.patience
            for name, callback in self.callbacks.items()
        )


def _numbers(callback: keras.callbacks.Callback) -> dict[str, Any]:
    def is_number(value: Any) -> bool:
        return isinstance(value, Real) or (keras.ops.is_tensor(value) and value.shape == ())

    found = {}
    for name, value in vars(callback).items():
        if name[0] != "_" and name not in _NO_STATE:
            if value is None or is_number(value):
                found[name] = np.asarray(value).item()
            elif type(value) is list and all(map(is_number, value)):
                found[name] = [np.asarray(each).item() for each in value]
    return found
