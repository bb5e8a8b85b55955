"""A comparison's progress on standard error, with the time that is left."""

import datetime
import threading
import time
from contextlib import suppress

from keras_capsules._console import say
from keras_capsules._errors import InputError
from keras_capsules._progress import SECONDS_BETWEEN_LOG_LINES
from keras_capsules.comparing.folder import ComparisonFolder, Key
from keras_capsules.tasks import run_folder
from keras_capsules.training.runs.record import Record


class Progress:
    """A line for each run that ends, and now and then one for those that are under way.

    Those may be in other processes, so a thread reads their epochs from their folders.
    """

    def __init__(self, folder: ComparisonFolder, keys: list[Key], is_shown: bool) -> None:
        self.folder, self.left, self.total, self.is_shown = folder, keys, len(keys), is_shown
        self.began = self.last_line = time.monotonic()
        self.has_ended = threading.Event()
        # What an earlier call trained sets no pace.
        self.before = self._shares()

    def __enter__(self) -> "Progress":
        if self.is_shown:
            threading.Thread(target=self._watch, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.has_ended.set()

    def ended(self, key: Key, result: str) -> None:
        self.left = [other for other in self.left if other != key]
        if self.is_shown:
            self._say(f"Run {self.total - len(self.left)}/{self.total}: {key}: {result}", {})

    def _watch(self) -> None:
        while not self.has_ended.wait(SECONDS_BETWEEN_LOG_LINES / 3):
            if time.monotonic() - self.last_line > SECONDS_BETWEEN_LOG_LINES:
                shares = self._shares()
                if running := [f"{key} ({share:.0%})" for key, share in shares.items()]:
                    self._say(f"Training {'; '.join(running)}", shares)

    def _shares(self) -> dict[Key, float]:
        """How much of its epochs each unfinished run has done, if it has begun."""
        found = {}
        for key in self.left:
            with suppress(OSError, InputError):
                record = run_folder(self.folder.run(key)).read_record(Record)
                found[key] = min(1, len(record.history) / record.settings.epochs)
        return found

    def _say(self, line: str, shares: dict[Key, float]) -> None:
        self.last_line, left = time.monotonic(), len(self.left) - sum(shares.values())
        done = self.total - left - sum(self.before.values())
        if done > 0 and self.left:
            seconds = round((self.last_line - self.began) * left / done)
            line += f", about {datetime.timedelta(seconds=seconds)} left"
        say(line)
