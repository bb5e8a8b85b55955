"""Times `kc.compare` with one job and with two, and follows its memory. It needs Linux."""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import keras

import keras_capsules as kc


def small_model(data: kc.data.Data) -> keras.Model:
    return kc.models.capsnet((28, 28, 1), 10, filters=8, primary_capsules=1)


def few_images() -> kc.data.Data:
    sample = kc.data.load("sample")
    assert sample.test is not None
    train, test = ((x.inputs[:600], x.labels[:600]) for x in (sample.train, sample.test))
    return kc.data.load(train, test=test)


def compare_images(out: Path, runs: int, jobs: int = 1, epochs: int = 5) -> None:
    options: dict[str, Any] = {"seeds": runs, "jobs": jobs, "epochs": epochs, "verbose": False}
    kc.compare(few_images(), out, {"small": small_model}, **options)


CASES: dict[str, tuple[Callable[[Path, int], None], int]] = {
    "one-job": (compare_images, 24),
    "two-jobs": (partial(compare_images, jobs=2), 24),
    "memory-5": (partial(compare_images, epochs=1), 5),
    "memory-50": (partial(compare_images, epochs=1), 50),
}


def measure(name: str) -> str:
    kc.reuse_memory()
    case, runs = CASES[name]
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        case(Path(folder), runs)
        seconds = time.perf_counter() - began
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6
    return f"{name}: {runs} runs in {seconds:.1f} s, with a peak of {peak:,.0f} MB in this process"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.comparisons", description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES, help="default: all")
    if len(cases := parser.parse_args().cases) == 1:
        print(measure(*cases))
        return
    for name in cases:  # The peak only rises, so each needs a new process.
        subprocess.run(
            [sys.executable, "-m", "benchmarks.comparisons", "--cases", name], check=True
        )


if __name__ == "__main__":
    main()
