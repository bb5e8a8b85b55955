"""A progress bar on standard error."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from keras_capsules._console import logger, say

SECONDS_BETWEEN_LOG_LINES = 30


def new_bar(*last_columns: TextColumn | TimeRemainingColumn, shown: bool = True) -> Progress:
    """It is disabled unless a person is watching, and wants notes."""
    console, shown = Console(stderr=True), shown and logger.isEnabledFor(logging.INFO)
    return Progress(
        TextColumn("{task.description}"),
        BarColumn(),
        *last_columns,
        console=console,
        transient=True,
        refresh_per_second=4,
        redirect_stdout=False,
        disable=not (shown and (console.is_terminal or console.is_jupyter)),
    )


@contextmanager
def counting(verb: str, total: int | None, shown: bool) -> Iterator[Callable[[int], None]]:
    """Yields a function that takes the count of rows so far. A log gets an occasional line."""
    bar, last_line = new_bar(TimeRemainingColumn(), shown=shown), time.monotonic()
    task = bar.add_task("Starting", total=total)

    def update(done: int) -> None:
        nonlocal last_line
        status = f"{verb} {done:,} {f'of about {total:,} ' if total else ''}rows"
        bar.update(task, description=status, completed=done)
        if shown and bar.disable and time.monotonic() - last_line > SECONDS_BETWEEN_LOG_LINES:
            say(status)
            last_line = time.monotonic()

    bar.start()
    try:
        yield update
    finally:
        if not bar.disable:
            bar.stop()
