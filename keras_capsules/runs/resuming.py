"""Getting a stored run's data again, in order to resume it."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from keras_capsules.data.examples import Data, relabel
from keras_capsules.data.labels import positions_in
from keras_capsules.runs.folder import RunFolder
from keras_capsules.runs.record import Record
from keras_capsules.runs.search_record import read_search
from keras_capsules.tasks import task_of


def data_options(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Returns the arguments with which the data of the run or search in `path` was loaded.

    To get the same split again for resuming, call `kc.data.load(source, **kc.data_options(path))`.
    The result is empty if the folder holds nothing to resume, and leaves out any `test` or
    `validation` data that was in memory.
    """
    folder = Path(path).expanduser()
    stored = _record_in(folder) or read_search(folder)
    return dict(stored.loading) if stored else {}


def with_stored_class_names(data: Data, folder: Path) -> Data:
    """The data under the names of the run in `folder`, if those are its own in another spelling.

    A run may know as `1.0` the class that is now read as `1`.
    """
    record = _record_in(folder)
    names = record.class_names if record else data.class_names
    is_respelt = sorted(positions_in(names, data.class_names)) == list(range(len(names)))
    if set(names) == set(data.class_names) or not is_respelt:
        return data
    splits: dict[str, Any] = {"train": data.train, "validation": data.validation, "test": data.test}
    multi_label = task_of(data.train).multi_label
    renamed: dict[str, Any] = {k: relabel(s, names, multi_label, k) for k, s in splits.items() if s}
    return replace(data, **renamed)


def _record_in(path: Path) -> Record | None:
    """The checkpoint's copy, which is the one that resuming follows."""
    folder = RunFolder(path)
    folder.recover_if_idle()
    if folder.can_resume and folder.checkpoint_file.exists():
        return folder.read_checkpoint_record()
    return folder.read_record() if folder.record_file.exists() else None
