"""Telling the user why a finished run learnt nothing, or what may do better."""

from collections.abc import Iterator

import numpy as np

from keras_capsules.classification.classifier import Classifier
from keras_capsules.data.examples import Examples
from keras_capsules.models.health import first_fault, health_of
from keras_capsules.models.pretrained.presets import RECOMMENDED

# A model is near chance if it has covered no more than this share of the way from there to 100%.
_LEAST_PROGRESS = 0.15
_EXAMPLES = 16


def faults(run: Classifier, train: Examples) -> Iterator[str]:
    if report := run.record.reports.get("validation"):
        accuracy, chance = report["accuracy"], report["majority_baseline"]
    else:
        accuracy, chance = run.record.history[-1].get("accuracy", 0), 1 / len(run.class_names)
    if accuracy <= chance + _LEAST_PROGRESS * (1 - chance):
        rows = np.linspace(0, len(train) - 1, min(_EXAMPLES, len(train)), dtype=int)
        inputs = run.modality.fitted(run.model, train.inputs[rows])
        if fault := first_fault(health_of(run.model, inputs)):
            yield f"The model is little better than chance. {fault}"
    # A rare class's capsule can shrink early, and routing then starve it of votes.
    if report and (matrix := report["confusion_matrix"]):
        answered, present = (np.flatnonzero(np.sum(matrix, axis)) for axis in (0, 1))
        if len(answered) == 1 < len(present):
            yield (
                f"The model answers {run.class_names[answered[0]]!r} for every validation example. "
                "Train again with more epochs or, if a class is rare, with --class-weight balanced "
                '(`class_weight="balanced"`).'
            )


def suggestions(run: Classifier, train: Examples) -> Iterator[str]:
    record, settings, is_beaten = run.record, run.record.settings, False
    if role := next((role for role in ("validation", "test") if role in record.rivals), None):
        measure = "accuracy" if settings.monitor == "loss" else settings.monitor
        baseline, ours = (dict(scores[role])[measure] for scores in (record.rivals, record.reports))
        if is_beaten := baseline > ours:  # type: ignore[operator]
            yield (
                f"This run's baseline, {record.rivals[role]['name']}, has the higher {role} "
                f"{measure.replace('_', ' ')}: {baseline:.2%} against {ours:.2%}."
            )
    if settings.backbone and is_beaten and not settings.fine_tune:
        yield "To train the backbone too, train again with --fine-tune (`fine_tune=True`)."
    if not settings.backbone and run.modality.wants_backbone(train, settings, is_beaten):
        yield (
            f"A pretrained backbone may do better on {len(train):,} {train.kind}s. Install the "
            f"`pretrained` extra, and train again with --backbone {RECOMMENDED[train.kind]} "
            "(`backbone=`). docs/pretrained.md lists others, also for other languages."
        )
