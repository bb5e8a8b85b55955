"""What `run.json` holds for every task. A task may add fields, in a subclass."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import NonNegativeInt
from typing_extensions import TypedDict

from keras_capsules.training.runs.migrations import RUN_MIGRATIONS
from keras_capsules.training.runs.parsing import Json, damaged, parse
from keras_capsules.training.settings import Settings, Stored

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
    loading: Json
    examples: dict[str, int]
    settings: Stored[Settings]
    seed: NonNegativeInt
    versions: dict[str, str]
    status: Literal["training", "finished", "diverged"]
    best_epoch: int
    metrics: dict[str, float]
    # What `evaluate` gave for each held-out split, and a baseline's measures on it.
    reports: dict[str, Any]
    rivals: dict[str, Any]
    history: list[Epoch]
    trials: list[TrialRow]

    def as_json(self) -> Json:
        settings = self.settings.as_json(self.kind)
        return {"format_version": len(RUN_MIGRATIONS) + 1, **asdict(self), "settings": settings}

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
    record = parse(text, file, record_type, RUN_MIGRATIONS)
    if fault := record.contradiction():
        raise damaged(file, fault)
    return record
