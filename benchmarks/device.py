"""Checks every layer against its float64 reference on the device that Keras sees, on any backend.

It then times a training step beside the baseline, and prints Markdown for a report.
"""

import argparse
import os
import sys
import time
import traceback
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import keras
from keras import ops

import keras_capsules as kc
from benchmarks import backends, checks
from benchmarks.baseline import PlainConvCapsule, PlainRouting
from benchmarks.timing import Job, Table, median_milliseconds, print_table

# The largest error that passes. Accelerators multiply float32 with no more digits than float16 has.
TOLERANCES = {"float32": 2e-4, "mixed_float16": 2e-2, "mixed_bfloat16": 1e-1}
_QUICK_CASES = ("dynamic, constant coupling", "summed windows")
_QUICK_BATCH, _ROUNDS = 2, 3


class Setting(NamedTuple):
    policy: str
    xla: bool

    def __str__(self) -> str:
        return self.policy + ", XLA" * self.xla


class Comparison(NamedTuple):
    """The first layer is the baseline."""

    title: str
    shape: tuple[int, ...]
    layers: dict[str, Callable[..., keras.Layer]]


_constant: dict[str, Any] = {"coupling_gradient": False}
_windows = partial(kc.layers.ConvCapsule2D, 8, 16, 3)
COMPARISONS = [
    Comparison(
        "Routing alone, to 10×16",
        (128, 1152, 8),
        {
            "baseline": partial(PlainRouting, 10, 16),
            "baseline, constant coupling": partial(PlainRouting, 10, 16, **_constant),
            "dynamic": partial(kc.layers.DynamicRouting, 10, 16),
            "dynamic, constant coupling": partial(kc.layers.DynamicRouting, 10, 16, **_constant),
            "consistency": partial(kc.layers.ConsistencyRouting, 10, 16),
        },
    ),
    Comparison(
        "3×3 windows, to 8×16",
        (32, 16, 16, 8, 8),
        {
            "baseline": partial(PlainConvCapsule, 8, 16),
            "routed": partial(_windows, window="routed"),
            "summed": _windows,
            "summed, constant coupling": partial(_windows, **_constant),
        },
    ),
]


def checked(names: list[str], settings: list[Setting], is_accelerated: bool) -> Table:
    table: Table = {}
    for name in names:
        print(f"Checking {name}", file=sys.stderr, flush=True)
        check, table[name] = checks.Check(checks.CASES[name]), {}
        for setting in settings:
            tolerance = max(
                TOLERANCES[setting.policy], TOLERANCES["mixed_float16"] * is_accelerated
            )
            if errors := _attempt(partial(check.errors, *setting)):
                verdict = "" if all(error <= tolerance for error in errors) else "FAILED: "
                table[name][str(setting)] = verdict + " / ".join(f"{e:.0e}" for e in errors)
            else:
                table[name][str(setting)] = "FAILED to run"
    return table


def timed(comparison: Comparison, settings: list[Setting]) -> Table:
    table: Table = {name: {str(s): "FAILED to run" for s in settings} for name in comparison.layers}
    for setting in settings:
        print(f"Timing in {setting}: {comparison.title}", file=sys.stderr, flush=True)
        jobs = {
            name: job
            for name, make in comparison.layers.items()
            if (job := _attempt(partial(_warm_job, make, comparison.shape, setting)))
        }
        times = median_milliseconds(jobs, _ROUNDS)
        for name, found in times.items():
            ratio = f" ({times['baseline'] / found:.1f}×)" if "baseline" in times else ""
            table[name][str(setting)] = f"{found:,.2f} ms{ratio}"
    return table


def _warm_job(make: Callable[..., keras.Layer], shape: tuple[int, ...], setting: Setting) -> Job:
    layer, x = make(dtype=setting.policy), keras.random.uniform(shape, -0.5, 0.5, seed=0)
    upstream = ops.ones((shape[0], *layer(keras.Input(shape[1:])).shape[1:]), "float32")
    job = partial(backends.training_step(layer, setting.xla), x, upstream)
    job()
    return job


def _attempt(action: Callable[[], Any]) -> Any:
    """A kernel that a device lacks must not cost the rest of the report."""
    try:
        return action()
    except Exception:
        traceback.print_exc()
        return None


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks device", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a few layers, at a small size")
    is_quick, began = parser.parse_args(arguments).quick, time.perf_counter()
    backend, accelerator = backends.describe()
    policies = list(TOLERANCES)[: 2 if is_quick else None]
    settings = [Setting(p, xla) for p in policies for xla in sorted({False, backends.has_xla()})]
    names = list(_QUICK_CASES if is_quick else checks.CASES)
    title = "Errors of the outputs / of the gradients, as shares of their sizes."
    tables = {title: checked(names, settings, accelerator is not None)}
    for comparison in COMPARISONS:
        if is_quick:
            few = {name: comparison.layers[name] for name in list(comparison.layers)[::3]}
            comparison = Comparison(comparison.title, (_QUICK_BATCH, *comparison.shape[1:]), few)
        title = f"{comparison.title}, from {comparison.shape}: a training step"
        title += " (times as fast as the baseline)."
        tables[title] = timed(comparison, settings[:1] if is_quick else settings)

    device = accelerator or f"{os.cpu_count()} CPU cores, with no accelerator"
    print(f"keras-capsules {kc.__version__}, Keras {keras.__version__}, {backend}, {device}\n")
    for title, table in tables.items():
        print_table(title, table)
    cells = [cell for table in tables.values() for row in table.values() for cell in row.values()]
    failures = sum(cell.startswith("FAILED") for cell in cells)
    print(f"{failures} of {len(cells)} failed, in {time.perf_counter() - began:.0f} s.")
    if failures:
        sys.exit(1)
