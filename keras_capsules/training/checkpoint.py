"""The callback that validates and stores each epoch."""

import math
import time
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from keras_capsules._errors import InputError
from keras_capsules._sublayers import sublayers
from keras_capsules.training.callback_states import CallbackStates
from keras_capsules.training.configs import Config
from keras_capsules.training.distribute.strategies import Strategy
from keras_capsules.training.optimizers import averaged_weights
from keras_capsules.training.randomness import generator_states, set_generator_states
from keras_capsules.training.rehearsal import optimizers_of, plain_variables
from keras_capsules.training.runs.folder import RunFolder, TrainingState
from keras_capsules.training.runs.record import Epoch, Record
from keras_capsules.training.statistics import FreshStatistics
from keras_capsules.training.steps import as_numbers
from keras_capsules.training.task import Stage


class Checkpoint(keras.callbacks.Callback):
    """Keeps `folder` and `record` up to date, and stops training once the loss is not finite.

    It adds the validation measures to the logs as `val_NAME`, for the user's callbacks after it.
    """

    def __init__(
        self,
        folder: RunFolder,
        record: Record,
        stage: Stage,
        strategy: Strategy,
        callbacks: Sequence[keras.callbacks.Callback],
        config: Config,
    ) -> None:
        super().__init__()
        self.folder, self.record, self.stage, self.strategy = folder, record, stage, strategy
        self.states, self.config, self.diverged = CallbackStates(callbacks), config, False
        self.optimizers = optimizers_of(stage, strategy)
        self.statistics = FreshStatistics(stage, strategy)

    @property
    def variables(self) -> dict[str, list[keras.Variable]]:
        # Unlike `weights`, these include the random state of dropout.
        model, (first, *others) = self.stage.model, self.optimizers
        metrics = {id(variable) for variable in model.metrics_variables}
        return {
            "arr": [v for v in model.variables if id(v) not in metrics] + first.variables,
            "optimizers": [variable for optimizer in others for variable in optimizer.variables],
            "plain": plain_variables(model),
        }

    def restore(self, state: TrainingState) -> None:
        """Returns to a checkpoint, and completes whatever a kill cut short."""
        record, model, notes = self.record, self.stage.model, state.notes
        groups = self.variables
        if not notes:  # Up to format 6, there was one optimiser, and a decoder lacked this weight.
            groups = {"arr": [v for v in groups["arr"] if v.name != "pixel_range"]}
        for name, variables in groups.items():
            values = state.arrays.get(name, [])
            if [tuple(v.shape) for v in variables] != [value.shape for value in values]:
                raise InputError(
                    f"The model or its optimiser differs from the one in {self.folder.path}. "
                    "Resume with the same model, or train into another folder."
                )
            for variable, value in zip(variables, values, strict=True):
                variable.assign(value)
        for layer in sublayers(model):
            if isinstance(layer, keras.layers.Normalization):
                layer.finalize_state()  # It computes with copies of its variables.
        self.statistics.moving = state.arrays.get("moving", [])
        is_complete = notes.get("is_complete", False)
        with self.folder.updating() as staged:
            self._publish(staged, is_best=self._is_best and not is_complete)
        self.states.restore(TrainingState(state.arrays, notes.get("callbacks", {})))
        if not is_complete:
            logs = {k.replace("validation_", "val_", 1): v for k, v in record.history[-1].items()}
            self.states.catch_up(model, len(record.history) - 1, logs)
        self.stage.skip_to(len(record.history))
        # What is not stored of the generators must not repeat the first epochs.
        keras.utils.set_random_seed((record.seed + len(record.history)) % 2**32)
        if "generators" in notes:
            set_generator_states(notes["generators"])

    def after_callbacks(self) -> keras.callbacks.Callback:
        """The callback to put after the user's, which may count epochs or change the optimiser."""

        def store(*_: Any) -> None:
            if self.states.callbacks and not self.diverged:
                with self.folder.updating() as staged:
                    staged.write_checkpoint(self._state(is_complete=True), self.record)

        # Keras's callbacks reset themselves when training begins.
        return keras.callbacks.LambdaCallback(
            on_train_begin=lambda _: self.states.restore(), on_epoch_end=store
        )

    def _state(self, is_complete: bool) -> TrainingState:
        """`is_complete` says that the epoch's files are stored, and the callbacks have seen it."""
        arrays = {name: [x.numpy() for x in group] for name, group in self.variables.items()}
        callbacks = self.states.read()
        notes = {"config": self.config, "generators": generator_states()}
        return TrainingState(
            arrays | callbacks.arrays | {"moving": self.statistics.moving},
            notes | {"callbacks": callbacks.notes, "is_complete": is_complete},
        )

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self.epoch_began = time.monotonic()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if not math.isfinite(np.sum(logs["loss"])):
            self.diverged = self.model.stop_training = True

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        row: Epoch = {"epoch": epoch + 1, **as_numbers(logs)}
        found = {}
        if not self.diverged:
            with averaged_weights(self.optimizers):
                found = as_numbers(self.statistics.validate())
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
        if self._is_best:
            self.stage.note_best()
        # An overwritten run stays whole until the first epoch of the new one is stored.
        with self.folder.updating() if epoch else self.folder.replacing() as staged:
            staged.write_checkpoint(self._state(is_complete=False), record)
            self._publish(staged, self._is_best)
        if self.out_of_patience:
            self.model.stop_training = True

    def _merit(self, row: Epoch) -> tuple[float, float]:
        """The monitored metric, with ties going to the lower loss."""
        settings = self.record.settings
        value = row[f"validation_{settings.monitor}"] * (1 if settings.direction == "max" else -1)
        return -math.inf if math.isnan(value) else value, -row["validation_loss"]

    @property
    def _is_best(self) -> bool:
        return self.record.best_epoch == len(self.record.history)

    @property
    def out_of_patience(self) -> bool:
        """From the record alone, so that it holds after resuming."""
        since = max(self.record.best_epoch, self.stage.start_from_epoch)
        return 0 < self.record.settings.patience <= len(self.record.history) - since

    def _publish(self, staged: RunFolder, is_best: bool) -> None:
        with averaged_weights(self.optimizers):
            self.stage.write(staged, is_best)
        staged.write_record(self.record)
