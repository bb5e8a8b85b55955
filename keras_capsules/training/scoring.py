"""Scoring a finished run, and its rival, on the held-out data."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import keras

from keras_capsules._console import say
from keras_capsules._errors import InputError
from keras_capsules.data.examples import Data, describe_splits
from keras_capsules.modalities import MODALITIES
from keras_capsules.runs.assessment import assess
from keras_capsules.runs.record import Record, RivalScore
from keras_capsules.runs.specimens import Specimens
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

    def scored(self, record: Record, classifier: keras.Model) -> tuple[Record, Specimens | None]:
        """The record with the classifier's reports, and its specimens of the validation data."""
        data, settings, store = self.data, record.settings, None
        is_fine_tuned = settings.fine_tune and record.best_epoch > settings.head_epochs
        if settings.backbone and not is_fine_tuned:
            store = FeatureStore(self.features, classifier, self.verbose)
        found = {
            role: assess(
                classifier, record.decision, split, store.scores(split, role) if store else None
            )
            for role, split in {"validation": data.validation, "test": data.test}.items()
            if split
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
        return scored, found["validation"].specimens() if "validation" in found else None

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
        except InputError as error:
            warnings.warn(
                f"The run is whole, but has no probe to compare with. {error}", stacklevel=2
            )
            return None
