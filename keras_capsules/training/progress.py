"""Progress on standard error."""

import datetime
import time
from typing import Any

import keras
import tensorflow as tf
from rich.progress import TextColumn

from keras_capsules._console import say
from keras_capsules._progress import SECONDS_BETWEEN_LOG_LINES, new_bar


def describe_devices(replicas: int) -> str:
    kind = "CPU"
    if gpus := tf.config.get_visible_devices("GPU"):
        name = tf.config.experimental.get_device_details(gpus[0]).get("device_name")
        kind = f"GPU ({name})" if name else "GPU"
    return kind if replicas == 1 else f"{replicas} × {kind}"


def describe_score(monitor: str, score: float) -> str:
    return f"{score:.2%}" if monitor.endswith(("accuracy", "_f1")) else f"{score:.4f}"


class ProgressReport(keras.callbacks.Callback):
    """A line an epoch, and between them a bar at a terminal or an occasional line in a log."""

    def __init__(self, epochs: range, steps: int, monitor: str) -> None:
        """`steps` are those of an epoch, or 0 if only the first epoch will show them."""
        super().__init__()
        self.epochs, self.steps, self.monitor = epochs, steps, monitor
        self.steps_run = 0
        self.bar = new_bar(TextColumn("{task.fields[status]}"))
        self.task = self.bar.add_task("Starting", total=steps or None, status="")

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self.title = f"Epoch {epoch + 1}/{self.epochs.stop}"
        self.epoch_began = self.last_line = time.monotonic()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        now = time.monotonic()
        self.steps_run += self.model.steps_per_execution
        if self.steps_run == self.model.steps_per_execution:
            self.first_step_ended = now  # The first step includes tracing, so it sets no pace.
            return
        status = f"loss {float(logs['loss']):.4f}{self._time_left()}"
        self.bar.update(self.task, description=self.title, completed=batch + 1, status=status)
        if self.bar.disable and now - self.last_line > SECONDS_BETWEEN_LOG_LINES:
            say(f"{self.title}: step {batch + 1}/{self.steps or '?'}, {status}")
            self.last_line = now

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.steps = self.steps or self.steps_run
        self.bar.update(self.task, total=self.steps)
        left = self._time_left() if epoch + 1 < self.epochs.stop else ""
        status = f"loss {logs['loss']:.4f}"
        if (value := logs.get(f"val_{self.monitor}")) is not None:
            name = self.monitor.replace("_", " ")
            status += f", validation {name} {describe_score(self.monitor, value)}"
        say(f"{self.title}: {status} ({time.monotonic() - self.epoch_began:.0f} s{left})")

    def _time_left(self) -> str:
        pace = (time.monotonic() - self.first_step_ended) / max(1, self.steps_run - 1)
        seconds = round(pace * max(0, len(self.epochs) * self.steps - self.steps_run))
        return f", {datetime.timedelta(seconds=seconds)} left" if self.steps else ""
