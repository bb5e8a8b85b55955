"""The callback that stores each epoch and the best model."""

import math
import time
from typing import Any

import keras
import numpy as np

from keras_capsules._errors import InputError
from keras_capsules._sublayers import sublayers
from keras_capsules.models.parts import decoder_of
from keras_capsules.runs.folder import RunFolder, Seen
from keras_capsules.runs.record import Epoch, Record
from keras_capsules.settings import MONITORS
from keras_capsules.training.validation import Validation


class Keeper(keras.callbacks.Callback):
    """Keeps `folder` and `record` up to date, and stops training once the loss is not finite."""

    def __init__(
        self,
        folder: RunFolder,
        record: Record,
        classifier: keras.Model,
        trainer: keras.Model,
        validation: Validation | None,
        writes: bool,
    ) -> None:
        super().__init__()
        self.folder, self.record = folder, record
        self.classifier, self.trainer = classifier, trainer
        self.validation = validation
        self.writes = writes  # False on all workers but the chief.
        self.diverged = False
        self.seen: Seen | None = None  # Stored with the first epoch.

    @property
    def variables(self) -> list[keras.Variable]:
        # Unlike `weights`, these include the random state of dropout.
        metrics = {id(variable) for variable in self.trainer.metrics_variables}
        own = [variable for variable in self.trainer.variables if id(variable) not in metrics]
        return own + self.trainer.optimizer.variables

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
        for layer in sublayers(self.trainer):
            if isinstance(layer, keras.layers.Normalization):
                layer.finalize_state()  # It computes with copies of its variables.
        if self.writes:
            with self.folder.updating() as staged:
                self._publish(staged)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self.epoch_began = time.monotonic()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if not math.isfinite(logs["loss"]):
            self.diverged = self.model.stop_training = True

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if self.diverged or not self._is_finite(logs):
            self.diverged = self.model.stop_training = True
            return
        record, history = self.record, self.record.history
        row: Epoch = {"epoch": epoch + 1}
        for name in ("loss", "accuracy", *(f"val_{monitor}" for monitor in MONITORS)):
            if name in logs:
                row[name.replace("val_", "validation_")] = float(logs[name])
        history.append(row | {"seconds": round(time.monotonic() - self.epoch_began, 2)})
        best = max(history, key=self._merit) if self.validation else history[-1]
        if self.validation and best is history[-1]:
            record.thresholds = self.validation.thresholds
        record.status, record.reports, record.best_epoch = "training", {}, int(best["epoch"])
        record.rivals = {}
        record.metrics = {k: v for k, v in best.items() if k.startswith("validation_")}
        if self.writes:
            # An overwritten run stays whole until the first epoch of the new one is stored.
            with self.folder.updating() if epoch else self.folder.replacing() as staged:
                staged.write_checkpoint(self.variables, record)
                if self.seen and not epoch:
                    staged.write_seen(self.seen)
                self._publish(staged)
        if self.out_of_patience:
            self.model.stop_training = True

    def _is_finite(self, logs: dict[str, float]) -> bool:
        """The training loss was computed before the last step, which may have been the bad one."""
        if self.validation:
            return math.isfinite(logs["val_loss"])
        return all(np.isfinite(weight).all() for weight in self.trainer.get_weights())

    def _merit(self, row: Epoch) -> tuple[float, float]:
        """The monitored metric, with ties going to the lower loss."""
        monitor, loss = self.record.settings.monitor, row["validation_loss"]
        return (-loss if monitor == "loss" else row[f"validation_{monitor}"]), -loss

    @property
    def out_of_patience(self) -> bool:
        """From the record alone, so that it holds after resuming."""
        since = max(self.record.best_epoch, self.record.settings.head_epochs)
        waited = len(self.record.history) - since
        return 0 < self.record.settings.patience <= waited

    def _publish(self, staged: RunFolder) -> None:
        if self.record.best_epoch == len(self.record.history):
            staged.write_model(self.classifier, decoder_of(self.trainer))
        staged.write_record(self.record)
