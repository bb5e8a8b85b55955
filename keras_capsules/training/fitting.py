"""Running `model.fit` for a run's remaining epochs."""

import math
from collections.abc import Sequence
from contextlib import ExitStack

import keras

from keras_capsules._console import say
from keras_capsules._errors import InputError
from keras_capsules.callbacks import CapsuleMonitor
from keras_capsules.data.augmentation import Augment
from keras_capsules.data.examples import Data
from keras_capsules.data.pipelines import Batcher
from keras_capsules.modalities import MODALITIES
from keras_capsules.models.parts import classifier_of
from keras_capsules.runs.folder import RunFolder
from keras_capsules.runs.record import Record
from keras_capsules.settings import OWN_MODEL
from keras_capsules.tasks import task_of
from keras_capsules.training.assembly import compile_for, precision_of, trainer_for
from keras_capsules.training.distribute.strategies import Strategy, is_chief
from keras_capsules.training.features import FeatureStore
from keras_capsules.training.keeper import Keeper
from keras_capsules.training.optimizers import default_optimizer, users_optimizer
from keras_capsules.training.progress import ProgressReport, describe_devices
from keras_capsules.training.stages import Stage
from keras_capsules.training.statistics import FreshStatistics
from keras_capsules.training.steps import training_steps
from keras_capsules.training.validation import Validation
from keras_capsules.training.weighting import weighted


class Fitting:
    """A compiled model with its batches, and the callbacks that validate and store it."""

    def __init__(
        self,
        model: keras.Model,
        data: Data,
        folder: RunFolder,
        record: Record,
        augment: Augment,
        strategy: Strategy,
        stage: Stage,
        store: FeatureStore | None,
    ) -> None:
        """`store` holds the backbone's features, if the stage leaves that frozen."""
        self.model, self.data, self.record, self.strategy = model, data, record, strategy
        settings, modality, self.task = record.settings, MODALITIES[data.kind], task_of(data.train)
        classifier, size = classifier_of(model), settings.batch_size
        self.epochs = stage.epochs
        stage.prepare(classifier, settings, record.seed)
        if store and not augment:
            self.batcher: Batcher = store.features(data.train, "training").batcher(
                data.train.labels, size, settings.token_dropout
            )
        else:
            self.batcher = modality.batcher(classifier, data.train, size, True, augment)
        rate = modality.learning_rate if settings.learning_rate is None else settings.learning_rate
        self.rate = stage.rate(classifier, rate)
        policy = model.dtype_policy if settings.model == OWN_MODEL else settings.precision
        with strategy.scope(), precision_of(policy):
            head = store and store.head()
            trainer = head if head and not augment else trainer_for(model, data.kind, settings)
            self.trainer = trainer
            steps = self.batcher.steps * len(stage.epochs)
            optimizer = users_optimizer(model) or default_optimizer(self.rate, steps)
            compile_for(self.task, trainer, optimizer, getattr(model, "loss", None))
            if not trainer.optimizer.built:
                trainer.optimizer.build(trainer.trainable_variables)
        validation = None
        if data.validation is not None:
            if store:
                features = store.features(data.validation, "validation")
                held_out: Batcher = features.batcher(data.validation.labels, size)
            else:
                held_out = modality.batcher(classifier, data.validation, size, False)
            validation = Validation(
                head or trainer,
                trainer.loss,
                held_out.passes(),
                self.task,
                settings.monitor,
                strategy,
            )
        self.keeper = Keeper(folder, record, classifier, trainer, validation, is_chief(strategy))

    def fit(self, callbacks: Sequence[keras.callbacks.Callback], verbose: bool) -> None:
        settings, seed = self.record.settings, self.record.seed
        first_epoch = len(self.record.history)
        if first_epoch >= self.epochs.stop or self.keeper.out_of_patience:
            return
        batches = self.batcher.epochs(first_epoch, self.epochs.stop, seed)
        batches = weighted(batches, settings.class_weight, self.data.train)
        statistics = FreshStatistics(self.trainer, self.batcher, seed, self.strategy)
        own_callbacks = list(filter(None, [statistics, self.keeper.validation, self.keeper]))
        with ExitStack() as stack:
            for monitor in (each for each in callbacks if isinstance(each, CapsuleMonitor)):
                monitor._classifier = self.keeper.classifier
                stack.callback(setattr, monitor, "_classifier", None)
            batches = stack.enter_context(training_steps(self.trainer, batches, self.strategy))
            if verbose:
                say(self._opening_line(first_epoch))
                report = ProgressReport(
                    first_epoch, self.epochs.stop, self.batcher.steps, settings.monitor
                )
                own_callbacks.append(stack.enter_context(report))
            try:
                self.trainer.fit(
                    batches,
                    initial_epoch=first_epoch,
                    epochs=self.epochs.stop,
                    steps_per_epoch=self.batcher.steps,
                    callbacks=[*own_callbacks, *callbacks],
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

    def release(self) -> None:
        """Leaves a user's model fit to train on: our schedule is spent once the run has ended."""
        if self.trainer is self.model and users_optimizer(self.model) is None:
            with self.strategy.scope():
                compile_for(self.task, self.model, default_optimizer(self.rate), self.model.loss)

    def _opening_line(self, first_epoch: int) -> str:
        data, classifier = self.data, self.keeper.classifier
        is_balanced = self.record.settings.class_weight == "balanced"
        if first_epoch == self.epochs.start > 0:
            weights = sum(math.prod(weight.shape) for weight in self.trainer.trainable_weights)
            return f"Fine-tuning {weights:,} weights, at a learning rate of {self.rate:.2g}."
        return (
            f"{'Resuming' if first_epoch else 'Training'} {classifier.name} "
            f"({classifier.count_params():,} weights) on "
            f"{describe_devices(self.strategy.num_replicas_in_sync)}: {len(data.train):,} "
            f"training and {len(data.validation or ()):,} validation examples, "
            f"{len(data.class_names)} classes{', weighted to count alike' * is_balanced}."
        )
