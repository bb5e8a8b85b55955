"""What `run.json` holds."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, FiniteFloat, NonNegativeInt
from typing_extensions import TypedDict

from keras_capsules._errors import check_choice
from keras_capsules.modalities import MODALITIES
from keras_capsules.runs.decision import Decision
from keras_capsules.runs.stored import Json, Loading, StoredSettings, damaged, parse
from keras_capsules.tasks import Report

# An epoch's number, seconds, losses and measures, by name.
Epoch = dict[str, int | float]


class TrialRow(TypedDict):
    trial: int
    score: float | None
    epochs: int
    values: dict[str, Any]


class RivalScore(TypedDict):
    name: str
    accuracy: float
    balanced_accuracy: float
    macro_f1: float
    micro_f1: float


@dataclass(kw_only=True)
class Record:
    kind: Annotated[str, AfterValidator(lambda kind: check_choice("kind", kind, MODALITIES))]
    class_names: list[str]
    source: str
    data_fingerprint: str
    # The arguments of `kc.data.load`, and what its reader chose.
    loading: Loading
    reading: Json
    examples: dict[str, int]
    duplicates: dict[str, int]
    settings: StoredSettings
    seed: NonNegativeInt
    versions: dict[str, str]
    status: Literal["training", "finished", "diverged"]
    best_epoch: int
    thresholds: list[FiniteFloat] | None
    metrics: dict[str, float]
    reports: dict[str, Report]
    # An ordinary model's measures, for the splits of `reports`.
    rivals: dict[str, RivalScore]
    history: list[Epoch]
    trials: list[TrialRow]

    @property
    def decision(self) -> Decision:
        return Decision(self.class_names, self.thresholds)

    def as_json(self) -> Json:
        settings = self.settings.as_json(self.kind)
        return {"format_version": len(_MIGRATIONS) + 1, **asdict(self), "settings": settings}


def parse_record(text: bytes, file: Path) -> Record:
    record = parse(text, file, Record, _MIGRATIONS)
    if fault := _contradiction(record):
        raise damaged(file, fault)
    return record


def _contradiction(record: Record) -> str | None:
    classes, history = len(record.class_names), record.history
    if len(set(record.class_names)) < max(classes, 2):
        return "`class_names` must be two or more distinct names"
    if record.thresholds is not None and len(record.thresholds) != classes:
        return "`thresholds` and `class_names` differ in length"
    if not 1 <= record.best_epoch <= len(history):
        return "`best_epoch` is not in `history`"
    needed = {"epoch", "loss"}
    if record.examples.get("validation"):
        needed |= {"validation_loss", f"validation_{record.settings.monitor}"}
    if any(not needed <= epoch.keys() == history[0].keys() for epoch in history):
        return "an epoch of `history` lacks some of its measures"
    return None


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


_MIGRATIONS = (_from_format_1, _from_format_2, _from_format_3, _from_format_4)
