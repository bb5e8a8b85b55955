"""What a run learns from held-out data about its own answers."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from keras_capsules.classification import familiarity
from keras_capsules.classification.familiarity import Familiarity, Pooled, References, pooled
from keras_capsules.classification.labelling import labelling_for
from keras_capsules.classification.outputs import Outputs
from keras_capsules.data.examples import Examples

FEWEST_EXAMPLES = 30
# How the names of the references begin in the file.
_PREFIX = "landmarks_"


@dataclass(frozen=True)
class Calibration:
    """It holds for the model of one epoch alone.

    Attributes:
        weights: What the labelling's `confidence` takes.
    """

    epoch: int
    weights: np.ndarray
    familiarity: Familiarity

    @classmethod
    def fit(
        cls,
        epoch: int,
        held_out: Examples,
        outputs: Outputs,
        references: References | None,
        pool: bool,
    ) -> "Calibration":
        """Without `references`, the held-out examples stand in for the training data too.

        With `pool`, it keeps no example's own capsules.
        """
        labelling = labelling_for(held_out.multi_label)
        weights = labelling.fit_confidence(held_out.labels, outputs["scores"])
        if references is None:
            return cls(epoch, weights, familiarity.fit_familiarity_alone(outputs, held_out, pool))
        references = pooled(references) if pool else references
        return cls(epoch, weights, familiarity.fit_familiarity(references, outputs))

    @property
    def is_pooled(self) -> bool:
        return isinstance(self.familiarity.references, Pooled)

    def moved_to(self, references: References) -> "Calibration":
        """For a model that was trained alike, and has these references of its own."""
        references = pooled(references)  # Only models of signals are trained again.
        return replace(self, familiarity=replace(self.familiarity, references=references))

    def as_arrays(self) -> dict[str, np.ndarray]:
        return {
            "epoch": np.array(self.epoch),
            "weights": self.weights,
            "spreads": self.familiarity.spreads,
            "distances": self.familiarity.distances,
            **({"pooled": np.array(True)} if self.is_pooled else {}),
            **{_PREFIX + name: rows for name, rows in self.familiarity.references.items()},
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Calibration":
        references = {k.removeprefix(_PREFIX): arrays[k] for k in arrays if k.startswith(_PREFIX)}
        references = Pooled(references) if "pooled" in arrays else references
        known = Familiarity(references, arrays["spreads"], arrays["distances"])
        return cls(int(arrays["epoch"]), arrays["weights"], known)
