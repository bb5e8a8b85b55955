"""Training one model on one fold, and answering the rows that the fold holds out."""

import time
import warnings
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import joblib
import keras
import numpy as np
import tensorflow as tf

from keras_capsules._errors import InputError
from keras_capsules.classification.assessment import are_blank
from keras_capsules.classification.classifier import Classifier
from keras_capsules.classification.labelling import labelling_for
from keras_capsules.classification.settings import ClassifierSettings
from keras_capsules.classification.streamed import StreamedClassifier
from keras_capsules.classification.task import Classification
from keras_capsules.comparing.entries import OF_JOBS, Entry
from keras_capsules.comparing.folder import ComparisonFolder, Key, Outcome
from keras_capsules.comparing.folds import Folds
from keras_capsules.data.loaded import Data, on_every_row
from keras_capsules.models.controls import ordinary_loss, varied
from keras_capsules.models.parts import classifier_of
from keras_capsules.run import new_job
from keras_capsules.tasks import task_for
from keras_capsules.training.configs import config_of
from keras_capsules.training.custom import Custom, CustomRun
from keras_capsules.training.fitting import precision_of
from keras_capsules.training.job import Job
from keras_capsules.training.optimizers import users_optimizer
from keras_capsules.training.task import Task

_CHOOSING_AN_EPOCH = ("monitor", "mode", "patience", "refit")


@dataclass(frozen=True)
class Fit:
    """One run of a comparison, which may be sent to another process.

    Attributes:
        memory: What the fold's runs in this process have computed from its data.
        restart: Whether to replace what a failed attempt left.
    """

    key: Key
    entry: Entry
    folds: Folds
    home: Path
    memory: dict[Any, Any] = field(default_factory=dict)
    restart: bool = False

    def outcome(self) -> Outcome:
        with warnings.catch_warnings(record=True) as caught:
            began = time.monotonic()
            try:
                data = self.folds.data(self.key.fold, self.key.seed)
                found = (
                    self._of_baseline(data) if self.entry.get("baseline") else self._trained(data)
                )
            except Exception as error:  # A user's model may raise anything, and the rest go on.
                kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
                return Outcome(error=" ".join(f"{kind}{error}".split()))
        seconds = max(found.seconds, time.monotonic() - began)  # A resumed run knows of more.
        return replace(found, seconds=seconds, warnings=[str(x.message) for x in caught])

    def job(self, data: Any) -> Job:
        arguments = {k: v for k, v in self.entry.items() if k not in (*OF_JOBS, "baseline")}
        if data.validation is None and self.folds.validates:
            arguments = {k: v for k, v in arguments.items() if k not in _CHOOSING_AN_EPOCH}
        with precision_of(None):  # Puts back the policy, which clearing the session resets.
            # Keras's own names, of metrics too, then start afresh.
            keras.utils.clear_session(free_memory=False)
        if callable(arguments.get("model")):
            keras.utils.set_random_seed(self.key.seed)
            arguments["model"] = _built(arguments, data)
            if not isinstance(data, Data):  # The function may have moved a shuffle on.
                data = self.folds.data(self.key.fold, self.key.seed)
        # Left to the defaults, only some of the models would refit.
        task = self._task(data, {"refit": False, **arguments})
        options = {name: self.entry[name] for name in OF_JOBS if name in self.entry}
        out = ComparisonFolder(self.home).run(self.key)
        return replace(new_job(task, out, self.key.seed, **options), home=self.home)

    def _task(self, data: Any, arguments: Entry) -> Task:
        task = task_for(data, "kc.compare")(data, arguments, home=self.home)
        if isinstance(task, Classification):
            task.memory, task.pool = self.memory, self.folds.pool
        return task

    def _trained(self, data: Any) -> Outcome:
        job = self.job(data)
        config = config_of(job.task.own_model) if job.task.own_model else {}
        run = job.run(resume=not self.restart, overwrite=self.restart)
        job.task.review(run)
        model, history = classifier_of(run.model), run.record.history
        found = Outcome(
            name=model.name,
            weights=model.count_params(),
            epochs=len(history),
            config=config,
            seconds=sum(epoch["seconds"] for epoch in history),
        )
        if isinstance(run, Classifier) and (scores := run.test_scores) is not None:
            predicted = run.decision.labels(scores, are_blank(data.test))
            return replace(found, answers=self._answers(data, scores, predicted))
        assert isinstance(run, CustomRun)
        assert isinstance(job.task, Custom)
        parts = tf.nest.flatten(job.task.passes.first_batch, expand_composites=True)
        found = replace(found, first_batch=joblib.hash([np.asarray(part) for part in parts]))
        return _with_batches(found, run, job.task)

    def baseline_task(self, data: Any) -> tuple[Classification, ClassifierSettings]:
        if not isinstance(data, Data):
            raise InputError("Batches have no baseline. Give a function for each of the `models`.")
        task = self._task(
            data, self.entry | {"baseline": None, "refit": bool(self.entry.get("refit"))}
        )
        assert isinstance(task, Classification)
        return task, task.new_settings(task.default_settings(self.home))

    def _of_baseline(self, data: Data) -> Outcome:
        task, settings = self.baseline_task(data)
        baseline = task.trainer(settings.backbone).baseline(settings)
        scored = on_every_row(data) if settings.refit else data
        answers = self._answers(data, *baseline.answers(scored, settings.monitor)["test"])
        return Outcome(answers=answers, name=baseline.name, weights=baseline.weights)

    def _answers(self, data: Data, scores: np.ndarray, predicted: np.ndarray) -> dict[str, Any]:
        test = data.test
        assert test is not None
        return {
            "row": self.folds.test_rows(self.key.fold, data),
            "group": np.full(len(test), "") if test.groups is None else test.groups.astype(str),
            "truth": test.labels,
            "predicted": predicted,
            "scores": scores.astype("float32"),
        }


def _built(arguments: Entry, data: Any) -> keras.Model:
    """The user's model, from data without its held-out rows. Takes the arguments that it uses."""
    model = arguments["model"](replace(data, test=None))
    if not isinstance(model, keras.Model):
        raise InputError(f"The function must return a Keras model, but it returned {model!r}.")
    if not isinstance(data, Data):
        return model
    changes = ClassifierSettings.checked(
        {k: arguments.pop(k, None) for k in ("iterations", "pooled")}
    )
    labelling, optimizer = labelling_for(data.train.multi_label), users_optimizer(model)
    model = varied(
        model, changes.get("iterations", 0), changes.get("pooled", False), labelling.activation
    )
    if not model.compiled and (loss := ordinary_loss(model, labelling.crossentropy)):
        # A control keeps the optimiser of the model that it was made from.
        model.compile(optimizer, loss)
    return model


def _with_batches(found: Outcome, run: CustomRun, task: Custom) -> Outcome:
    """Without classes, its answers are its metrics without each batch of the test data."""
    if isinstance(run, StreamedClassifier) and (scores := run.test_scores) is not None:
        answers = {"truth": run.test_labels, "scores": scores}
        answers["predicted"] = run.decision.labels(scores)
    else:
        found = replace(found, metrics=run.record.reports["test"])
        left = run.without_each_batch(task.data.test, found.metrics)
        answers = {f"without {name}": values for name, values in left.items()}
    count = len(next(iter(answers.values())))
    return replace(found, answers=answers | {"row": np.arange(count), "group": np.full(count, "")})
