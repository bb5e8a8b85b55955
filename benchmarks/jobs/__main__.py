"""Times whole jobs, each beside a floor, and prints Markdown tables. It needs Linux."""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from benchmarks.jobs.inputs import KINDS
from benchmarks.jobs.rows import DEFAULT_RUNS, JOBS, SIZES, Row
from benchmarks.timing import Table, print_table


class Release:
    """An interpreter, and the package that is installed in it."""

    def __init__(self, python: str, home: Path) -> None:
        """Its processes start in `home`, where they find these benchmarks and no checkout."""
        self.python, self.home = os.path.abspath(python), home  # noqa: PTH100 - Keeps a venv's link.
        shutil.copytree(Path(__file__).parents[1], home / "benchmarks")

    def process(self, *arguments: str) -> tuple[float, float]:
        """(seconds, peak MB). A child's peak starts at its parent's, so this one stays small."""
        variables = {"TF_CPP_MIN_LOG_LEVEL": "3", **os.environ}
        with (log := self.home / "log").open("w") as file:
            began = time.perf_counter()
            command = [self.python, *arguments]
            child = subprocess.Popen(
                command, cwd=self.home, env=variables, stdout=file, stderr=file
            )
            _, child.returncode, usage = os.wait4(child.pid, 0)
        if child.returncode:
            sys.exit(f"{' '.join(command)} failed:\n{log.read_text(errors='replace')}")
        return time.perf_counter() - began, usage.ru_maxrss * 1024 / 1e6

    def rows(self, function: str, *arguments: Any) -> Iterator[Row]:
        """What a function of `measuring` finds in a new process. Each command gets one too."""
        folder = Path(tempfile.mkdtemp(dir=self.home))
        call = json.dumps([function, str(folder), *arguments])
        _, peak = self.process("-m", "benchmarks.jobs.measuring", call)
        for row in map(Row._make, json.loads(folder.with_suffix(".json").read_bytes())):
            if row.command:
                seconds, megabytes = self.process("-m", "keras_capsules_cli", *row.command)
                floor = f"Start-up, and {row.floor[0].lower()}{row.floor[1:]}"
                row = Row(row.job, floor, seconds, self.start_up + row.floor_seconds, (), megabytes)
            yield row if row.accuracy is None else row._replace(megabytes=peak)
        shutil.rmtree(folder)

    @cached_property
    def start_up(self) -> float:
        return statistics.median(self.process("-c", "import tensorflow")[0] for _ in range(3))


def cell(row: Row, floor_seconds: float) -> str:
    scale, unit = (1000, "ms") if max(row.seconds, floor_seconds) < 1 else (1, "s")
    ours, floor, ratio = scale * row.seconds, scale * floor_seconds, row.seconds / floor_seconds
    return f"{rounded(ours)} / {rounded(floor)} {unit}, **{rounded(ratio)}×**"


def rounded(number: float) -> str:
    return f"{number:.2g}" if number < 9.95 else f"{number:,.0f}"


def jobs_table(measured: dict[str, list[list[Row]]]) -> Table:
    """For each kind, our rows and then those of any other release, which stands for the floor."""
    table: Table = {}
    peaks: Table = {}
    for kind, releases in measured.items():
        for rows in zip(*releases, strict=True):
            ours, *other = rows
            cells = table.setdefault(
                ours.job, {"Floor": "The other release" if other else ours.floor}
            )
            column = f"{kind.title()}s"
            cells[column] = cell(ours, other[0].seconds if other else ours.floor_seconds)
            if ours.megabytes:
                found = " / ".join(f"{row.megabytes:,.0f}" for row in rows)
                peaks.setdefault(f"{ours.job}: peak memory", {})[column] = f"{found} MB"
    # The commands come after the calls.
    return dict(sorted(table.items(), key=lambda item: item[0].startswith("`"))) | peaks


def default_run_cells(rows: list[Row]) -> dict[str, str]:
    ours, *other = rows
    return {
        "Time": cell(ours, other[0].seconds) if other else f"{rounded(ours.seconds)} s",
        "Peak memory": " / ".join(f"{row.megabytes:,.0f}" for row in rows) + " MB",
        "Accuracy": " / ".join(f"{row.accuracy:.1%}" for row in rows),
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.jobs", description=__doc__)
    for flag, choices in (("kinds", KINDS), ("jobs", (*JOBS, "defaults")), ("sizes", SIZES)):
        parser.add_argument(
            f"--{flag}", nargs="+", choices=choices, default=[*choices], help="default: all"
        )
    parser.add_argument(
        "--beside", metavar="PYTHON", help="an interpreter with another release, as every floor"
    )
    args = parser.parse_args()
    jobs, pythons = [job for job in JOBS if job in args.jobs], [sys.executable, args.beside]
    with tempfile.TemporaryDirectory() as home:
        releases = [Release(x, Path(home, str(at))) for at, x in enumerate(pythons) if x]

        def measure(*call: Any) -> list[list[Row]]:
            print("Measuring", *call[1:], file=sys.stderr)
            return [list(release.rows(*call)) for release in releases]

        measured = {kind: measure("of_kind", kind, jobs, args.sizes) for kind in args.kinds if jobs}
        if table := jobs_table(measured):
            print_table("Each cell is the job's time / its floor's, and their ratio.", table)
        if "defaults" in args.jobs and "signal" in args.kinds:
            shapes = (shape for size in args.sizes for shape in DEFAULT_RUNS[size])
            runs = [[row for [row] in measure("default_run", *shape)] for shape in shapes]
            table = {rows[0].job: default_run_cells(rows) for rows in runs}
            print_table("`kc.train` with every default.", table)


if __name__ == "__main__":
    main()
