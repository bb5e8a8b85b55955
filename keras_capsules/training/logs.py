"""What an epoch's steps returned, as one number for each name."""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np


def flat_logs(logs: Any) -> dict[str, Any]:
    """A step may return the result of the compiled metrics as a dict within its own."""
    found: dict[str, Any] = {}
    for name, value in logs.items() if isinstance(logs, Mapping) else ():
        found |= flat_logs(value) if isinstance(value, Mapping) else {name: value}
    return found


def as_numbers(logs: Mapping[str, Any]) -> dict[str, float]:
    """The loss first. A metric with a value for each class becomes `NAME_0`, `NAME_1` and so on."""
    found: dict[str, float] = {}
    for name in sorted(logs, key=lambda name: name != "loss"):
        values = np.asarray(logs[name], "float64")
        names = [f"{name}_{index}" for index in range(values.size)] if values.ndim else [name]
        found |= dict(zip(names, values.ravel().tolist(), strict=True))
    return found


def tracked_results(model: keras.Model) -> dict[str, Any]:
    """Those of the model's metrics that have been updated. Only Keras's steps update its `loss`."""
    updated = (m for m in model.metrics if any(np.any(v.numpy()) for v in m.variables))
    return {k: v for m in updated for k, v in flat_logs({m.name: m.result()}).items()}


class Averages:
    """Averages over the examples what a model's own steps return, unless a metric tracks it."""

    def __init__(self) -> None:
        self.sums: dict[str, Any] = {}
        self.rows: dict[str, int] = {}
        self.last: Mapping[str, Any] = {}

    def add(self, logs: Mapping[str, Any], rows: int) -> None:
        self.last = logs
        for name, value in logs.items():
            self.sums[name] = self.sums.get(name, 0) + rows * np.asarray(value, "float64")
            self.rows[name] = self.rows.get(name, 0) + rows

    def result(self, tracked: Mapping[str, Any]) -> dict[str, Any]:
        def of(name: str) -> Any:
            if name in tracked:
                return tracked[name]
            # A step may return a metric's result under another name.
            last = self.last.get(name, np.nan)
            alike = (x for x in tracked.values() if np.shape(x) == np.shape(last))
            is_result = any(np.allclose(last, result, 1e-6, 0) for result in alike)
            return last if is_result else self.sums[name] / self.rows[name]

        return {name: of(name) for name in self.sums}
