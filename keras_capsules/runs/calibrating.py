"""Fitting a `Calibration`, when training ends or later."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import stats

from keras_capsules._errors import InputError
from keras_capsules.data.examples import Examples, joined, marks, subset
from keras_capsules.data.splitting import balanced_sample
from keras_capsules.runs import familiarity
from keras_capsules.runs.calibration import FEWEST_EXAMPLES, Calibration
from keras_capsules.runs.record import Record
from keras_capsules.runs.traits import Traits
from keras_capsules.tasks import Report, rows_right

_SUSPICIOUS_CHANCE = 0.01


def landmarks_from(
    train: Examples, traits_of: Callable[[Examples], Traits]
) -> familiarity.Landmarks:
    """Runs the model on no more of the training data than is needed."""
    sample = subset(train, balanced_sample(train, familiarity.MOST_LANDMARKS))
    with warnings.catch_warnings(action="ignore"):  # Training has counted the texts that are cut.
        return familiarity.landmarks_of(traits_of(sample), sample)


def fit_calibration(
    record: Record, held_out: Examples, traits: Traits, landmarks: familiarity.Landmarks | None
) -> Calibration:
    """Without `landmarks`, the held-out examples stand in for the training data too."""
    record.decision.labels(traits["scores"])  # Refuses scores that are not finite.
    weights = record.decision.task.fit_confidence(held_out.labels, traits["scores"])
    if landmarks is None:
        known = familiarity.fit_familiarity_alone(traits, held_out)
    else:
        known = familiarity.fit_familiarity(landmarks, traits)
    return Calibration(record.best_epoch, weights, known)


def calibrate_later(
    record: Record,
    splits: list[Examples],
    learnt: np.ndarray | None,
    stored: Calibration | None,
    traits_of: Callable[[Examples], Traits],
) -> tuple[Calibration, Examples, Traits]:
    """Calibrates on those examples whose marks are not in `learnt`, and returns them too."""
    examples = joined(splits)
    is_learnt = np.isin(marks(examples), np.empty(0, "u8") if learnt is None else learnt)
    held_out = subset(examples, np.flatnonzero(~is_learnt))
    if len(held_out) < FEWEST_EXAMPLES:
        raise InputError(
            f"Calibrating needs {FEWEST_EXAMPLES} labelled examples that the run was not trained "
            f"on, but only {len(held_out):,} of these {len(examples):,} are such. Give other data. "
            "A test split is not used unless you give it as a source of its own."
        )
    landmarks = stored.familiarity.landmarks if stored else None
    if landmarks is None and 2 * is_learnt.sum() >= record.examples["train"]:
        landmarks = landmarks_from(subset(examples, np.flatnonzero(is_learnt)), traits_of)
    traits = traits_of(held_out)
    if learnt is None:
        _warn_if_too_good(record, held_out, traits)
    return fit_calibration(record, held_out, traits, landmarks), held_out, traits


def uncalibrated(record: Record) -> Record:
    """Without what its reports say of a calibration, which a new one would make untrue."""
    reports: dict[str, Any] = {
        role: {name: value for name, value in report.items() if name in Report.__required_keys__}
        for role, report in record.reports.items()
    }
    return replace(record, reports=reports)


def _warn_if_too_good(record: Record, examples: Examples, traits: Traits) -> None:
    """Warns unless the run's validation accuracy shows that the examples are new to it."""
    predicted = record.decision.labels(traits["scores"])
    right = int(rows_right(examples.labels, predicted).sum())
    usual = record.metrics.get("validation_accuracy")
    if usual is None or stats.binom.sf(right - 1, len(examples), usual) < _SUSPICIOUS_CHANCE:
        warnings.warn(
            f"The run gets {right / len(examples):.1%} of these examples right, and does not "
            "record which it was trained on. If these were among them, its confidence will be too "
            "high: calibrate again on new examples.",
            stacklevel=4,
        )
