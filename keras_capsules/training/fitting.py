"""Running `model.fit` for a stage's remaining epochs."""

import warnings
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_capsules._console import say
from keras_capsules._errors import InputError
from keras_capsules._patching import patched
from keras_capsules.training.checkpoint import Checkpoint
from keras_capsules.training.distribute.replicas import without_first_batch
from keras_capsules.training.distribute.strategies import is_distributed
from keras_capsules.training.optimizers import check_not_spent, users_optimizer
from keras_capsules.training.own_steps import SharedOwnStep
from keras_capsules.training.progress import ProgressReport, describe_devices
from keras_capsules.training.steps import Logs, Step, overrides, step_of

_ENDLESS = 2**60


class _TrainFunction(keras.callbacks.Callback):
    """Is the model's `train_function`, and gives each step its batch.

    Left alone, `fit` would cut every pass to the length of the first, and would log an unused
    metric in place of the loss that a model's own step returns.
    """

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__()
        self.stage, self.checkpoint = checkpoint.stage, checkpoint
        self.step: Step
        self.batches: Generator[Any, None, None]

    def make_train_function(self, force: bool = False) -> None:
        """A callback that changes the model calls this, to have the step traced again."""
        stage, model, strategy = self.stage, self.stage.model, self.checkpoint.strategy
        if model.train_function is not None and not force:
            return
        model.train_function = self._train
        if strategy.num_replicas_in_sync > 1 and overrides(model, "train_step", "compute_loss"):
            optimizers = self.checkpoint.optimizers
            self.step = SharedOwnStep(model, stage.first_batch(), stage.spec, strategy, optimizers)
        else:
            self.step = step_of(model, "train_step", stage.spec, strategy)

    def _train(self, _: Any) -> Logs:
        logs = None
        for batch in islice(self.batches, self.model.steps_per_execution):
            logs = self.step(batch)
        if logs is None:
            raise StopIteration
        return logs

    def on_train_begin(self, logs: Any = None) -> None:
        self.params["steps"] = self.stage.steps

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self.checkpoint.statistics.go_on()
        self.step.reset()
        self.batches = self.stage.batches(epoch)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.batches.close()
        logs.clear()
        logs.update({name: np.asarray(x).tolist() for name, x in self.step.result().items()})


def fit(checkpoint: Checkpoint, verbose: bool) -> None:
    stage, record, strategy = checkpoint.stage, checkpoint.record, checkpoint.strategy
    model, callbacks = stage.model, checkpoint.states.callbacks.values()
    epochs = range(len(record.history), stage.epochs.stop)
    if not epochs or checkpoint.out_of_patience or checkpoint.states.have_stopped:
        return
    if optimizer := users_optimizer(model):
        check_not_spent(optimizer)
    function = _TrainFunction(checkpoint)
    own: list[keras.callbacks.Callback] = [function, checkpoint]
    # `fit` needs data, which it never reads. Were its length unknown, the first pass would set it.
    ticks = tf.data.Dataset.from_tensors([0]).repeat(_ENDLESS)
    with ExitStack() as stack:
        if verbose:
            say(stage.describe(epochs.start, describe_devices(strategy.num_replicas_in_sync)))
            report = ProgressReport(epochs, stage.steps or 0, record.settings.monitor)
            own.append(report)
            if not report.bar.disable:
                stack.enter_context(report.bar)
        if is_distributed(strategy):
            stack.enter_context(without_first_batch(model))
            ticks = strategy.distribute_datasets_from_function(lambda _, ticks=ticks: ticks)
        stack.enter_context(patched(model, "train_function", None))
        stack.enter_context(patched(model, "make_train_function", function.make_train_function))
        stack.enter_context(warnings.catch_warnings())
        # Keras says so at the end of a pass whose length it was not told.
        warnings.filterwarnings("ignore", "Your input ran out of data")
        try:
            model.fit(
                ticks,
                initial_epoch=epochs.start,
                epochs=epochs.stop,
                steps_per_epoch=stage.steps or _ENDLESS,
                callbacks=[*own, *callbacks, checkpoint.after_callbacks()],
                shuffle=False,
                verbose=0,
            )
        except ValueError as error:
            if "Unknown variable" not in str(error):
                raise
            raise InputError(
                "The model's optimiser was built for other weights than are now trained. "
                "After unfreezing layers, compile the model again, with a new optimiser."
            ) from error


@contextmanager
def precision_of(policy: str | keras.DTypePolicy | None) -> Iterator[None]:
    """Layers made in the block get `policy`."""
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy(policy or before)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(before)
