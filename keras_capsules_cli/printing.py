"""Results on standard output."""

import json
import os
import shlex
import sys
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

import keras_capsules as kc

Record = dict[str, Any]
_MOST_CLASSES_IN_A_MATRIX = 12
_MOST_CLASSES_AFTER_TRAINING = 15
_ROWS_AT_ONCE = 1000


def print_json(value: Any) -> None:
    """JSON has no NaN or infinity, so those are null."""
    print(json.dumps(json.loads(json.dumps(value), parse_constant=lambda _: None)))


def print_serving_command(folder: Path, model_list: Path | None) -> None:
    def mount(path: Path, name: str) -> list[str]:
        return ["-v", f"{_absolute(path)}:/models/{name}:ro"]

    name, image = _absolute(folder).name, "tensorflow/serving"
    ports = ["-p", "127.0.0.1:8500:8500", "-p", "127.0.0.1:8501:8501"]
    command = ["docker", "run", "--rm", *ports, *mount(folder, name)]
    if model_list is None:
        lead = "To serve the model, run:"
        command += ["-e", f"MODEL_NAME={name}", image]
    else:
        lead = f"To serve the models in {model_list}, add a -v for each of the others, and run:"
        config = "models.config"
        command += [*mount(model_list, config), image, f"--model_config_file=/models/{config}"]
    print(f"{lead}\n  {shlex.join(command)}", file=sys.stderr)


def _absolute(path: Path) -> Path:
    return Path(os.path.abspath(path.expanduser()))  # noqa: PTH100 - A link keeps its own name.


def print_metrics(metrics: Record) -> None:
    rows = [[name, f"{x:.6g}" if isinstance(x, float) else str(x)] for name, x in metrics.items()]
    _print_grid(["Metric", "Value"], rows)


def print_run(run: kc.Run, in_full: bool = False) -> None:
    if run.class_names is None:
        return print_metrics(run.metrics)
    if not run.reports and "validation_accuracy" in run.metrics:
        print(f"Validation accuracy so far: {run.metrics['validation_accuracy']:.2%}")
    elif not run.reports:
        print(f"Training loss: {run.history[-1]['loss']:.4f}. No held-out data has been scored.")
    for split, report in run.reports.items():
        print(f"{split.title()} accuracy: {_headline(report, run.rivals.get(split))}")
    for split, report in list(run.reports.items())[-1:]:
        _print_details(report, f"{split.title()} class", in_full)


def print_report(report: Record) -> None:
    print(f"Accuracy: {_headline(report)}")
    _print_details(report, "Class", in_full=True)


def _headline(report: Record, baseline: Record | None = None) -> str:
    other = f", {baseline['name']} {baseline['accuracy']:.2%}" if baseline else ""
    micro = f", micro F1 {report['micro_f1']:.3f}" if report["confusion_matrix"] is None else ""
    return (
        f"{report['accuracy']:.2%} of {report['examples']:,} examples (majority baseline "
        f"{report['majority_baseline']:.2%}{other}{micro}, macro F1 {report['macro_f1']:.3f})"
    )


def _print_details(report: Record, title: str, in_full: bool) -> None:
    classes = list(report["by_class"].items())
    if not in_full and len(classes) > _MOST_CLASSES_AFTER_TRAINING:
        present = [item for item in classes if item[1]["examples"]]
        classes = sorted(present, key=lambda item: item[1]["recall"])[:_MOST_CLASSES_AFTER_TRAINING]
        title += ", lowest recall"
    rows = [
        [name, *(f"{x[k]:.3f}" for k in ("precision", "recall", "f1")), f"{x['examples']:,}"]
        for name, x in classes
    ]
    print()
    _print_grid([title, "Precision", "Recall", "F1", "Examples"], rows)
    matrix = report["confusion_matrix"]
    if in_full and matrix and len(matrix) <= _MOST_CLASSES_IN_A_MATRIX:
        numbered = enumerate(zip(report["by_class"], matrix, strict=True), start=1)
        rows = [[f"({n}) {name}", *map(str, counts)] for n, (name, counts) in numbered]
        print()
        _print_grid(["True, by predicted", *(f"({n + 1})" for n in range(len(rows)))], rows)
    if in_full and "coverage" in report:
        print(f"\nCalibration error: {report['calibration_error']:.3f}")
        print_coverage(report)


def print_coverage(report: Record) -> None:
    rows = [
        [f"{point['min_confidence']:g}", f"{point['answered']:.1%}", f"{point['accuracy']:.2%}"]
        for rank, point in enumerate(reversed(report["coverage"]))
        if rank < 4 or rank % 2 == 0
    ]
    _print_grid(["--min-confidence", "Rows answered", "Accuracy"], rows)


def print_table(records: Iterable[Record]) -> None:
    header = ["Input", "Label", "Score", "Runner-up", "Confidence", "Unfamiliar"]
    rest, is_first = map(_cells, records), True
    while rows := list(islice(rest, _ROWS_AT_ONCE)):
        _print_grid(header[: max(map(len, rows))], rows, numeric=False, titled=is_first)
        is_first = False


def _cells(record: Record) -> list[str]:
    if "scores" not in record:
        return [record["input"], "(unreadable)" * ("error" in record)]
    labels = record.get("labels", [record["label"]])
    answer = "(doubtful)" if record.get("doubtful") else ", ".join(labels)
    second, score = sorted(record["scores"].items(), key=lambda item: -item[1])[1]
    cells = [record["input"], answer, f"{record['score']:.3f}", f"{second} ({score:.3f})"]
    if "confidence" in record:
        sure = record["confidence"]
        numbers = [sure[label] for label in labels] if isinstance(sure, dict) else [sure]
        cells += [", ".join(f"{x:.3f}" for x in numbers), f"{record['unfamiliar']:.3f}"]
    return cells


def _print_grid(
    header: list[str], rows: list[list[str]], numeric: bool = True, titled: bool = True
) -> None:
    table = Table(*header, show_header=titled, box=None, pad_edge=False)
    for position, column in enumerate(table.columns):
        column.overflow = "fold"
        column.justify = "right" if numeric and position else "left"
    for row in rows:
        table.add_row(*map(_plain, row))
    console = Console()
    if not console.is_terminal:
        console.width = 10_000  # One line a row, for grep.
    console.print(table)


def _plain(text: str) -> Text:
    """A user's text as it is, never read as markup or as the terminal's control codes."""
    return Text("".join(c if c.isprintable() else repr(c)[1:-1] for c in text))
