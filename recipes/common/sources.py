"""The intent data sets from their publishers' files, and parts of any loaded examples."""

import json
from pathlib import Path
from typing import Any

import numpy as np

import keras_capsules as kc


def subset(examples: kc.data.Examples, rows: np.ndarray) -> tuple[Any, np.ndarray]:
    """The inputs and class names of `rows`, as `kc.data.load` takes them."""
    return examples.inputs[rows], np.array(examples.class_names)[examples.labels[rows]]


def banking77(folder: Path, **options: Any) -> kc.data.Data:
    return kc.data.load(folder / "train.csv", test=folder / "test.csv", **options)


def clinc150(folder: Path) -> tuple[kc.data.Data, list[str]]:
    """The queries that are in scope, and the test queries that are not."""
    rows = json.loads((folder / "data_full.json").read_bytes())
    train, validation, test = (tuple(zip(*rows[k], strict=True)) for k in ("train", "val", "test"))
    out_of_scope = [text for text, _ in rows["oos_test"]]
    return kc.data.load(train, validation=validation, test=test), out_of_scope
