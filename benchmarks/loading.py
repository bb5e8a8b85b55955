"""Measures `kc.data.load` on made-up CSV files, beside Arrow's own reader. It needs Linux."""

import argparse
import multiprocessing
import resource
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np


def write_pixels(file: Path, count: int) -> None:
    """As in Kaggle's MNIST, a fifth of the pixels are not black."""
    rng = np.random.default_rng(0)
    pixels = rng.integers(0, 256, (count, 784)) * (rng.random((count, 784)) < 0.19)
    header = ",".join(["label", *(f"pixel{number}" for number in range(784))])
    rows = np.column_stack([rng.integers(0, 10, count), pixels])
    np.savetxt(file, rows, "%d", ",", header=header, comments="")


def write_decimals(file: Path, count: int) -> None:
    rng = np.random.default_rng(0)
    header = ",".join(["label", *(f"t{number}" for number in range(500))])
    rows = np.column_stack([rng.integers(0, 10, count), rng.normal(size=(count, 500))])
    np.savetxt(file, rows, "%.6g", ",", header=header, comments="")


def write_texts(file: Path, count: int, quote: str = "") -> None:
    rng = np.random.default_rng(0)
    words = ["".join(rng.choice(list("etaoinshrdlu"), rng.integers(2, 8))) for _ in range(5000)]
    with file.open("w", encoding="utf-8") as opened:
        opened.write("id,text,label\n")
        for number, row in enumerate(rng.integers(0, len(words), (count, 13))):
            text = " ".join(words[i] for i in row)
            opened.write(f"{number},{quote}{text}{quote},class {number % 7}\n")


def write_quoted_texts(file: Path, count: int) -> None:
    write_texts(file, count, '"')


SIZES = {
    write_texts: 10**6,
    write_quoted_texts: 10**6,
    write_pixels: 42_000,
    write_decimals: 20_000,
}


def measure(file: Path, is_ours: bool) -> tuple[float, float]:
    """(seconds, the growth of the peak in MB). The peak only rises, so each needs a new process."""
    import pyarrow.csv

    import keras_capsules as kc

    read = kc.data.load if is_ours else pyarrow.csv.read_csv
    before, began = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
    read(file)
    seconds = time.perf_counter() - began
    return seconds, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.loading", description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    processes = multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1)
    with tempfile.TemporaryDirectory() as folder, processes:
        file = Path(folder) / "table.csv"
        for write, count in SIZES.items():
            processes.apply(write, (file, count))
            for name, is_ours in (("kc.data.load", True), ("pyarrow.csv.read_csv", False)):
                found = [processes.apply(measure, (file, is_ours)) for _ in range(args.repeats)]
                seconds, memory = map(statistics.median, zip(*found, strict=True))
                what = write.__name__.removeprefix("write_").replace("_", " ")
                print(f"{count:,} rows of {what}, {name}: {seconds:.2f} s, {memory:,.0f} MB")


if __name__ == "__main__":
    main()
