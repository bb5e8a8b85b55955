"""What an export's scores mean."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import keras

from keras_capsules._errors import InputError, check_number
from keras_capsules.data.labels import check_class_names


@dataclass(frozen=True)
class Classes:
    names: list[str]
    thresholds: list[float] | None

    def write(self, folder: Path) -> None:
        text = json.dumps({"class_names": self.names, "thresholds": self.thresholds}, indent=2)
        (folder / "classes.json").write_text(text + "\n", encoding="ascii")


def classes_of(
    model: keras.Model, names: Sequence[str] | None, thresholds: Sequence[float] | None
) -> Classes:
    if len(model.outputs) != 1 or len(model.outputs[0].shape) != 2:
        raise InputError(
            "The model must return one tensor of scores, (batch, classes). End it with "
            f"CapsuleLength. Received a model with output_shape={model.output_shape}"
        )
    count = model.outputs[0].shape[1]
    names = check_class_names(list(map(str, range(count))) if names is None else names)
    if len(names) != count:
        raise InputError(
            f"The model scores {count} classes, but `class_names` has {len(names)}. Name each."
        )
    if thresholds is None:
        return Classes(names, None)
    if not hasattr(thresholds, "__len__") or len(thresholds) != count:
        raise InputError(
            f"`thresholds` must hold a number for each of the {count} classes. "
            f"Received: {thresholds=}"
        )
    return Classes(names, [check_number("thresholds", value, -1e9) for value in thresholds])
