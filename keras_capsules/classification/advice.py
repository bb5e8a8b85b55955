"""Telling the user why a finished run learnt nothing, or that its baseline did better."""

import numpy as np

from keras_capsules.classification.classifier import Classifier
from keras_capsules.classification.record import ClassifierRecord
from keras_capsules.data.examples import Examples
from keras_capsules.models.health import first_fault, health_of

# A model is near chance if it has covered no more than this share of the way from there to 100%.
_LEAST_PROGRESS = 0.15
_EXAMPLES = 16


def lost_to_baseline(record: ClassifierRecord) -> str | None:
    role = next((role for role in ("validation", "test") if role in record.rivals), None)
    if role is None:
        return None
    measure = "accuracy" if record.settings.monitor == "loss" else record.settings.monitor
    baseline, ours = (dict(scores[role])[measure] for scores in (record.rivals, record.reports))
    if baseline <= ours:  # type: ignore[operator]
        return None
    return (
        f"This run's baseline, {record.rivals[role]['name']}, has the higher {role} "
        f"{measure.replace('_', ' ')}: {baseline:.2%} against {ours:.2%}."
    )


def diagnosis(run: Classifier, train: Examples) -> str:
    """Empty if nothing is wrong."""
    return " ".join(filter(None, [_faulty_layer(run, train), _one_answer(run.record)]))


def _faulty_layer(run: Classifier, train: Examples) -> str | None:
    if report := run.record.reports.get("validation"):
        accuracy, chance = report["accuracy"], report["majority_baseline"]
    else:
        accuracy, chance = run.record.history[-1].get("accuracy", 0), 1 / len(run.class_names)
    if accuracy > chance + _LEAST_PROGRESS * (1 - chance):
        return None
    rows = np.linspace(0, len(train) - 1, min(_EXAMPLES, len(train)), dtype=int)
    fault = first_fault(health_of(run.model, run.modality.fitted(run.model, train.inputs[rows])))
    return fault and f"The model is little better than chance. {fault}"


def _one_answer(record: ClassifierRecord) -> str | None:
    """A rare class's capsule can shrink early, and routing then starve it of votes."""
    report = record.reports.get("validation")
    if not report or (matrix := report["confusion_matrix"]) is None:
        return None
    answered, present = (np.flatnonzero(np.sum(matrix, axis)) for axis in (0, 1))
    if not len(answered) == 1 < len(present):
        return None
    return (
        f"The model answers {record.class_names[answered[0]]!r} for every validation example. "
        "Train again with more epochs or, if a class is rare, with --class-weight balanced "
        '(`class_weight="balanced"`).'
    )
