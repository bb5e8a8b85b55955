"""Scoring a classifier on labelled examples."""

from dataclasses import dataclass

import keras
import numpy as np

from keras_capsules._errors import InputError
from keras_capsules.data.examples import Data, Examples, relabel
from keras_capsules.modalities import modality_of
from keras_capsules.runs.decision import Decision
from keras_capsules.runs.specimens import Specimens, pick_specimens
from keras_capsules.tasks import Report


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
    modality, task, names = modality_of(classifier), decision.task, decision.class_names
    if examples.kind != modality.kind:
        raise InputError(
            f"The model classifies {modality.kind}s, but the data holds {examples.kind}s."
        )
    examples = relabel(examples, names, task.multi_label, "evaluation")
    if scores is None:
        scores = modality.scores(classifier, examples.inputs)
    predicted = decision.labels(scores)
    return Assessment(examples, scores, predicted, task.report(examples.labels, predicted, names))


def held_out(data: Data | Examples) -> Examples:
    examples = data if isinstance(data, Examples) else data.test or data.validation
    if examples is None:
        raise InputError(
            "The data has no test or validation examples. To score the training examples, pass "
            "`data.train`."
        )
    return examples
