"""A classifier on the user's own batches. It trains as any model does, and answers with classes."""

from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from pydantic import FiniteFloat

from keras_capsules._console import say
from keras_capsules._errors import InputError
from keras_capsules.classification.assessment import Assessment
from keras_capsules.classification.calibration import FEWEST_EXAMPLES, Calibration
from keras_capsules.classification.deciding import DecidingRun
from keras_capsules.classification.labelling import Labelling, labelling_for
from keras_capsules.classification.measures import MONITORS, Report
from keras_capsules.classification.outputs import Outputs
from keras_capsules.classification.record import CALIBRATION_FILE
from keras_capsules.data.batching.batches import Batches, labels_of, not_restarted
from keras_capsules.data.examples import Examples
from keras_capsules.models.endpoints import is_functional
from keras_capsules.models.parts import classifier_of
from keras_capsules.training.custom import (
    Custom,
    CustomRecord,
    CustomRun,
    CustomSettings,
    as_tensors,
    batches_to_score,
)

_PREDICT_BATCH = 32


@dataclass(kw_only=True)
class StreamedRecord(CustomRecord):
    class_names: list[str]
    thresholds: list[FiniteFloat] | None

    @property
    def labelling(self) -> Labelling:
        return labelling_for(self.thresholds is not None)


class StreamedClassifier(DecidingRun, CustomRun):
    record_type, files = StreamedRecord, (CALIBRATION_FILE,)
    # Those of `test_scores`.
    test_labels: np.ndarray

    def _outputs(self, x: Any) -> Outputs:
        if is_functional(self.model):
            return self._with_capsules.predict_on_batch(keras.tree.flatten(x)[0])
        return {"scores": keras.tree.flatten(self.model.predict_on_batch(x))[0]}

    def outputs_to_answer(self, inputs: Any) -> Outputs:
        if isinstance(inputs, tf.data.Dataset):
            batches = (x[0] if isinstance(x, tuple) else x for x in inputs)
            return _joined(list(map(self._outputs, batches)))
        try:
            starts = range(
                0, len(keras.tree.flatten(x := as_tensors(inputs, False))[0]), _PREDICT_BATCH
            )
            parts = (itemgetter(slice(start, start + _PREDICT_BATCH)) for start in starts)
            found = [self._outputs(keras.tree.map_structure(part, x)) for part in parts]
        except (ValueError, TypeError, tf.errors.OpError) as error:
            raise InputError(
                "The model cannot run on these inputs. Give a batch, as your pipeline made them in "
                f"training. {error}"
            ) from error
        return _joined(found)

    def _batches(self, data: Any, options: dict[str, Any]) -> tf.data.Dataset:
        names = data.class_names if isinstance(data, Batches) else None
        if names not in (None, self.record.class_names):
            raise InputError(
                f"The batches' labels stand for {names}, but the run's for "
                f"{self.record.class_names}. Number them as in training."
            )
        return batches_to_score(data, options)

    def assessed(self, batches: tf.data.Dataset) -> tuple[Examples, Outputs]:
        """In one pass, since the next may have another order. The examples keep no inputs."""
        record = self.record
        classes, multi_label = len(record.class_names), record.labelling.multi_label
        found = [(labels_of(y, classes, multi_label), self._outputs(x)) for x, y, *_ in batches]
        if not found:
            raise not_restarted()
        labels = np.concatenate([labels for labels, _ in found])
        examples = Examples("array", np.empty((len(labels), 0)), labels, record.class_names)
        return examples, _joined([outputs for _, outputs in found])

    def report(self, examples: Examples, outputs: Outputs) -> Report:
        return Assessment(self.decision, examples, outputs["scores"]).report()

    def evaluate(self, data: Any, options: dict[str, Any]) -> dict[str, Any]:
        return dict(self.report(*self.assessed(self._batches(data, options))))

    def calibrate_on(self, examples: Examples, outputs: Outputs) -> None:
        """Nothing is known of what the capsules give away, so none is kept as it is."""
        self.calibration = Calibration.fit(self.record.best_epoch, examples, outputs, None, True)

    def fit_calibration(self, data: Any, options: dict[str, Any]) -> Report:
        if isinstance(data, Batches) and (data := replace(data, test=None)).validation is None:
            raise InputError("Calibrating takes validation data, and these batches have none.")
        examples, outputs = self.assessed(self._batches(data, options))
        if len(examples) < FEWEST_EXAMPLES:
            raise InputError(
                f"Calibrating needs {FEWEST_EXAMPLES} labelled examples that the run was not "
                f"trained on, but there are {len(examples)}. Give more."
            )
        self.calibrate_on(examples, outputs)
        return self.report(examples, outputs)


class StreamedClassification(Custom):
    name, run_type = "batch_classification", StreamedClassifier

    @classmethod
    def suits(cls, data: Any) -> bool:
        return isinstance(data, Batches) and data.class_names is not None

    def describe_data(self) -> dict[str, Any]:
        names = self.data.class_names or []
        thresholds = labelling_for(self.data.multi_label).neutral_thresholds(len(names))
        return super().describe_data() | {"class_names": names, "thresholds": thresholds}

    def introduce(self) -> None:
        if self.verbose and self.data.multi_label:
            say("Some rows of labels do not sum to 1, so an example can have several classes.")

    def check(self, model: keras.Model, settings: CustomSettings) -> None:
        classes, (x, y, *_) = len(self.data.class_names or ()), self.passes.first_batch
        labels_of(y, classes, self.data.multi_label)
        super().check(model, settings)
        scored = classifier_of(model)(x, training=False)
        if (shapes := [tuple(each.shape[1:]) for each in keras.tree.flatten(scored)]) != [
            (classes,)
        ]:
            raise InputError(
                f"With `class_names`, the model must return one score for each of the {classes} "
                f"classes, but for each input it returns {', '.join(map(str, shapes))}. End it "
                "with that many capsules or units, or leave out `class_names`."
            )

    def finish(self, run: StreamedClassifier) -> None:  # type: ignore[override]
        record, data = run.record, self.data
        earlier = dict(record.reports)
        super().finish(run)
        record.reports = earlier
        if data.validation is not None:
            examples, outputs = run.assessed(data.validation)
            labels, scores = examples.labels, outputs["scores"]
            record.thresholds = record.labelling.fit_thresholds(labels, scores, "micro_f1")
            if not run.calibration and len(examples) >= FEWEST_EXAMPLES:
                run.calibrate_on(examples, outputs)
            self._note(run, "validation", run.report(examples, outputs))
        if data.test is not None:
            examples, outputs = run.assessed(data.test)
            run.test_labels, run.test_scores = examples.labels, outputs["scores"]
            self._note(run, "test", run.report(examples, outputs))
        if self.verbose and not run.calibration:
            say(f"A `confidence` needs {FEWEST_EXAMPLES} validation examples, so the run has none.")

    def _note(self, run: StreamedClassifier, role: str, report: Any) -> None:
        """The metric that chose the epoch keeps the value that Keras gave it."""
        record = run.record
        record.reports[role], record.examples[role] = report, report["examples"]
        measured = {f"{role}_{name}": report[name] for name in MONITORS if name in report}
        chose = f"validation_{record.settings.monitor}"
        record.metrics |= {name: value for name, value in measured.items() if name != chose}


def _joined(parts: list[Outputs]) -> Outputs:
    if not parts:
        raise InputError("There is nothing to classify. Give one input or more.")
    return {name: np.concatenate([x[name] for x in parts]).astype("float32") for name in parts[0]}
