"""The one path that starts a run, whether it is new, resumed or a search's trial."""

import json
import shutil
import tempfile
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from keras_capsules._console import say
from keras_capsules._errors import InputError
from keras_capsules.data.examples import Data, marks
from keras_capsules.modalities import MODALITIES
from keras_capsules.models.parts import classifier_of
from keras_capsules.models.pretrained.head import start_as_linear
from keras_capsules.runs.folder import RunFolder, Seen
from keras_capsules.runs.model_files import check_reloads
from keras_capsules.runs.record import Record, parse_record
from keras_capsules.runs.run import Run
from keras_capsules.settings import OWN_MODEL, Arguments, Settings, augmentation_of
from keras_capsules.tasks import task_of
from keras_capsules.training import optimizers, records
from keras_capsules.training.assembly import check_model_fits, precision_of
from keras_capsules.training.distribute import strategies
from keras_capsules.training.features import FeatureStore
from keras_capsules.training.fitting import Fitting
from keras_capsules.training.rivals import linear_probe, quick_probe
from keras_capsules.training.scoring import Scoring
from keras_capsules.training.stages import stages_from
from keras_capsules.training.start import Start


@dataclass(frozen=True)
class Job:
    """A run to start.

    Attributes:
        arguments: The options that were given. The others come from the folder when resuming, and
            otherwise from `defaults`.
        seed: `None` is the folder's when resuming, and otherwise 0.
        build: Makes the classifier of a new run, unless the user passed their own.
        defaults: The settings of a search. Without them, those that suit the data.
        rival: As in `kc.train`.
        features: The folder for a frozen backbone's features, if not the run's own.
        start: The run whose weights a new one starts from.
    """

    data: Data
    folder: RunFolder
    arguments: Arguments
    seed: int | None
    build: Callable[[Settings], keras.Model]
    defaults: Settings | None = None
    strategy: tf.distribute.Strategy = field(default_factory=tf.distribute.get_strategy)
    callbacks: Sequence[keras.callbacks.Callback] = ()
    verbose: bool = False
    rival: bool | None = False
    features: Path | None = None
    start: Start | None = None

    @cached_property
    def own_model(self) -> keras.Model | None:
        model = self.arguments.get("model")
        return model if isinstance(model, keras.Model) else None

    def run(self, resume: bool, overwrite: bool = False) -> Run:
        with ExitStack() as stack:
            stack.enter_context(strategies.reporting_lost_workers(self.strategy))
            if strategies.is_chief(self.strategy):
                stack.enter_context(self.folder.locked())
            record, checkpoint = self._starting_point(self._is_resuming(resume, overwrite))
            self._check_workers_agree(record)
            if self.verbose:
                say(str(self.data))
                if self.start:
                    self.start.report()
            keras.utils.set_random_seed(record.seed)
            model = self._model(record.settings, is_new=checkpoint is None)
            features = self.features or self.folder.features_folder
            if not strategies.is_chief(self.strategy):
                features = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            elif overwrite:
                shutil.rmtree(features, ignore_errors=True)
            diverged = self._fit(model, record, checkpoint, features)
            scoring = Scoring(self.data, features, self.build, self.rival, self.verbose)
            return self._finish(record, diverged, scoring)

    def _fit(
        self,
        model: keras.Model,
        record: Record,
        checkpoint: list[np.ndarray] | None,
        features: Path,
    ) -> bool:
        """Runs the stages that are left, and returns whether the loss diverged."""
        settings, data = record.settings, self._sized_data(model, record.settings)
        augment = augmentation_of(settings, self.arguments)
        for stage in stages_from(settings, len(record.history)):
            store = None
            if settings.backbone and not stage.fine_tunes:
                store = FeatureStore(features, model, self.verbose, settings.start_from)
            if store and not record.history:
                self._start_head(model, store, data, record)
            fitting = Fitting(
                model, data, self.folder, record, augment, self.strategy, stage, store
            )
            fitting.keeper.seen = None if record.history else self._seen()
            try:
                if checkpoint is not None:
                    fitting.keeper.restore(checkpoint)
                    checkpoint = None
                fitting.fit(self.callbacks, self.verbose)
            finally:
                fitting.release()
            if fitting.keeper.diverged:
                return True
        return False

    def _start_head(
        self, model: keras.Model, store: FeatureStore, data: Data, record: Record
    ) -> None:
        """From a linear model, but for the classes that keep their capsules."""
        if self.start:
            probe, kept = quick_probe(store, data.train, record.settings), self.start.kept
        else:
            probe, kept = linear_probe(store, data, record.settings), [False]
        start_as_linear(
            model.layers[-2], *probe, task_of(data.train).neutral_sum, record.seed, kept
        )

    def _seen(self) -> Seen:
        return Seen(marks(self.data.train), self.start.learnt if self.start else np.empty(0, "u8"))

    def _sized_data(self, classifier: keras.Model, settings: Settings) -> Data:
        if not (settings.backbone or settings.start_from):
            return self.data
        sized = partial(MODALITIES[self.data.kind].sized_for, classifier)
        validation = self.data.validation and sized(self.data.validation)
        return replace(self.data, train=sized(self.data.train), validation=validation)

    def _is_resuming(self, resume: bool, overwrite: bool) -> bool:
        folder = self.folder
        if resume and overwrite:
            raise InputError("A run cannot be both resumed and overwritten. Choose one.")
        if not (resume or overwrite) and any(file.exists() for file in folder.files):
            raise FileExistsError(
                f"{folder.path} already holds a run. Choose another folder, or pass --resume to "
                "continue it or --overwrite to replace it (`resume=True`, `overwrite=True`)."
            )
        return resume and folder.can_resume

    def _starting_point(self, resuming: bool) -> tuple[Record, list[np.ndarray] | None]:
        data, arguments, path = self.data, self.arguments, self.folder.path
        if resuming:
            checkpoint, stored = self.folder.read_checkpoint()
            is_own = stored.settings.model == OWN_MODEL and not stored.settings.start_from
            if is_own and self.own_model is None:
                raise InputError(f"{path} has a model of your own. Pass it as `model`.")
            record = records.resumed_record(stored, data, arguments, self.seed, path)
        else:
            defaults = self.start.settings() if self.start else self.defaults
            defaults = defaults or records.default_settings(data, arguments)
            settings = defaults.with_arguments(arguments, data.kind)
            checkpoint, record = None, records.new_record(data, settings, self.seed or 0)
        if optimizer := optimizers.users_optimizer(self.own_model):
            if not resuming:
                optimizers.check_not_spent(optimizer)
            rate = optimizers.constant_rate(optimizer)
            record.settings = replace(record.settings, learning_rate=rate)
        return record, checkpoint

    def _model(self, settings: Settings, is_new: bool) -> keras.Model:
        with self.strategy.scope(), precision_of(settings.precision):
            model = self.own_model or (self.build(settings) if is_new else self.folder.read_model())
        classifier = classifier_of(model)
        check_model_fits(classifier, self._sized_data(classifier, settings))
        if _holds_users_code(self.arguments):
            check_reloads(classifier)
        if is_new:
            MODALITIES[self.data.kind].adapt(classifier, self.data.train.inputs)
        return model

    def _check_workers_agree(self, record: Record) -> None:
        mine = {
            "data": record.data_fingerprint,
            "seed": record.seed,
            "count of finished epochs": len(record.history),
            **record.settings.as_json(record.kind),
        }
        first, *others = strategies.exchange(self.strategy, mine)
        if differing := [name for name in first if any(o[name] != first[name] for o in others)]:
            raise InputError(
                f"The workers differ in their {', '.join(differing)}. Give each the same command "
                "and data and, to resume, the chief's run folder or a copy of it."
            )

    def _finish(self, record: Record, diverged: bool, scoring: Scoring) -> Run:
        folder = self.folder
        if diverged:
            cause = f"The loss became NaN or infinite in epoch {len(record.history) + 1}"
            remedy = "Try a lower learning rate."
            if not record.history:
                raise InputError(f"{cause}, before any model was kept. {remedy}")
            warnings.warn(
                f"{cause}, so training stopped. The model of epoch {record.best_epoch} is kept. "
                f"{remedy}",
                stacklevel=4,
            )
        record.status = "diverged" if diverged else "finished"
        if strategies.is_chief(self.strategy):
            results = scoring.scored(record, folder)
            with folder.updating() as staged:
                staged.write_results(results)
            record = results.record
        chiefs = json.dumps(strategies.exchange(self.strategy, record.as_json())[0])
        return Run(folder.path, _record=parse_record(chiefs.encode(), folder.record_file))


def _holds_users_code(arguments: Arguments) -> bool:
    """The named builders and our own layers are known to reload."""
    given = (arguments.get(name) for name in ("model", "routing"))
    modules = (type(each).__module__ for each in given if isinstance(each, keras.Layer))
    return any(not module.startswith("keras_capsules.layers.") for module in modules)
