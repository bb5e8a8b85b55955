"""`kc.data_options`."""

import os
from pathlib import Path
from typing import Any

from keras_capsules.runs.folder import RunFolder
from keras_capsules.runs.search_record import read_search


def data_options(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Returns the arguments with which the data of the run or search in `path` was loaded.

    To get the same split again for resuming, call `kc.data.load(source, **kc.data_options(path))`.
    The result is empty if the folder holds nothing to resume, and leaves out any `test` or
    `validation` data that was in memory.
    """
    folder = RunFolder(Path(path).expanduser())
    folder.recover_if_idle()
    stored = folder.read_record() if folder.record_file.exists() else read_search(folder.path)
    return dict(stored.loading) if stored else {}
