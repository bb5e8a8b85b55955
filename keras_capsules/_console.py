"""Notes for the user, on standard error so that standard output holds results alone."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager


class _StandardError(logging.Handler):
    """Looks the stream up for each note, since notebooks and progress bars replace it."""

    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=sys.stderr, flush=True)


# A level or a handler that the program set before importing the package stays.
logger = logging.getLogger("keras_capsules")
logger.setLevel(logger.level or logging.INFO)
if not logger.handlers:
    logger.addHandler(_StandardError())
    logger.propagate = False  # A handler on the root logger would show each note again.


def say(message: str) -> None:
    logger.info(message, stacklevel=2)


@contextmanager
def silenced(is_silent: bool = True) -> Iterator[None]:
    def passes(_: logging.LogRecord) -> bool:
        return not is_silent

    logger.addFilter(passes)
    try:
        yield
    finally:
        logger.removeFilter(passes)
