"""The figures of runs and comparisons, and the JSON Lines file that keeps them."""

from __future__ import annotations

import csv
import json
import math
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:  # Tables and plots are made without loading Keras.
    import keras

    import keras_capsules as kc

Row = dict[str, Any]
# The rows of each (experiment, variant).
Groups = dict[tuple[str, str], list[Row]]
DOCS = Path(__file__).parents[2] / "docs"


def accuracy(scores: np.ndarray, labels: np.ndarray) -> float:
    return float(np.mean(scores.argmax(axis=1) == labels))


def figures_of(run: kc.Run, metric: str = "accuracy") -> Row:
    scores = {split: run.metrics[f"{split}_{metric}"] for split in ("validation", "test")}
    return scores | cost_of(run)


def weights_of(model: keras.Model) -> int:
    return sum(weight.numpy().size for weight in model.trainable_weights)


def cost_of(run: kc.Run) -> Row:
    return {
        "weights": weights_of(run.model),
        "epochs": len(run.history),
        # The quickest epoch is the one that other work on the machine disturbed least.
        "epoch_seconds": min(epoch["seconds"] for epoch in run.history),
    }


def check_whole(result: kc.Comparison) -> None:
    """`kc.compare` goes on after a failed run, but a recipe must not record part of a table."""
    for run, error in result.failures.items():
        raise SystemExit(f"Error: {run} failed, so no figures were recorded. {error}")


def runs_of(result: kc.Comparison) -> Iterator[tuple[str, int, kc.Run]]:
    """Each model's name, seed and run, in a comparison that has one fold and no baseline."""
    check_whole(result)
    return ((x, seed, result.run(x, seed=seed)) for x in result.scores for seed in result.seeds)


def seconds_of(result: kc.Comparison, model: str, fold: int = 0, seed: int = 0) -> float:
    with (result.path / "scores.csv").open(encoding="utf-8", newline="") as file:
        rows = {(x["model"], int(x["fold"]), int(x["seed"])): x for x in csv.DictReader(file)}
    return float(rows[model, fold, seed]["seconds"])


def leads_of(result: kc.Comparison, model: str, *controls: str) -> Row:
    """The model's leads over the controls, if they have intervals. Each seed's row gets them."""
    found = {x: result.difference(model, x) for x in controls if x in result.scores and x != model}
    leads = {
        control: {"mean": lead.mean, "low": lead.low, "high": lead.high}
        for control, lead in found.items()
        if not math.isnan(lead.low)
    }
    return {"leads": leads} if leads else {}


def record(file: Path | None, experiment: str, variant: str, run: int | str, row: Row) -> None:
    """Adds a row to `file`, in place of any earlier one of the same run."""
    if file is None:
        return
    key = {"experiment": experiment, "variant": variant, "run": run}
    lines = file.read_text("utf-8").splitlines() if file.exists() else []
    kept = [line for line in lines if not key.items() <= json.loads(line).items()]
    rounded = json.loads(json.dumps(row), parse_float=lambda text: round(float(text), 5))
    partial = file.with_name(f".partial.{file.name}")  # So that a full disk loses no figure.
    partial.write_text("\n".join(sorted([*kept, json.dumps(key | rounded)])) + "\n", "utf-8")
    partial.replace(file)


def record_split(
    file: Path | None, experiment: str, split: str, result: kc.Comparison, **others: float
) -> None:
    """One row for a whole comparison. `others` are the scores of models that it did not hold."""
    check_whole(result)
    row = {"means": result.means | others, "runs": next(iter(result.scores.values())).size}
    row |= leads_of(result, "capsules", "pooled") if "capsules" in result.scores else {}
    record(file, experiment, split, 0, row)


def print_mean(accuracies: Sequence[float]) -> None:
    if len(accuracies) > 1:
        print(f"Mean: {statistics.mean(accuracies):.2%} ± {statistics.stdev(accuracies):.2%}")


def raw_figures() -> list[Row]:
    return list(map(json.loads, (DOCS / "figures.jsonl").read_text("utf-8").splitlines()))


def grouped(rows: list[Row], experiments: Sequence[str]) -> Groups:
    groups: Groups = {}
    for experiment in experiments:
        if not (found := [row for row in rows if row["experiment"] == experiment]):
            raise ValueError(f"There are no figures for {experiment!r}. Run its recipe.")
        for row in found:
            groups.setdefault((experiment, row["variant"]), []).append(row)
    return groups


def curves_by_seed(rows: list[Row]) -> dict[int, dict[str, float]]:
    return {row["run"]: row["test_by_epoch"] for row in rows if row["run"] != "ensemble"}
