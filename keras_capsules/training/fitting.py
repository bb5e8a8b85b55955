"""Running `model.fit` for a stage's remaining epochs."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import keras

from keras_capsules._console import say
from keras_capsules._errors import InputError
from keras_capsules.training.checkpoint import Checkpoint
from keras_capsules.training.distribute.replicas import shared_training
from keras_capsules.training.distribute.strategies import Strategy, is_distributed
from keras_capsules.training.optimizers import check_not_spent, users_optimizer
from keras_capsules.training.progress import ProgressReport, describe_devices
from keras_capsules.training.task import Stage


def fit(
    stage: Stage,
    checkpoint: Checkpoint,
    strategy: Strategy,
    callbacks: Sequence[keras.callbacks.Callback],
    verbose: bool,
) -> None:
    record, model = checkpoint.record, stage.model
    epochs = range(len(record.history), stage.epochs.stop)
    if not epochs or checkpoint.out_of_patience:
        return
    if optimizer := users_optimizer(model):
        check_not_spent(optimizer)
    own: list[keras.callbacks.Callback] = [checkpoint]
    with ExitStack() as stack:
        batches = stage.batches(epochs.start)
        if verbose:
            say(stage.describe(epochs.start, describe_devices(strategy.num_replicas_in_sync)))
            steps = stage.steps or max(0, int(batches.cardinality()))
            own.append(stack.enter_context(ProgressReport(epochs, steps, record.settings.monitor)))
        if is_distributed(strategy):
            batches = stack.enter_context(shared_training(model, batches, strategy))
        stack.enter_context(warnings.catch_warnings())
        # Keras 3.15 says so at the end of data whose length it was not told.
        warnings.filterwarnings("ignore", "Your input ran out of data")
        try:
            model.fit(
                batches,
                initial_epoch=epochs.start,
                epochs=epochs.stop,
                steps_per_epoch=stage.steps,
                callbacks=[*own, *callbacks],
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
