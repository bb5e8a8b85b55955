"""A comparison's files. `answers/` holds all that its results come from, and `runs/` the models."""

import json
import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from itertools import product
from pathlib import Path
from typing import Any, Literal, NamedTuple
from urllib.parse import quote

import numpy as np
from pydantic import NonNegativeInt
from typing_extensions import TypedDict

from keras_capsules._files import writing_whole
from keras_capsules.data.loading import StoredArguments
from keras_capsules.data.writers import write_rows
from keras_capsules.run import COMPARISON_FILE
from keras_capsules.training.runs.folder import opened_arrays
from keras_capsules.training.runs.migrations import COMPARISON_MIGRATIONS
from keras_capsules.training.runs.parsing import Json, parse

_FOLDS_FILE, _FOLDERS, _TABLES = "folds.npz", ("answers", "runs"), ("scores.csv", "predictions.csv")


class Key(NamedTuple):
    """Names one run of a comparison."""

    model: str
    fold: int
    seed: int

    def __str__(self) -> str:
        return f"{self.model}, fold {self.fold}, seed {self.seed}"


class FoldSize(TypedDict):
    """Batches are not counted, and have 0 throughout."""

    train: int
    validation: int
    test: int
    # Whether it holds out every class that any fold does.
    has_every_class: bool


@dataclass(kw_only=True)
class ComparisonRecord:
    source: str
    # The arguments of `kc.data.load`.
    loading: StoredArguments
    data_fingerprint: str
    # Batches have no `kind`, and may have no classes.
    kind: str | None
    class_names: list[str]
    multi_label: bool
    # How the rows were held out, as the end of "Each model was scored ...".
    method: str
    folds: list[FoldSize]
    seeds: list[NonNegativeInt]
    metric: str
    direction: Literal["max", "min"]
    # Those of all the models, and each model's own.
    settings: Json
    models: dict[str, Json]
    notes: list[str]
    versions: dict[str, str]

    def runs(self) -> Iterator[Key]:
        """Fold by fold, so that an unfinished comparison has pairs."""
        each = product(range(len(self.folds)), self.seeds, self.models)
        return (Key(model, fold, seed) for fold, seed, model in each)


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """What one run gave: its `answers` and their cost, or an `error`."""

    error: str = ""
    answers: dict[str, np.ndarray] = field(default_factory=dict)
    # The name of the Keras model, or of the baseline, which has 0 epochs.
    name: str = ""
    weights: int = 0
    epochs: int = 0
    seconds: float = 0.0
    # How a function built and compiled its model.
    config: Json = field(default_factory=dict)
    # For batches: the model's own metrics on the test data, and a digest of its first batch.
    metrics: dict[str, float] = field(default_factory=dict)
    first_batch: str = ""
    warnings: list[str] = field(default_factory=list)


class ComparisonFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.record_file = path, path / COMPARISON_FILE

    def run(self, key: Key) -> Path:
        return self._of_model("runs", key.model) / f"fold-{key.fold}" / f"seed-{key.seed}"

    def _answers(self, key: Key) -> Path:
        return self._of_model("answers", key.model) / f"fold-{key.fold}-seed-{key.seed}.npz"

    def _of_model(self, part: str, model: str) -> Path:
        """Any name gives a folder of its own, on any system."""
        name = quote(model, safe="()+,=", errors="surrogatepass").replace(".", "%2E")
        return self.path / part / name

    def open(self, resume: bool, overwrite: bool) -> ComparisonRecord | None:
        """The comparison to resume, or `None` where a new one may start."""
        if not self.record_file.exists():
            names = (*_FOLDERS, *_TABLES, _FOLDS_FILE, "run.json", "search.json")
            if taken := next((name for name in names if (self.path / name).exists()), None):
                raise FileExistsError(
                    f"{self.path} has `{taken}`, but holds no comparison. Choose another folder."
                )
            return None
        if not (resume or overwrite):
            raise FileExistsError(
                f"{self.path} already holds a comparison. Choose another folder, or pass --resume "
                "to go on with it or --overwrite to replace it (`resume=True`, `overwrite=True`)."
            )
        return self.read() if resume else None

    def read(self) -> ComparisonRecord:
        if not self.record_file.is_file():
            raise FileNotFoundError(
                f"There is no comparison at {self.path}: it has no {COMPARISON_FILE}. Give the "
                "folder that `compare` wrote to (its --out)."
            )
        return parse(
            self.record_file.read_bytes(), self.record_file, ComparisonRecord, COMPARISON_MIGRATIONS
        )

    def write(self, record: ComparisonRecord, results: Json | None = None) -> None:
        """`results` are for other programs. Ours computes them from the answers."""
        content = {
            "format_version": len(COMPARISON_MIGRATIONS) + 1,
            **asdict(record),
            "results": results,
        }
        plain = json.loads(json.dumps(content), parse_constant=lambda _: None)  # JSON has no NaN.
        with writing_whole(self.record_file) as partial:
            partial.write_text(json.dumps(plain, indent=2) + "\n", "ascii")

    def read_roles(self) -> np.ndarray | None:
        if not (file := self.path / _FOLDS_FILE).exists():
            return None
        with opened_arrays(file) as arrays:
            return arrays["roles"]

    def write_roles(self, roles: np.ndarray) -> None:
        with writing_whole(self.path / _FOLDS_FILE) as partial:
            np.savez_compressed(partial, roles=roles)

    def outcomes(self, record: ComparisonRecord) -> dict[Key, Outcome]:
        found = {}
        for key in record.runs():
            if (file := self._answers(key)).exists():
                with opened_arrays(file) as arrays:
                    answers = {name: arrays[name] for name in arrays if name != "summary"}
                    found[key] = Outcome(answers=answers, **json.loads(arrays["summary"].item()))
        return found

    def write_outcome(self, key: Key, outcome: Outcome) -> None:
        summary = json.dumps({k: v for k, v in vars(outcome).items() if k != "answers"})
        with writing_whole(self._answers(key)) as partial:
            np.savez(partial, summary=summary, **outcome.answers)  # type: ignore[arg-type]

    def write_tables(self, *tables: Iterable[Sequence[Any]]) -> None:
        """The rows of the scores and of the predictions, each after its header."""
        for name, rows in zip(_TABLES, tables, strict=True):
            with writing_whole(self.path / name) as partial:
                write_rows(partial, rows)

    def remove(self, model: str | None = None) -> None:
        """One model's results, or everyone's. Answers go first, so none outlives its record."""
        for part in _FOLDERS:
            if (folder := self._of_model(part, model) if model else self.path / part).exists():
                shutil.rmtree(folder)
        for name in () if model else (_FOLDS_FILE, *_TABLES):
            (self.path / name).unlink(missing_ok=True)
