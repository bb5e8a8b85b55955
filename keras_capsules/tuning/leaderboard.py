"""The finished trials, best first."""

from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from keras_capsules.training.progress import describe_score
from keras_capsules.training.runs.record import TrialRow

_ROWS_PRINTED = 10
_LOG_WIDTH = 100


def ranked(oracle: Any, epochs: int) -> list[TrialRow]:
    """Ties go to the earlier trial, and so to the default. A failed one has no score."""
    rows: list[TrialRow] = [
        {
            "trial": int(trial.trial_id),
            "score": float(trial.score) if trial.status == "COMPLETED" else None,
            "epochs": trial.hyperparameters.values.get("tuner/epochs", epochs),
            "values": values_of(trial),
        }
        for trial in oracle.trials.values()
        if trial.status != "RUNNING"
    ]
    sign = -1 if oracle.objective.direction == "max" else 1
    return sorted(rows, key=lambda r: (r["score"] is None, sign * (r["score"] or 0), r["trial"]))


def values_of(trial: Any) -> dict[str, Any]:
    """In the space's order, without Hyperband's bookkeeping."""
    hp = trial.hyperparameters
    return {entry.name: hp.values[entry.name] for entry in hp.space if entry.name in hp.values}


def describe_values(values: dict[str, Any]) -> str:
    return " ".join(
        f"{name}={value:.3g}" if isinstance(value, float) else f"{name}={value}"
        for name, value in values.items()
    )


def print_leaderboard(rows: list[TrialRow], monitor: str) -> None:
    """The best trials and the default, each by how it differs from the default."""
    default = next(row for row in rows if row["trial"] == 0)["values"]
    title = f"Validation {monitor.replace('_', ' ')}"
    table = Table("Rank", "Trial", title, "Epochs", "Settings", box=None, pad_edge=False)
    for rank, row in enumerate(rows, start=1):
        if rank <= _ROWS_PRINTED or row["trial"] == 0:
            changes = {k: v for k, v in row["values"].items() if default.get(k) != v}
            settings = changes if row["trial"] else default
            table.add_row(
                str(rank),
                str(row["trial"] or "0, default"),
                "failed" if row["score"] is None else describe_score(monitor, row["score"]),
                str(row["epochs"]),
                Text(describe_values(settings)),
            )
    console = Console()
    if not console.is_terminal:
        console.width = _LOG_WIDTH
    console.print(table)
