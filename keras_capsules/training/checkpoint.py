"""The callback that validates and stores each epoch."""

import math
import time
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np

from keras_capsules._errors import InputError
from keras_capsules._sublayers import sublayers
from keras_capsules.runs.folder import RunFolder
from keras_capsules.runs.record import Epoch, Record
from keras_capsules.training.distribute.strategies import Strategy
from keras_capsules.training.optimizers import averaged_weights
from keras_capsules.training.statistics import FreshStatistics
from keras_capsules.training.task import Stage


class Checkpoint(keras.callbacks.Callback):
    """Keeps `folder` and `record` up to date, and stops training once the loss is not finite.

    It adds the validation measures to the logs as `val_NAME`, for the callbacks after it.
    """

    def __init__(self, folder: RunFolder, record: Record, stage: Stage, strategy: Strategy) -> None:
        super().__init__()
        self.folder, self.record, self.stage = folder, record, stage
        self.statistics, self.diverged = FreshStatistics(stage, strategy), False

    @property
    def variables(self) -> list[keras.Variable]:
        # Unlike `weights`, these include the random state of dropout.
        model = self.stage.model
        metrics = {id(variable) for variable in model.metrics_variables}
        return [v for v in model.variables if id(v) not in metrics] + model.optimizer.variables

    def restore(self, values: list[np.ndarray]) -> None:
        """Returns to a checkpoint, and completes any writes that a kill cut short."""
        variables = self.variables
        if [tuple(v.shape) for v in variables] != [value.shape for value in values]:
            raise InputError(
                f"The model or its optimiser differs from the one in {self.folder.path}. "
                "Resume with the same model, or train into another folder."
            )
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)
        for layer in sublayers(self.stage.model):
            if isinstance(layer, keras.layers.Normalization):
                layer.finalize_state()  # It computes with copies of its variables.
        with self.folder.updating() as staged:
            self._publish(staged)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self.epoch_began = time.monotonic()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if "loss" not in logs:
            raise InputError("The model's `train_step` must return its loss under the name `loss`.")
        if not math.isfinite(logs["loss"]):
            self.diverged = self.model.stop_training = True

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        row: Epoch = {"epoch": epoch + 1, **as_numbers(logs)}
        found = {}
        if not self.diverged:
            with averaged_weights(self.stage.model):
                self.statistics.measure()
                found = as_numbers(self.stage.validate())
        # The training loss was computed before the last step, which may have been the bad one.
        telling = [found["loss"]] if found else self.stage.model.get_weights()
        if self.diverged or not all(np.isfinite(each).all() for each in telling):
            self.diverged = self.model.stop_training = True
            return
        logs.update({f"val_{name}": value for name, value in found.items()})
        row |= {f"validation_{name}": value for name, value in found.items()}
        record, history = self.record, self.record.history
        history.append(row | {"seconds": round(time.monotonic() - self.epoch_began, 2)})
        best = max(history, key=self._merit) if found else history[-1]
        record.status, record.best_epoch = "training", int(best["epoch"])
        record.metrics = {k: v for k, v in best.items() if k.startswith("validation_")}
        record.reports, record.rivals = {}, {}
        if best is history[-1]:
            self.stage.note_best()
        # An overwritten run stays whole until the first epoch of the new one is stored.
        with self.folder.updating() if epoch else self.folder.replacing() as staged:
            staged.write_checkpoint(self.variables, record)
            self._publish(staged)
        if self.out_of_patience:
            self.model.stop_training = True

    def _merit(self, row: Epoch) -> tuple[float, float]:
        """The monitored metric, with ties going to the lower loss."""
        settings = self.record.settings
        value = row[f"validation_{settings.monitor}"] * (1 if settings.direction == "max" else -1)
        return -math.inf if math.isnan(value) else value, -row["validation_loss"]

    @property
    def out_of_patience(self) -> bool:
        """From the record alone, so that it holds after resuming."""
        since = max(self.record.best_epoch, self.record.settings.head_epochs)
        return 0 < self.record.settings.patience <= len(self.record.history) - since

    def _publish(self, staged: RunFolder) -> None:
        with averaged_weights(self.stage.model):
            self.stage.write(staged, is_best=self.record.best_epoch == len(self.record.history))
        staged.write_record(self.record)


def as_numbers(logs: Mapping[str, Any]) -> dict[str, float]:
    """The loss first. A metric with a value for each class becomes `NAME_0`, `NAME_1` and so on."""
    found: dict[str, float] = {}
    for name in sorted(logs, key=lambda name: name != "loss"):
        values = np.asarray(logs[name], "float64")
        names = [f"{name}_{index}" for index in range(values.size)] if values.ndim else [name]
        found |= dict(zip(names, values.ravel().tolist(), strict=True))
    return found
