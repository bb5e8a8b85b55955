"""What a run learns from held-out data about its own answers."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import tensorflow as tf
from sklearn.model_selection import KFold

from keras_capsules.classification.familiarity import Pooled, References, gaps, references_of
from keras_capsules.classification.labelling import check_finite, labelling_for
from keras_capsules.classification.outputs import Outputs, in_parts, rows_of
from keras_capsules.data.examples import Examples

FEWEST_EXAMPLES = 30
_FOLDS, _LEAST_SPREAD = 5, 1e-3
# A validation input must not overtake itself through rounding, as in a batch of another size.
_TIE = 1e-3
# How the names of the references begin in the file.
_PREFIX = "landmarks_"


@dataclass(frozen=True, eq=False)
class Calibration:
    """It holds for the model of one epoch alone.

    Attributes:
        weights: What the labelling's `confidence` takes.
        spreads: The deviation of each of the `gaps` among the held-out inputs. An input's distance
            is the sum of its gaps, each divided by this.
        distances: Those of the held-out inputs, sorted.
    """

    epoch: int
    weights: np.ndarray
    references: References
    spreads: np.ndarray
    distances: np.ndarray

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
        check_finite(outputs["scores"])
        labels = held_out.labels
        weights = labelling_for(held_out.multi_label).fit_confidence(labels, outputs["scores"])

        def standing_in(rows: np.ndarray) -> References:
            found = references_of(rows_of(outputs, rows), replace(held_out, labels=labels[rows]))
            return Pooled.of(found) if pool else found

        if references:
            references = Pooled.of(references) if pool else references
            pairs = [(references, outputs)]
        else:  # None may be compared with itself.
            folds = KFold(_FOLDS, shuffle=True, random_state=0).split(labels)
            pairs = [(standing_in(rest), rows_of(outputs, held)) for rest, held in folds]
            references = standing_in(np.arange(len(labels)))
        found = np.concatenate([gaps(known, part) for known, x in pairs for part in in_parts(x)])
        spreads = np.maximum(found.std(axis=0), _LEAST_SPREAD)
        return cls(epoch, weights, references, spreads, np.sort((found / spreads).sum(axis=1)))

    def unfamiliar(self, outputs: Outputs) -> tf.Tensor:
        """The share of the held-out inputs that lay closer."""
        distance = tf.reduce_sum(gaps(self.references, outputs) / self.spreads, axis=1)
        closer = tf.searchsorted(tf.constant(self.distances), distance - _TIE)
        return tf.cast(closer, tf.float32) / len(self.distances)

    @property
    def is_pooled(self) -> bool:
        return isinstance(self.references, Pooled)

    def as_arrays(self) -> dict[str, np.ndarray]:
        return {
            "epoch": np.array(self.epoch),
            "weights": self.weights,
            "spreads": self.spreads,
            "distances": self.distances,
            **({"pooled": np.array(True)} if self.is_pooled else {}),
            **{_PREFIX + name: rows for name, rows in self.references.items()},
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Calibration":
        references = {k.removeprefix(_PREFIX): arrays[k] for k in arrays if k.startswith(_PREFIX)}
        references = Pooled(references) if "pooled" in arrays else references
        spreads, distances = arrays["spreads"], arrays["distances"]
        return cls(int(arrays["epoch"]), arrays["weights"], references, spreads, distances)
