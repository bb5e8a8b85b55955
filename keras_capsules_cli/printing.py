"""Results on standard output."""

import json
from collections.abc import Sequence
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text


def print_json(value: Any) -> None:
    print(json.dumps(value))


def print_run(run: Any) -> None:
    for split in ("validation", "test"):
        if (accuracy := run.metrics.get(f"{split}_accuracy")) is not None:
            print(f"{split.title()} accuracy: {accuracy:.2%} of {run.examples[split]:,} examples")


def print_evaluation(result: dict[str, Any]) -> None:
    print(f"Accuracy: {result['accuracy']:.2%} of {result['examples']:,} examples")


def print_predictions(
    inputs: Sequence[str], result: dict[str, Any], class_names: list[str], as_json: bool
) -> None:
    rows = zip(inputs, result["label"], result["scores"].tolist(), strict=True)
    if as_json:
        for name, label, scores in rows:
            by_class = dict(zip(class_names, scores, strict=True))
            print_json({"input": name, "label": label, "score": max(scores), "scores": by_class})
        return
    table = Table("Input", "Label", "Score", "Runner-up", box=None, pad_edge=False)
    table.columns[0].overflow = "fold"
    for name, label, scores in rows:
        best, second = sorted(zip(scores, class_names, strict=True), key=lambda p: -p[0])[:2]
        cells = name, label, f"{best[0]:.3f}", f"{second[1]} ({second[0]:.3f})"
        table.add_row(*map(_plain, cells))
    console = Console()
    if not console.is_terminal:
        console.width = 10_000  # One line a row, for grep.
    console.print(table)


def _plain(text: str) -> Text:
    """A user's text as it is, never read as markup or as the terminal's control codes."""
    return Text("".join(c if c.isprintable() else repr(c)[1:-1] for c in text))
