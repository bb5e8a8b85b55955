"""Telling which examples a run has learnt from, since those say nothing of new inputs."""

import io
import warnings
from contextlib import redirect_stderr, suppress
from pathlib import Path
from typing import Any

import numpy as np

from keras_capsules._errors import InputError
from keras_capsules.data.examples import Data, fingerprint, marks
from keras_capsules.data.loading import load
from keras_capsules.runs.folder import RunFolder
from keras_capsules.runs.record import Record


def learnt_marks(folder: RunFolder, record: Record, source: Any) -> np.ndarray | None:
    """The marks of the inputs that the run, or one that it started from, was trained on.

    Runs of earlier releases store none. For those, `source` and the path in the record are each
    tried as the run's own data, and the result is `None` if neither is.
    """
    if seen := folder.read_seen():
        return np.union1d(seen.own, seen.inherited)
    for candidate in [source, *([record.source] if Path(record.source).exists() else [])]:
        with (
            suppress(InputError, OSError),
            redirect_stderr(io.StringIO()),
            warnings.catch_warnings(action="ignore"),
        ):
            data = candidate if isinstance(candidate, Data) else load(candidate, **record.loading)
            if fingerprint(data.train, data.validation) == record.data_fingerprint:
                return marks(data.train)
    return None
