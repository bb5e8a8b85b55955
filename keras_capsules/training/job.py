"""One training run, from checked settings to a finished folder."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field

import keras
import tensorflow as tf

from keras_capsules._console import say
from keras_capsules._errors import InputError
from keras_capsules.data.examples import Data
from keras_capsules.data.pipelines import Batcher
from keras_capsules.training import records, strategies
from keras_capsules.training.assembly import assemble, compile_trainer, precision_of
from keras_capsules.training.folder import Record, RunFolder
from keras_capsules.training.keeper import Keeper
from keras_capsules.training.modalities import MODALITIES
from keras_capsules.training.progress import ProgressReport, describe_devices
from keras_capsules.training.run import Run, score_and_close
from keras_capsules.training.settings import OWN_MODEL, Settings
from keras_capsules.training.steps import training_steps
from keras_capsules.training.validation import Validation
from keras_capsules.training.weighting import weighted


@dataclass(frozen=True)
class Job:
    data: Data
    folder: RunFolder
    given: Settings
    seed: int
    # Makes the classifier of a new run, unless it is the user's own.
    build: Callable[[Settings], keras.Model]
    own_model: keras.Model | None = None
    strategy: tf.distribute.Strategy = field(default_factory=tf.distribute.get_strategy)
    callbacks: Sequence[keras.callbacks.Callback] = ()
    verbose: bool = True

    def run(self, resume: bool, overwrite: bool = False) -> Run:
        keras.utils.set_random_seed(self.seed)
        with ExitStack() as stack:
            stack.enter_context(strategies.reporting_lost_workers(self.strategy))
            if strategies.is_chief(self.strategy):
                stack.enter_context(self.folder.locked())
            keeper, batcher, settings = self._prepare(self._is_resuming(resume, overwrite))
            assert settings.epochs is not None
            if len(keeper.record["history"]) < settings.epochs and not keeper.out_of_patience:
                self._fit(keeper, batcher, settings)
            return self._finish(keeper)

    def _is_resuming(self, resume: bool, overwrite: bool) -> bool:
        folder = self.folder
        if resume and overwrite:
            raise InputError("A run cannot be both resumed and overwritten. Choose one.")
        if not (resume or overwrite) and any(file.exists() for file in folder.files):
            raise FileExistsError(
                f"{folder.path} already holds a run. Choose another folder, or pass --resume to "
                "continue it or --overwrite to replace it (`resume=True`, `overwrite=True`)."
            )
        return resume and (folder.model_file.exists() or folder.record_file.exists())

    def _prepare(self, resuming: bool) -> tuple[Keeper, Batcher, Settings]:
        data, folder, own_model = self.data, self.folder, self.own_model
        modality = MODALITIES[data.kind]
        if resuming:
            checkpoint, record = folder.read_checkpoint()
            settings = records.resumed_settings(record, data, self.given, self.seed, folder.path)
            record["settings"] = asdict(settings)
            if settings.model == OWN_MODEL and own_model is None:
                raise InputError(f"{folder.path} has a model of your own. Pass it as `model`.")
        else:
            settings = records.new_settings(self.given, data)
            checkpoint, record = None, records.new_record(data, settings, self.seed)
        self._check_workers_agree(record)
        assert settings.epochs is not None
        assert settings.learning_rate is not None
        assert settings.monitor is not None

        policy = own_model.dtype_policy if own_model else settings.precision
        with self.strategy.scope(), precision_of(policy):
            classifier = own_model or (folder.read_model() if resuming else self.build(settings))
            trainer, classifier = assemble(classifier, own_model is not None, data, settings)
            batcher = modality.batcher(classifier, data.train, settings, training=True)
            held_out = modality.batcher(classifier, data.validation, settings, training=False)
            steps = batcher.steps * settings.epochs
            compile_trainer(
                trainer, own_model, data.train.multi_label, settings.learning_rate, steps
            )
        validation = Validation(trainer, held_out.passes(), settings.monitor, self.strategy)
        writes = strategies.is_chief(self.strategy)
        keeper = Keeper(folder, record, classifier, trainer, validation, writes)
        if checkpoint is not None:
            keeper.restore(checkpoint)
        return keeper, batcher, settings

    def _check_workers_agree(self, record: Record) -> None:
        mine = {
            "data": record["data_fingerprint"],
            "seed": record["seed"],
            "count of finished epochs": len(record["history"]),
            **record["settings"],
        }
        first, *others = strategies.exchange(self.strategy, mine)
        if differing := [name for name in first if any(o[name] != first[name] for o in others)]:
            raise InputError(
                f"The workers differ in their {', '.join(differing)}. Give each the same command "
                "and data and, to resume, the chief's run folder or a copy of it."
            )

    def _fit(self, keeper: Keeper, batcher: Batcher, settings: Settings) -> None:
        assert settings.epochs is not None
        first_epoch = len(keeper.record["history"])
        batches = batcher.epochs(first_epoch, settings.epochs, self.seed)
        batches = weighted(batches, settings.class_weight, self.data.train)
        own_callbacks = [keeper.validation, keeper]
        with ExitStack() as stack:
            batches = stack.enter_context(training_steps(keeper.trainer, batches, self.strategy))
            if self.verbose:
                say(self._opening_line(keeper.classifier, first_epoch))
                monitor = keeper.validation.monitor
                report = ProgressReport(first_epoch, settings.epochs, batcher.steps, monitor)
                own_callbacks.append(stack.enter_context(report))
            keeper.trainer.fit(
                batches,
                initial_epoch=first_epoch,
                epochs=settings.epochs,
                steps_per_epoch=batcher.steps,
                callbacks=[*own_callbacks, *self.callbacks],
                shuffle=False,
                verbose=0,
            )

    def _opening_line(self, classifier: keras.Model, first_epoch: int) -> str:
        data, devices = self.data, describe_devices(self.strategy.num_replicas_in_sync)
        return (
            f"{'Resuming' if first_epoch else 'Training'} {classifier.name} "
            f"({classifier.count_params():,} weights) on {devices}: {len(data.train):,} "
            f"training and {len(data.validation):,} validation examples, "
            f"{len(data.class_names)} classes."
        )

    def _finish(self, keeper: Keeper) -> Run:
        record = keeper.record
        if keeper.diverged:
            cause = f"The loss became NaN or infinite in epoch {len(record['history']) + 1}"
            remedy = "Try a lower learning rate."
            if not record["history"]:
                raise InputError(f"{cause}, before any model was kept. {remedy}")
            warnings.warn(
                f"{cause}, so training stopped. The model of epoch {record['best_epoch']} is "
                f"kept. {remedy}",
                stacklevel=4,
            )
        record["status"] = "diverged" if keeper.diverged else "finished"
        if keeper.writes:
            score_and_close(self.folder, record, self.data)
        return Run(self.folder.path, _record=strategies.exchange(self.strategy, record)[0])
