"""What can be measured, and what a measuring process reports."""

from collections.abc import Sequence
from typing import NamedTuple

JOBS = ("load", "train", "compare", "search", "predict", "evaluate", "explain", "export")
# The examples to train on and to evaluate.
SIZES = {"small": 300, "large": 3000}
# (signals, steps), on which `kc.train` runs with all its defaults.
DEFAULT_RUNS = {"small": [(50, 150), (1000, 150)], "large": [(3000, 24), (4990, 24)]}


class Row(NamedTuple):
    """With a `command`, the time is still to be taken, and the floor still lacks the start-up."""

    job: str
    floor: str
    seconds: float
    floor_seconds: float
    command: Sequence[str] = ()
    megabytes: float | None = None
    accuracy: float | None = None
