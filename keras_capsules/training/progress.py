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


class ProgressReport(keras.callbacks.Callback):
    """A line an epoch, and between them a bar at a terminal or an occasional line in a log."""

    def __init__(self, first_epoch: int, epochs: int, steps: int, monitor: str) -> None:
        super().__init__()
        self.epochs, self.steps, self.monitor = epochs, steps, monitor
        self.steps_to_run = (epochs - first_epoch) * steps
        self.steps_run = 0
        self.bar = new_bar(TextColumn("{task.fields[status]}"))
        self.task = self.bar.add_task("Starting", total=steps, status="")

    def __enter__(self) -> "ProgressReport":
        self.bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self.bar.disable:
            self.bar.stop()

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self.title = f"Epoch {epoch + 1}/{self.epochs}"
        self.epoch_began = self.last_line = time.monotonic()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        now = time.monotonic()
        self.steps_run += 1
        if self.steps_run == 1:
            self.first_step_ended = now  # The first step includes tracing, so it sets no pace.
            return
        status = f"loss {float(logs['loss']):.4f}, {self._time_left()} left"
        self.bar.update(self.task, description=self.title, completed=batch + 1, status=status)
        if self.bar.disable and now - self.last_line > SECONDS_BETWEEN_LOG_LINES:
            say(f"{self.title}: step {batch + 1}/{self.steps}, {status}")
            self.last_line = now

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        left = f", {self._time_left()} left" if epoch + 1 < self.epochs else ""
        status = f"loss {logs['loss']:.4f}"
        if (value := logs.get(f"val_{self.monitor}")) is not None:
            shown = f"{value:.4f}" if self.monitor == "loss" else f"{value:.2%}"
            status += f", validation {self.monitor.replace('_', ' ')} {shown}"
        say(f"{self.title}: {status} ({time.monotonic() - self.epoch_began:.0f} s{left})")

    def _time_left(self) -> datetime.timedelta:
        pace = (time.monotonic() - self.first_step_ended) / max(1, self.steps_run - 1)
        return datetime.timedelta(seconds=round(pace * (self.steps_to_run - self.steps_run)))
