"""What a run learns from held-out data about its own answers."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from keras_capsules.runs.familiarity import Familiarity

FEWEST_EXAMPLES = 30
_LANDMARKS = "landmarks_"


@dataclass(frozen=True)
class Calibration:
    """It holds for the model of one epoch alone.

    Attributes:
        weights: What the task's `confidence` takes.
    """

    epoch: int
    weights: np.ndarray
    familiarity: Familiarity

    def as_arrays(self) -> dict[str, np.ndarray]:
        return {
            "epoch": np.array(self.epoch),
            "weights": self.weights,
            "spreads": self.familiarity.spreads,
            "distances": self.familiarity.distances,
            **{_LANDMARKS + name: rows for name, rows in self.familiarity.landmarks.items()},
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Calibration":
        names = (name for name in arrays if name.startswith(_LANDMARKS))
        landmarks = {name.removeprefix(_LANDMARKS): arrays[name] for name in names}
        familiarity = Familiarity(landmarks, arrays["spreads"], arrays["distances"])
        return cls(int(arrays["epoch"]), arrays["weights"], familiarity)
