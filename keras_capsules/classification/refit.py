"""Training a validated model again, on its validation data too."""

import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import keras

from keras_capsules.training.job import Job
from keras_capsules.training.runs.folder import RunFolder
from keras_capsules.training.runs.stored import StoredRun
from keras_capsules.training.task import Task


def refitted(task: Task, validated: StoredRun) -> keras.Model:
    """A new model like the run's, after as many epochs on the task's data as were best for it."""
    record = validated.record
    settings = replace(record.settings, epochs=record.best_epoch, patience=0, refit=False)
    builder = partial(keras.models.clone_model, validated.model)
    data = replace(task.data, test=None)
    task = replace(task, data=data, arguments={}, verbose=False, rival=False, builder=builder)
    with tempfile.TemporaryDirectory() as scratch:
        return Job(task, RunFolder(Path(scratch)), record.seed, settings).run(resume=False).model
