"""Giving one model after another the same batches of a user's pipeline."""

import copy
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import tensorflow as tf

from keras_capsules._errors import InputError
from keras_capsules.data.batching.batches import Batches
from keras_capsules.data.batching.py_datasets import as_pipeline

# Taking note of a start is a pass too, so it is done once for each pipeline.
_STARTS: WeakKeyDictionary[Batches, Callable[[], Any]] = WeakKeyDictionary()


def rewound(data: Batches) -> Batches:
    """The batches as they were at the first call, although each pass moves a shuffle on."""
    if data._source is not None:
        return _with_new_source(data)
    if data not in _STARTS:
        _STARTS[data] = _noted_start([x for x in (data.train, data.test) if x is not None])
    _STARTS[data]()
    return data


def _noted_start(splits: list[tf.data.Dataset]) -> Callable[[], Any]:
    """Restoring an iterator also restores the generators that its pipeline shuffles with."""
    options, scratch = tf.data.Options(), tempfile.TemporaryDirectory()
    options.experimental_external_state_policy = tf.data.experimental.ExternalStatePolicy.IGNORE
    start = tf.train.Checkpoint(passes=[iter(split.with_options(options)) for split in splits])
    start.write(Path(scratch.name, "start"))
    return lambda: start.read(Path(scratch.name, "start"))


def _with_new_source(data: Batches) -> Batches:
    try:
        source = copy.deepcopy(data._source)
    except TypeError as error:
        raise InputError(
            f"Each model needs its own copy of the PyDataset, which cannot be copied ({error}). "
            "Give `data` as a function that takes a seed and returns `kc.data.from_batches(...)`."
        ) from None
    return replace(data, train=as_pipeline(source, with_hooks=False), _source=source)
