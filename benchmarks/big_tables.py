"""Measures the peak memory and the time of `predict --out` as a table grows. It needs Linux."""

import argparse
import csv
import os
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path


def as_parquet(file: Path) -> Path:
    """In a process of its own, since a child's peak memory starts at that of its parent."""
    code = (
        "import sys, pyarrow.csv as c, pyarrow.parquet as p; "
        "options = c.ParseOptions(newlines_in_values=True); "
        "p.write_table(c.read_csv(sys.argv[1], None, options), sys.argv[2], use_dictionary=False)"
    )
    subprocess.run([sys.executable, "-c", code, file, file.with_suffix(".parquet")], check=True)
    return file.with_suffix(".parquet")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.big_tables", description=__doc__)
    parser.add_argument("run", help="a run that was trained on TABLE")
    parser.add_argument("table", type=Path, help="a UTF-8 CSV file, whose rows are repeated")
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--format", default="csv", help="of the answers (default: csv)")
    parser.add_argument("--parquet", action="store_true", help="save the rows as Parquet first")
    args = parser.parse_args()
    with args.table.open(encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file)
    for count in args.rows:
        with tempfile.TemporaryDirectory() as folder:
            with (table := Path(folder) / "in.csv").open("w", encoding="utf-8", newline="") as file:
                csv.writer(file).writerow(header)
                csv.writer(file).writerows(islice(cycle(rows), count))
            if args.parquet:
                table = as_parquet(table)
            command = ["predict", args.run, str(table), "--out", f"{folder}/out.{args.format}"]
            began = time.monotonic()
            process = subprocess.Popen([sys.executable, "-m", "keras_capsules_cli", *command])
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            parser.exit(1)
        seconds = time.monotonic() - began
        print(
            f"{count:,} rows: {usage.ru_maxrss * 1024 / 1e6:,.0f} MB, {seconds:.0f} s", flush=True
        )


if __name__ == "__main__":
    main()
