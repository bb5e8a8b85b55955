"""Scoring a classifier on labelled examples."""

from dataclasses import dataclass

import keras
import numpy as np

from keras_capsules._errors import InputError
from keras_capsules.data.examples import Data, Examples, relabel
from keras_capsules.modalities import modality_of
from keras_capsules.runs.decision import Decision
from keras_capsules.runs.reliability import reliability_report
from keras_capsules.runs.specimens import Specimens, pick_specimens
from keras_capsules.tasks import Report, rows_right


@dataclass(frozen=True)
class Assessment:
    examples: Examples
    scores: np.ndarray
    predicted: np.ndarray
    report: Report

    def specimens(self) -> Specimens:
        return pick_specimens(self.examples, self.scores, self.predicted)


def assess(
    classifier: keras.Model,
    decision: Decision,
    examples: Examples,
    scores: np.ndarray | None = None,
) -> Assessment:
    """Matches the classes by name. `scores` are the classifier's, if they are known already."""
    task, names = decision.task, decision.class_names
    examples = matched(classifier, decision, examples)
    if scores is None:
        scores = modality_of(classifier).scores(classifier, examples.inputs)
    predicted = decision.labels(scores)
    report = task.report(examples.labels, predicted, names)
    if decision.calibration:
        confidence = task.confidence(scores, decision.calibration.weights).numpy()
        is_right = rows_right(examples.labels, predicted)
        outcomes = task.outcomes(examples.labels, predicted)
        sureness = task.sureness(confidence, predicted)
        report.update(reliability_report(confidence, outcomes, sureness, is_right))  # type: ignore[typeddict-item]
    return Assessment(examples, scores, predicted, report)


def matched(classifier: keras.Model, decision: Decision, examples: Examples) -> Examples:
    """The examples, with their classes numbered as the classifier's are."""
    if examples.kind != (kind := modality_of(classifier).kind):
        raise InputError(f"The model classifies {kind}s, but the data holds {examples.kind}s.")
    return relabel(examples, decision.class_names, decision.task.multi_label, "evaluation")


def held_out(data: Data | Examples) -> Examples:
    examples = data if isinstance(data, Examples) else data.test or data.validation
    if examples is None:
        raise InputError(
            "The data has no test or validation examples. To score the training examples, pass "
            "`data.train`."
        )
    return examples
