"""Telling the user why a finished run learnt nothing."""

import numpy as np

from keras_capsules.data.examples import Examples
from keras_capsules.layers.health import first_fault, health_of
from keras_capsules.runs.run import Run

# A model is near chance if it has covered no more than this share of the way from there to 100%.
_LEAST_PROGRESS = 0.15
_EXAMPLES = 16


def diagnosis(run: Run, train: Examples) -> str:
    """Empty if nothing is wrong."""
    return " ".join(filter(None, [_faulty_layer(run, train), _one_answer(run)]))


def _faulty_layer(run: Run, train: Examples) -> str | None:
    if not _is_near_chance(run):
        return None
    rows = np.linspace(0, len(train) - 1, min(_EXAMPLES, len(train)), dtype=int)
    inputs = run._modality.fitted(run.model, train.inputs[rows])
    fault = first_fault(health_of(run.model, inputs))
    return fault and f"The model is little better than chance. {fault}"


def _is_near_chance(run: Run) -> bool:
    if report := run.reports.get("validation"):
        accuracy, chance = report["accuracy"], report["majority_baseline"]
    else:
        accuracy, chance = run.history[-1].get("accuracy", 0), 1 / len(run.class_names)
    return accuracy <= chance + _LEAST_PROGRESS * (1 - chance)


def _one_answer(run: Run) -> str | None:
    """A rare class's capsule can shrink early, and routing then starves it of votes."""
    if (matrix := run.reports.get("validation", {}).get("confusion_matrix")) is None:
        return None
    answered, present = (np.flatnonzero(np.sum(matrix, axis)) for axis in (0, 1))
    if not len(answered) == 1 < len(present):
        return None
    return (
        f"The model answers {run.class_names[answered[0]]!r} for every validation example. "
        "Train again with more epochs or, if a class is rare, with --class-weight balanced "
        '(`class_weight="balanced"`).'
    )
