"""Timing jobs in turn, and printing the table. It needs no particular backend."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import rich.table
from rich import box
from rich.console import Console

Job = Callable[[], Any]
# {row: {column: cell}}
Table = dict[str, dict[str, str]]
_LEAST_SECONDS_A_TURN = 0.05


def median_milliseconds(jobs: dict[str, Job], rounds: int) -> dict[str, float]:
    """The jobs take turns, so that a change in the machine's speed falls on all alike."""
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(rounds + 1):
        for name, job in jobs.items():
            began, calls = time.perf_counter(), 0
            while (elapsed := time.perf_counter() - began) < _LEAST_SECONDS_A_TURN:
                job()
                calls += 1
            times[name].append(1000 * elapsed / calls)
    return {name: statistics.median(found[1:]) for name, found in times.items()}


def print_table(title: str | None, rows: Table) -> None:
    """As Markdown."""
    columns = list({column: None for cells in rows.values() for column in cells})
    table = rich.table.Table("", *columns, box=box.MARKDOWN)
    for row, cells in rows.items():
        table.add_row(row, *(cells.get(column, "") for column in columns))
    Console(width=200, markup=False, highlight=False).print(title, table)
