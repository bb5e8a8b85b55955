"""A run's predictions as one record an input."""

from collections.abc import Iterator
from typing import Any


def predictions(run: Any, inputs: list[str]) -> list[dict[str, Any]]:
    if run.kind != "signal":
        return list(_records(inputs, run.predict(inputs), run.class_names))
    records: list[dict[str, Any]] = []
    for file in inputs:  # A file holds many signals.
        result = run.predict(file)
        names = [f"{file}[{row}]" for row in range(len(result["label"]))]
        records += _records(names, result, run.class_names)
    return records


def _records(
    names: list[str], result: dict[str, Any], class_names: list[str]
) -> Iterator[dict[str, Any]]:
    for row, (name, scores) in enumerate(zip(names, result["scores"].tolist(), strict=True)):
        yield {
            "input": name,
            "label": result["label"][row],
            **({"labels": result["labels"][row]} if "labels" in result else {}),
            "score": max(scores),
            "scores": dict(zip(class_names, scores, strict=True)),
        }
