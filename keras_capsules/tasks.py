"""What can be trained. Each task stands on the core in `training/`, and has a line in `TASKS`."""

import os
from pathlib import Path
from typing import Any

import keras

from keras_capsules._errors import InputError
from keras_capsules.classification.streamed import StreamedClassification
from keras_capsules.classification.task import Classification, MultiLabel
from keras_capsules.training.custom import Custom
from keras_capsules.training.runs.folder import RunFolder
from keras_capsules.training.task import Task

# By the name that a run stores. The first that suits the data trains on it.
TASKS: dict[str, type[Task]] = {
    task.name: task for task in (Classification, MultiLabel, StreamedClassification, Custom)
}


def run_folder(path: str | os.PathLike[str]) -> RunFolder:
    """With the files of every task, since a run may replace one of another."""
    files = (name for task in TASKS.values() for name in task.run_type.files)
    return RunFolder(Path(path).expanduser(), [*dict.fromkeys(files)])


def task_for(data: Any, function: str) -> type[Task]:
    if keras.config.backend() != "tensorflow":
        raise InputError(f"{function} needs the TensorFlow backend. Set KERAS_BACKEND=tensorflow.")
    for task in TASKS.values():
        if task.suits(data):
            return task
    raise InputError(
        "`data` must come from `kc.data.load` or, for your own tf.data pipelines, from "
        f"`kc.data.from_batches`. Received a {type(data).__name__}."
    )
