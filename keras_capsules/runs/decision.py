"""Turning scores into an answer, alike for `predict`, `evaluate`, reports and exports."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_capsules._errors import InputError, check_number
from keras_capsules.data.labels import check_class_names
from keras_capsules.runs.calibration import Calibration
from keras_capsules.runs.familiarity import in_parts
from keras_capsules.runs.traits import Traits
from keras_capsules.tasks import Task, Thresholds, task_for

# A class named after a folder may hold bytes that are not UTF-8.
_ANY_STRING = "surrogatepass"


@dataclass(frozen=True)
class Decision:
    class_names: list[str]
    thresholds: Thresholds = None
    calibration: Calibration | None = None

    @property
    def task(self) -> Task:
        return task_for(multi_label=self.thresholds is not None)

    def with_calibration_of(self, other: "Decision") -> "Decision":
        """Thresholds given to a run of one label make another task, which it says nothing of."""
        is_alike = type(self.task) is type(other.task)
        return replace(self, calibration=other.calibration if is_alike else None)

    def answer(self, traits: Traits) -> dict[str, tf.Tensor]:
        """Every field of the answer, in stock ops so that an export can hold them."""
        scores = tf.cast(traits["scores"], tf.float32)
        names = tf.constant([name.encode(errors=_ANY_STRING) for name in self.class_names])
        is_finite = tf.reduce_all(tf.math.is_finite(scores), axis=1)
        best = tf.where(is_finite, tf.gather(names, tf.argmax(scores, axis=1)), "")
        # A graph cannot refuse one row of a batch, so such a row is given no class.
        decided = self.task.decide(tf.where(is_finite[:, None], scores, -np.inf), self.thresholds)
        found = {"scores": scores, "label": best, **self.task.further_answers(decided, names)}
        if self.calibration:
            confidence = self.task.confidence(scores, self.calibration.weights)
            found["confidence"] = tf.transpose(tf.where(is_finite, tf.transpose(confidence), 0.0))
            unfamiliar = self.calibration.familiarity.unfamiliar(traits)
            found["unfamiliar"] = tf.where(is_finite, unfamiliar, 1.0)
        return found

    def answer_in_python(
        self, traits: Traits, min_confidence: float | None = None
    ) -> dict[str, Any]:
        """`answer` as arrays. A row of names becomes the list of those that are present."""
        predicted = self.labels(traits["scores"])
        parts = list(map(self.answer, in_parts(traits)))
        found = {name: np.concatenate([part[name].numpy() for part in parts]) for name in parts[0]}
        if min_confidence is not None:
            is_doubtful = self.task.sureness(found["confidence"], predicted) < min_confidence
            for name in found.keys() & {"label", "labels"}:
                found[name][is_doubtful] = b""
            found["doubtful"] = is_doubtful
        return {name: _in_python(field) for name, field in found.items()}

    def labels(self, scores: np.ndarray) -> np.ndarray:
        """The answer in the form of `Examples.labels`."""
        return self.task.decide(_check_finite(scores), self.thresholds).numpy()

    def write(self, folder: Path) -> None:
        content = {"class_names": self.class_names, "thresholds": self.thresholds}
        (folder / "classes.json").write_text(json.dumps(content, indent=2) + "\n", "ascii")


def _check_finite(scores: np.ndarray) -> np.ndarray:
    if len(rows := np.flatnonzero(~np.isfinite(scores).all(axis=1))):
        raise InputError(
            f"The scores of the input at index {rows[0]} are not finite, so it has no label. "
            "Look in it for a huge value, such as a mark for a missing one, and fill that in."
        )
    return scores


def _in_python(field: np.ndarray) -> Any:
    if field.dtype != object:
        return field
    if field.ndim == 1:
        return np.array([name.decode(errors=_ANY_STRING) for name in field], object)
    return [[name.decode(errors=_ANY_STRING) for name in row if name] for row in field]


def decision_for(
    model: keras.Model, names: Sequence[str] | None, thresholds: Sequence[float] | None = None
) -> Decision:
    """Checks a user's class names and thresholds against a model."""
    if len(model.outputs) != 1 or len(model.outputs[0].shape) != 2:
        raise InputError(
            "The model must return one tensor of scores, (batch, classes). End it with "
            f"CapsuleLength. Received a model with output_shape={model.output_shape}"
        )
    count = model.outputs[0].shape[1]
    names = check_class_names(list(map(str, range(count))) if names is None else names)
    if len(names) != count:
        raise InputError(
            f"The model scores {count} classes, but `class_names` has {len(names)}. Name each."
        )
    if thresholds is None:
        return Decision(names)
    if not hasattr(thresholds, "__len__") or len(thresholds) != count:
        raise InputError(
            f"`thresholds` must hold a number for each of the {count} classes. "
            f"Received: {thresholds=}"
        )
    return Decision(names, [check_number("thresholds", value, -1e9) for value in thresholds])
