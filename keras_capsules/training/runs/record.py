"""What `run.json` holds for every task. A task may add fields, in a subclass."""

import re
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import NonNegativeInt
from typing_extensions import TypedDict

from keras_capsules.training.runs.parsing import Json, Loading, StoredSettings, damaged, parse

# An epoch's number, seconds, losses and measures, by name.
Epoch = dict[str, int | float]
R = TypeVar("R", bound="Record")


class TrialRow(TypedDict):
    trial: int
    score: float | None
    epochs: int
    values: dict[str, Any]


@dataclass(kw_only=True)
class Record:
    task: str
    # Of the inputs. It is `None` for batches, which also have no `loading` and no `examples`.
    kind: str | None
    source: str
    data_fingerprint: str
    # The arguments of `kc.data.load`.
    loading: Loading
    examples: dict[str, int]
    settings: StoredSettings
    seed: NonNegativeInt
    versions: dict[str, str]
    status: Literal["training", "finished", "diverged"]
    best_epoch: int
    metrics: dict[str, float]
    # What `evaluate` gave for each held-out split, and an ordinary model's measures on it.
    reports: dict[str, Any]
    rivals: dict[str, Any]
    history: list[Epoch]
    trials: list[TrialRow]

    def as_json(self) -> Json:
        settings = self.settings.as_json(self.kind)
        return {"format_version": len(_MIGRATIONS) + 1, **asdict(self), "settings": settings}

    def contradiction(self) -> str | None:
        if not 1 <= self.best_epoch <= len(self.history):
            return "`best_epoch` is not in `history`"
        needed = {"epoch", "loss"}
        if "validation_loss" in self.metrics:
            needed |= {"validation_loss", f"validation_{self.settings.monitor}"}
        if any(not needed <= epoch.keys() for epoch in self.history):
            return "an epoch of `history` lacks some of its measures"
        return None


def parse_record(text: bytes, file: Path, record_type: type[R]) -> R:
    record = parse(text, file, record_type, _MIGRATIONS)
    if fault := record.contradiction():
        raise damaged(file, fault)
    return record


def _from_format_1(record: Json) -> Json:
    return {**record, "trials": []}


def _from_format_2(record: Json) -> Json:
    """It kept only a part of `loading`. The command line split the data with the run's seed."""
    reading = record.get("reading") or {}
    loading = {key: record.get(key) for key in ("seed", "kind")}
    loading["label_separator"] = reading.get("label_separator")
    inputs, labels = reading.get("input_columns"), reading.get("label_columns")
    # Numbers may stand for a table without a header, and mean other columns in another split.
    if inputs and labels and not all(name.isdecimal() for name in inputs + labels):
        loading |= {"text_column": inputs[0], "label_column": labels}
    return {**record, "loading": {k: v for k, v in loading.items() if v is not None}}


def _from_format_3(record: Json) -> Json:
    return {**record, "rivals": {}}


def _from_format_4(record: Json) -> Json:
    """It had no calibration, and neither its reports nor its folder need have one."""
    return record


def _from_format_5(record: Json) -> Json:
    """Every run was a classifier, and a part of its schema was only among the arguments."""
    reading, loading = record["reading"], record["loading"]
    group, encoding = loading.get("group_column"), loading.get("encoding") or ""
    schema = {
        "header": not all(map(str.isdecimal, reading.get("input_columns") or ["none"])),
        "group_column": None if group is None or group is False else str(group),
        "encoding": None if re.match(r"utf|$", encoding, re.I) else encoding,
        "numbered_labels": all(map(str.isdecimal, record["class_names"])),
    }
    task = "classification" if record["thresholds"] is None else "multi_label"
    return {**record, "task": task, "reading": schema | reading}


def _from_format_6(record: Json) -> Json:
    """Its checkpoint held only the model and one optimiser, so the rest starts anew."""
    return record


_MIGRATIONS = (
    *(_from_format_1, _from_format_2, _from_format_3),
    *(_from_format_4, _from_format_5, _from_format_6),
)
