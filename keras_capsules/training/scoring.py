"""Calibrating a finished run, and scoring it and its rival on the held-out data."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import keras

from keras_capsules._console import say
from keras_capsules._errors import InputError
from keras_capsules.data.examples import Data, describe_splits
from keras_capsules.modalities import MODALITIES
from keras_capsules.runs.assessment import assess
from keras_capsules.runs.calibrating import fit_calibration, landmarks_from
from keras_capsules.runs.calibration import FEWEST_EXAMPLES
from keras_capsules.runs.familiarity import landmarks_of
from keras_capsules.runs.folder import Results, RunFolder
from keras_capsules.runs.record import Record, RivalScore
from keras_capsules.runs.traits import with_traits
from keras_capsules.settings import MONITORS, Settings
from keras_capsules.training import rivals
from keras_capsules.training.assembly import precision_of
from keras_capsules.training.features import FeatureStore


@dataclass(frozen=True)
class Scoring:
    """What scoring needs beside the run.

    Attributes:
        features: The folder of a frozen backbone's features.
        build: Makes a new classifier. Fine-tuning has changed the run's own backbone.
        rival: Whether to score one. `None` is to do so where that is quick.
    """

    data: Data
    features: Path
    build: Callable[[Settings], keras.Model]
    rival: bool | None
    verbose: bool

    def scored(self, record: Record, folder: RunFolder) -> Results:
        """The results of the classifier in `folder`. One that is calibrated already stays so."""
        data, settings, store, classifier = self.data, record.settings, None, folder.read_model()
        is_fine_tuned = settings.fine_tune and record.best_epoch > settings.head_epochs
        if settings.backbone and not is_fine_tuned:
            store = FeatureStore(self.features, classifier, self.verbose, settings.start_from)
        run_model = partial(MODALITIES[data.kind].scores, with_traits(classifier))
        splits = {"validation": data.validation, "test": data.test}
        held_out = {role: split for role, split in splits.items() if split}
        traits = {
            role: store.traits(split, role) if store else run_model(split.inputs)
            for role, split in held_out.items()
        }
        calibration = folder.read_calibration(record)
        if calibration is None and data.validation and len(data.validation) >= FEWEST_EXAMPLES:
            if store:
                landmarks = landmarks_of(store.traits(data.train, "training"), data.train)
            else:
                landmarks = landmarks_from(data.train, lambda some: run_model(some.inputs))
            calibration = fit_calibration(record, data.validation, traits["validation"], landmarks)
        elif calibration is None and self.verbose:
            say(
                f"With {len(data.validation or ())} validation examples, the run cannot be "
                "calibrated, so it gives no `confidence` or `unfamiliar`. To add them, run "
                f"`keras-capsules calibrate` with {FEWEST_EXAMPLES} or more new labelled examples."
            )
        decision = replace(record.decision, calibration=calibration)
        found = {
            role: assess(classifier, decision, split, traits[role]["scores"])
            for role, split in held_out.items()
        }
        reports = {name: assessment.report for name, assessment in found.items()}
        others = self._rivals(settings, store) if found and self.rival is not False else {}
        counts: dict[str, Any] = describe_splits(data)
        # Each epoch clears the reports, so a test report that is still there is of this model.
        if "test" in record.reports and data.test is None:
            reports["test"] = record.reports["test"]
            others |= {role: score for role, score in record.rivals.items() if role == "test"}
            counts = {"examples": record.examples, "duplicates": record.duplicates}
        metrics = {k: v for k, v in record.metrics.items() if not k.startswith("test_")}
        tested: dict[str, Any] = dict(reports.get("test", {}))
        metrics |= {f"test_{name}": tested[name] for name in MONITORS if name in tested}
        scored = replace(record, **counts, metrics=metrics, reports=reports, rivals=others)
        specimens = found["validation"].specimens() if "validation" in found else None
        return Results(scored, specimens, calibration)

    def _rivals(self, settings: Settings, store: FeatureStore | None) -> dict[str, RivalScore]:
        data = self.data
        if settings.backbone:
            store = store or self._untuned_store(settings)
            return rivals.probe_scores(store, data, settings) if store else {}
        if not MODALITIES[data.kind].has_terms:
            return {}
        if self.rival or rivals.is_quick_for_tf_idf(data.train):
            return rivals.tf_idf_scores(data, settings)
        if self.verbose:
            say("TF-IDF would take long on this data. To compare with it, add --resume --rival.")
        return {}

    def _untuned_store(self, settings: Settings) -> FeatureStore | None:
        try:
            with precision_of(settings.precision):
                return FeatureStore(self.features, self.build(settings), self.verbose)
        except (InputError, FileNotFoundError) as error:
            warnings.warn(
                f"The run is whole, but has no probe to compare with. {error}", stacklevel=2
            )
            return None
