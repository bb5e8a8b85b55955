"""A run's record: a new one, or that of a resumed run."""

import math
import platform
from dataclasses import replace
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_capsules._errors import InputError
from keras_capsules._version import __version__
from keras_capsules.data.examples import Data, Examples, describe_splits, fingerprint
from keras_capsules.modalities import MODALITIES
from keras_capsules.modalities.base import default_epochs
from keras_capsules.models.names import BACKBONE_MODEL, named_model
from keras_capsules.runs.record import Record
from keras_capsules.settings import OWN_MODEL, Arguments, Settings, check_arguments
from keras_capsules.tasks import task_of

OTHER_DATA_ADVICE = (
    "Resume with the original data, and repeat any flags that it was loaded with. If those are "
    "unchanged, an earlier release misread the data, and it now reads differently: check it with "
    "`keras-capsules inspect`, and train again into another folder."
)
_MANY_CLASSES, _FEW_A_CLASS = 20, 40
_FOR_FEW_TEXTS_A_CLASS = {"token_dropout": 0.5, "learning_rate": 1e-3}


def default_settings(data: Data, arguments: Arguments) -> Settings:
    """The settings that suit the data, in view of those that were given."""
    modality, given = MODALITIES[data.kind], check_arguments(arguments)
    if data.validation is None and (choosing := sorted({"monitor", "patience"} & given.keys())):
        raise InputError(
            f"`{choosing[0]}` chooses an epoch on validation data, and there is none. Leave it "
            "out, or hold some data out with --validation-split (`validation_split=`)."
        )
    has_backbone = "backbone" in given
    model = given.get("model", BACKBONE_MODEL if has_backbone else modality.default_model)
    if has_backbone != (model == BACKBONE_MODEL):
        raise InputError(
            "`backbone` names the pretrained model that `backbone_capsnet` is built on. "
            + ("Leave out `model`." if has_backbone else "Give one, or choose another `model`.")
        )
    named = None if model == OWN_MODEL else named_model(model, data.kind)
    takes = named.defaults if named else {}
    suited = (_backbone_defaults if has_backbone else modality.defaults)(data.train, given)
    rate = suited.pop("learning_rate", (named and named.learning_rate) or modality.learning_rate)
    sizes = {name: value for name, value in suited.pop("sizes", {}).items() if name in takes}
    return Settings(
        model=model,
        routing=takes.get("routing"),
        sizes=sizes,
        learning_rate=rate,
        monitor=task_of(data.train).monitor,
        precision=keras.config.dtype_policy().name,
        **suited,
    )


def _backbone_defaults(train: Examples, given: Arguments) -> dict[str, Any]:
    batch_size = given.get("batch_size", int(np.clip(len(train) // 4, 8, 32)))
    steps = math.ceil(len(train) / batch_size)
    epochs = default_epochs(steps, usual=15, fewest_steps=100, most_steps=2400)
    found = {"backbone": given["backbone"], "batch_size": batch_size, "epochs": epochs}
    classes = len(train.class_names)
    are_few = classes >= _MANY_CLASSES and len(train) <= _FEW_A_CLASS * classes
    if are_few and MODALITIES[train.kind].is_sequence:
        # The head would memorise their tokens. With few classes, each token is worth too much.
        found |= _FOR_FEW_TEXTS_A_CLASS
    if given.get("fine_tune"):
        later = default_epochs(steps, usual=4, fewest_steps=1, most_steps=4000)
        found |= {"head_epochs": epochs, "epochs": later}
    return found


def new_record(data: Data, settings: Settings, seed: int) -> Record:
    return Record(
        kind=data.kind,
        class_names=data.class_names,
        source=data.source,
        data_fingerprint=fingerprint(data.train, data.validation),
        loading=data.arguments,
        reading=data.train.reading,
        **describe_splits(data),
        settings=settings,
        seed=seed,
        versions={
            "keras_capsules": __version__,
            "keras": keras.__version__,
            "tensorflow": tf.__version__,
            "numpy": np.__version__,
            "python": platform.python_version(),
        },
        status="training",
        best_epoch=0,
        thresholds=task_of(data.train).neutral_thresholds(len(data.class_names)),
        metrics={},
        reports={},
        rivals={},
        history=[],
        trials=[],
    )


def resumed_record(
    record: Record, data: Data, arguments: Arguments, seed: int | None, out: Path
) -> Record:
    """The stored record, perhaps with more epochs. Any other difference is refused."""
    settings = record.settings.with_arguments(arguments, record.kind)
    then = record.settings.as_json(record.kind) | {"seed": record.seed}
    now = settings.as_json(record.kind) | {"seed": record.seed if seed is None else seed}
    then["epochs"] = max(then["epochs"], now["epochs"])
    differences = [f"{k} was {then[k]!r} and is {now[k]!r}" for k in then if then[k] != now[k]]
    if not differences and record.data_fingerprint != fingerprint(data.train, data.validation):
        raise InputError(
            f"Cannot resume {out}: the data or its split differs from that of {record.source!r}. "
            f"{OTHER_DATA_ADVICE}"
        )
    if differences:
        raise InputError(
            f"Cannot resume {out}: {'; '.join(differences)}. Resume with the original data and "
            "settings, or train into another folder."
        )
    return replace(record, settings=settings, loading=data.arguments)
