"""Starting a run's record, and checking that a resumed run is the same run."""

import platform
from dataclasses import asdict, replace
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from keras_capsules._errors import InputError
from keras_capsules._version import __version__
from keras_capsules.data.examples import Data, describe_splits, fingerprint
from keras_capsules.training.folder import FORMAT_VERSION, Record
from keras_capsules.training.modalities import MODALITIES
from keras_capsules.training.settings import BUILDER_SETTINGS, OWN_MODEL, Settings


def new_record(data: Data, settings: Settings, seed: int) -> Record:
    return {
        "format_version": FORMAT_VERSION,
        "kind": data.kind,
        "class_names": data.class_names,
        "source": data.source,
        "data_fingerprint": fingerprint(data.train, data.validation),
        "reading": data.train.reading,
        **describe_splits(data),
        "settings": asdict(settings),
        "seed": seed,
        "versions": {
            "keras_capsules": __version__,
            "keras": keras.__version__,
            "tensorflow": tf.__version__,
            "numpy": np.__version__,
            "python": platform.python_version(),
        },
        "status": "training",
        "best_epoch": None,
        "thresholds": None,
        "metrics": {},
        "reports": {},
        "history": [],
        "trials": [],
    }


def fill_in(given: Settings, defaults: Settings) -> Settings:
    return replace(defaults, **{k: v for k, v in asdict(given).items() if v is not None})


def new_settings(given: Settings, data: Data) -> Settings:
    """Fills in the defaults, and refuses settings that would have no effect."""
    defaults = replace(
        MODALITIES[data.kind].defaults(data, given),
        class_weight={},
        monitor="micro_f1" if data.train.multi_label else "accuracy",
        patience=0,
        precision=keras.config.dtype_policy().name,
        sizes={},
    )
    subject = f"{data.kind}s"
    if given.model == OWN_MODEL:
        defaults = replace(defaults, **dict.fromkeys(BUILDER_SETTINGS))
        subject = f"your own model of {subject}"
    for name, value in asdict(given).items():
        if value and getattr(defaults, name) is None:
            raise InputError(f"`{name}` does not apply to {subject}. Leave it out.")
    return fill_in(given, defaults)


def resumed_settings(record: Record, data: Data, given: Settings, seed: int, out: Path) -> Settings:
    """The stored settings, perhaps with more epochs. Any other difference is refused."""
    stored = Settings(**record["settings"])
    settings = fill_in(given, stored)
    then, now = {**asdict(stored), "seed": record["seed"]}, {**asdict(settings), "seed": seed}
    if now["epochs"] > then["epochs"]:
        then["epochs"] = now["epochs"]
    differences = [f"{k} was {then[k]!r} and is {now[k]!r}" for k in then if then[k] != now[k]]
    if not differences and record["data_fingerprint"] != fingerprint(data.train, data.validation):
        differences.append(f"the data or its split differs from that of {record['source']!r}")
    if differences:
        raise InputError(
            f"Cannot resume {out}: {'; '.join(differences)}. Resume with the original data and "
            "settings, or train into another folder."
        )
    return settings
