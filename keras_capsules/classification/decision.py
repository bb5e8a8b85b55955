"""Turning scores into an answer, alike for `predict`, `evaluate`, reports and exports."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_capsules._errors import InputError, check_number
from keras_capsules.classification.calibration import Calibration
from keras_capsules.classification.confidence import sureness
from keras_capsules.classification.labelling import (
    Labelling,
    OneLabel,
    SeveralLabels,
    Thresholds,
    are_present,
    check_finite,
    predicted_labels,
)
from keras_capsules.classification.modalities.base import graph
from keras_capsules.classification.outputs import Outputs, in_parts
from keras_capsules.data.labels import check_class_names

# A class named after a folder may hold bytes that are not UTF-8.
_ANY_STRING = "surrogatepass"


@dataclass(frozen=True)
class Decision:
    class_names: list[str]
    labelling: Labelling
    thresholds: Thresholds = None
    calibration: Calibration | None = None

    def changed(
        self, class_names: Sequence[str] | None, thresholds: Sequence[float] | None
    ) -> "Decision":
        """With any names and thresholds that a user gives. Thresholds allow several labels."""
        count = len(self.class_names)
        names = check_class_names(self.class_names if class_names is None else class_names)
        if len(names) != count:
            raise InputError(
                f"The model scores {count} classes, but `class_names` has {len(names)}. Name each."
            )
        if thresholds is None:
            return replace(self, class_names=names)
        if not hasattr(thresholds, "__len__") or len(thresholds) != count:
            raise InputError(
                f"`thresholds` must hold a number for each of the {count} classes. "
                f"Received: {thresholds=}"
            )
        checked = [check_number("thresholds", value, -1e9) for value in thresholds]
        # A confidence that was fitted for one label says nothing of several.
        calibration = self.calibration if self.labelling.multi_label else None
        return Decision(names, SeveralLabels(), checked, calibration)

    def answer(self, outputs: Outputs) -> dict[str, tf.Tensor]:
        """Every field of the answer, in stock ops so that an export can hold them."""
        scores = tf.cast(outputs["scores"], tf.float32)
        names = tf.constant([name.encode(errors=_ANY_STRING) for name in self.class_names])
        # A graph cannot refuse one row of a batch, so such a row is given no class.
        has_answer = tf.reduce_all(tf.math.is_finite(scores), axis=1)
        has_answer &= tf.logical_not(outputs.get("blank", False))
        best = tf.where(has_answer, tf.gather(names, tf.argmax(scores, axis=1)), "")
        found = {"scores": scores, "label": best}
        if self.thresholds:  # A row for each input, as REST needs, with "" for an absent class.
            is_present = are_present(scores, self.thresholds) & has_answer[:, None]
            found["labels"] = tf.where(is_present, names, "")
        if self.calibration:
            confidence = self.labelling.confidence(scores, self.calibration.weights)
            found["confidence"] = tf.transpose(tf.where(has_answer, tf.transpose(confidence), 0.0))
            found["unfamiliar"] = tf.where(has_answer, self.calibration.unfamiliar(outputs), 1.0)
        return found

    @cached_property
    def _graphs(self) -> dict[Any, Any]:
        """Of `answer`, by the specs of the outputs that it takes."""
        return {}

    def answer_in_python(
        self, outputs: Outputs, min_confidence: float | None = None
    ) -> dict[str, Any]:
        """`answer` as arrays. A row of names becomes the list of those that are present."""
        check_finite(outputs["scores"])
        specs = {name: tf.TensorSpec((None, *x.shape[1:]), x.dtype) for name, x in outputs.items()}
        if (key := tuple(specs.items())) not in self._graphs:
            self._graphs[key] = graph(self.answer, specs)
        parts = list(map(self._graphs[key], in_parts(outputs)))
        found = {name: np.concatenate([part[name].numpy() for part in parts]) for name in parts[0]}
        if min_confidence is not None:
            predicted = self.labels(outputs["scores"], outputs.get("blank", False))
            is_doubtful = sureness(found["confidence"], predicted) < min_confidence
            for name in found.keys() & {"label", "labels"}:
                found[name][is_doubtful] = b""
            found["doubtful"] = is_doubtful
        return {name: _in_python(field) for name, field in found.items()}

    def labels(self, scores: np.ndarray, blank: Any = False) -> np.ndarray:
        return predicted_labels(scores, self.thresholds, blank)

    def write(self, folder: Path) -> None:
        content = {"class_names": self.class_names, "thresholds": self.thresholds}
        (folder / "classes.json").write_text(json.dumps(content, indent=2) + "\n", "ascii")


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
    return Decision(list(map(str, range(count))), OneLabel()).changed(names, thresholds)
