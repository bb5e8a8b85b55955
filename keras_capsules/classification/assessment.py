"""Scoring a classifier's answers on labelled examples."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from keras_capsules._errors import InputError
from keras_capsules.classification.confidence import sureness
from keras_capsules.classification.decision import Decision
from keras_capsules.classification.measures import Report, reliability_report, report_of, rows_right
from keras_capsules.classification.modalities import MODALITIES
from keras_capsules.data.examples import Examples, relabel, subset
from keras_capsules.data.labels import multi_hot
from keras_capsules.data.loaded import Data

_MOST_MISTAKES, _MOST_RIGHT = 12, 4


class ShownExamples(NamedTuple):
    """The most confident mistakes, worst first, and then right answers of different classes."""

    inputs: np.ndarray
    labels: np.ndarray
    mistakes: int


@dataclass(frozen=True)
class Assessment:
    """`examples` have their classes numbered as those of `decision` are."""

    decision: Decision
    examples: Examples
    scores: np.ndarray

    def report(self) -> Report:
        decision, labels = self.decision, self.examples.labels
        predicted = decision.labels(self.scores, blank := are_blank(self.examples))
        report = report_of(labels, predicted, decision.class_names)
        if calibration := decision.calibration:
            confidence = decision.labelling.confidence(self.scores, calibration.weights).numpy()
            confidence[blank] = 0
            is_right, sure = rows_right(labels, predicted), sureness(confidence, predicted)
            outcomes = labels if decision.labelling.multi_label else is_right
            report.update(reliability_report(confidence, outcomes, sure, is_right))  # type: ignore[typeddict-item]
        return report

    def shown(self) -> ShownExamples:
        examples, count = self.examples, self.scores.shape[1]
        truth = multi_hot(examples.labels, count).astype(bool)
        found = multi_hot(self.decision.labels(self.scores), count).astype(bool)
        found[blank := are_blank(examples)] = False
        is_wrong = (truth != found).any(axis=1) | blank
        confidence = np.where(found & ~truth, self.scores, 0).max(axis=1)
        wrong, right = np.flatnonzero(is_wrong), np.flatnonzero(~is_wrong)
        wrong = wrong[np.argsort(-confidence[wrong], kind="stable")][:_MOST_MISTAKES]
        _, firsts = np.unique(truth[right].argmax(axis=1), return_index=True)
        rows = np.concatenate([wrong, right[np.sort(firsts)][:_MOST_RIGHT]])
        return ShownExamples(np.asarray(examples.inputs[rows]), examples.labels[rows], len(wrong))


def are_blank(examples: Examples) -> np.ndarray:
    """Which rows `predict` gives no answer, whatever their scores are."""
    blank = MODALITIES[examples.kind].is_blank(examples.inputs)
    return np.full(len(examples), False) if blank is None else blank.numpy()


def answerable(examples: Examples) -> Examples:
    blank = are_blank(examples)
    return subset(examples, np.flatnonzero(~blank)) if blank.any() else examples


def matched(examples: Examples, kind: str, decision: Decision) -> Examples:
    """The examples, with their classes matched by name to those of a model of `kind`."""
    if examples.kind != kind:
        raise InputError(f"The model classifies {kind}s, but the data holds {examples.kind}s.")
    return relabel(examples, decision.class_names, decision.labelling.multi_label, "evaluation")


def held_out(data: Data | Examples) -> Examples:
    examples = data if isinstance(data, Examples) else data.test or data.validation
    if examples is None:
        raise InputError(
            "The data has no test or validation examples. To score the training examples, pass "
            "`data.train`."
        )
    return examples
