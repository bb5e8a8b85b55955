"""Classification as a task on the core."""

import tempfile
import warnings
from collections.abc import Callable, Generator
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_capsules._console import say
from keras_capsules._errors import InputError, check_choice
from keras_capsules.classification.advice import faults, suggestions
from keras_capsules.classification.assessment import answerable
from keras_capsules.classification.backbone import BackboneTrainer
from keras_capsules.classification.calibration import FEWEST_EXAMPLES, Calibration
from keras_capsules.classification.classifier import Classifier
from keras_capsules.classification.familiarity import Pooled
from keras_capsules.classification.labelling import Labelling
from keras_capsules.classification.measures import MONITORS
from keras_capsules.classification.outputs import Outputs, rows_of
from keras_capsules.classification.own_split import data_to_resume
from keras_capsules.classification.record import (
    EXAMPLES_FILE,
    FEATURES_FOLDER,
    LABELLINGS,
    VALIDATED_FILE,
    ClassifierRecord,
    Seen,
)
from keras_capsules.classification.rocket import RocketTrainer
from keras_capsules.classification.settings import ClassifierSettings
from keras_capsules.classification.stage import ClassifierStage, RefitStage
from keras_capsules.classification.start import Start
from keras_capsules.classification.trainer import Trainer
from keras_capsules.data.examples import Examples, fingerprint
from keras_capsules.data.loaded import Data, describe_splits, on_every_row, splits_of
from keras_capsules.data.seen import hashes_of, without_copies
from keras_capsules.models.controls import is_pooled, varied
from keras_capsules.models.head import head_of
from keras_capsules.models.names import named_model
from keras_capsules.models.parts import classifier_of
from keras_capsules.models.rocket.builder import untrained_copy
from keras_capsules.training.distribute.strategies import Strategy
from keras_capsules.training.fitting import precision_of
from keras_capsules.training.job import Job
from keras_capsules.training.optimizers import constant_rate, users_optimizer
from keras_capsules.training.runs.folder import RunFolder
from keras_capsules.training.runs.model_files import load_model, reloaded
from keras_capsules.training.settings import OWN_MODEL, Arguments
from keras_capsules.training.task import Stage, Task


@dataclass
class Classification(Task):
    name, run_type, settings_type = "classification", Classifier, ClassifierSettings
    data: Data
    # Makes a new run's model in place of the named builder, as a search's trial does.
    builder: Callable[[], keras.Model] | None = None
    # What is computed from the data, and shared with the task's copies.
    memory: dict[Any, Any] = field(default_factory=dict)
    # Examples that hold all of the data's, and whose features other runs in `home` will need.
    pool: Examples | None = None
    _start: Start | None = None
    _stage_type: type[ClassifierStage] = ClassifierStage
    # The hashes of what the runs that this one started from were trained on.
    inherited = np.empty(0, "u8")

    @classmethod
    def suits(cls, data: Any) -> bool:
        return isinstance(data, Data) and data.train.multi_label == LABELLINGS[cls.name].multi_label

    @property
    def labelling(self) -> Labelling:
        return LABELLINGS[self.name]

    def trainer(self, backbone: str | None) -> Trainer:
        usual = RocketTrainer if self.data.kind == "signal" else Trainer
        given = self.data, self.arguments, self.verbose, self.home / FEATURES_FOLDER, self.memory
        return (BackboneTrainer if backbone else usual)(*given, self.pool)

    def default_settings(self, out: Path) -> ClassifierSettings:
        if not (path := ClassifierSettings.checked(self.arguments).get("start_from")):
            return self._defaults_for(self.arguments)
        self._start = start = Start(Path(path), out, self.data, self.arguments)
        self.data, self.inherited = start.data, start.old.learnt
        return start.settings(self._defaults_for)

    def _defaults_for(self, arguments: Arguments) -> ClassifierSettings:
        given = ClassifierSettings.checked(arguments)
        monitor = check_choice("monitor", given.get("monitor", self.labelling.monitor), MONITORS)
        trainer = self.trainer(given.get("backbone"))
        suited = trainer.defaults(given)
        named = (
            None if suited["model"] == OWN_MODEL else named_model(suited["model"], self.data.kind)
        )
        takes = named.defaults if named else {}
        suited.setdefault(
            "learning_rate", (named and named.learning_rate) or trainer.modality.learning_rate
        )
        suited["sizes"] = {k: v for k, v in suited.get("sizes", {}).items() if k in takes}
        precision = keras.config.dtype_policy().name
        return ClassifierSettings(
            routing=takes.get("routing"),
            coupling_gradient="auto",
            monitor=monitor,
            precision=precision,
            **suited,
        )

    def new_settings(self, defaults: ClassifierSettings) -> ClassifierSettings:
        settings = defaults.with_arguments(self.arguments, self.kind)
        optimizer = users_optimizer(self.own_model)
        return replace(settings, learning_rate=constant_rate(optimizer)) if optimizer else settings

    def describe_data(self) -> dict[str, Any]:
        data = self.data
        return {
            "source": data.source,
            "data_fingerprint": fingerprint(data.train, data.validation),
            "loading": data.arguments,
            "class_names": data.class_names,
            "reading": data.train.schema,
            "thresholds": self.labelling.neutral_thresholds(len(data.class_names)),
            **describe_splits(data),
        }

    def match(self, folder: RunFolder, fingerprint: str) -> None:
        self.data = data_to_resume(self.data, fingerprint, folder)
        self.inherited = Seen.inherited_in(folder)

    def introduce(self) -> None:
        if self.verbose:
            say("\n".join(map(str, filter(None, [self.data, self._start]))))

    def model_for(
        self, settings: ClassifierSettings, resumed: RunFolder | None = None
    ) -> keras.Model:
        if self.own_model or (settings.model == OWN_MODEL and not settings.start_from):
            return super().model_for(settings)
        with precision_of(settings.precision):
            if resumed is None:
                return self._new_model(settings)
            file = resumed.path / VALIDATED_FILE if settings.refit else resumed.model_file
            return load_model(file)

    def _new_model(self, settings: ClassifierSettings) -> keras.Model:
        if self.builder:
            return self.builder()
        if self._start:
            return self._start.model(settings)
        routing = self.arguments.get("routing") or settings.routing
        build = self.trainer(settings.backbone).builder(settings)
        if settings.given_gradient is not None:  # A builder need not take it.
            build = partial(build, coupling_gradient=settings.given_gradient)
        built = build(routing=routing, **settings.sizes)
        model = varied(built, settings.iterations, settings.pooled, self.labelling.activation)
        model.revision = getattr(built, "revision", None)
        return model

    def prepare(self, model: keras.Model, record: ClassifierRecord) -> None:
        super().prepare(model, record)
        classifier = classifier_of(model)
        given = (self.arguments.get(name) for name in ("model", "routing"))
        modules = (type(each).__module__ for each in given if isinstance(each, keras.Layer))
        # The named builders and our own layers are known to reload.
        if any(not module.startswith("keras_capsules.layers.") for module in modules):
            reloaded(classifier)
        if not record.history:
            self.trainer(None).adapt(classifier)

    def check(self, model: keras.Model, settings: ClassifierSettings) -> None:
        classifier = classifier_of(model)
        data, other_way = self.data, "To train it as it is, use `kc.data.from_batches`."
        if any(len(getattr(classifier, ends, ())) > 1 for ends in ("inputs", "outputs")):
            raise InputError(
                f"A classifier has one input and one output, unlike this model. {other_way}"
            )
        trainer = self.trainer(settings.backbone)
        for split in splits_of(data).values():
            trainer.modality.check_fit(
                classifier, trainer.sized(classifier, settings, split).inputs
            )
        if settings.refit and (settings.start_from or not data.validation):
            raise InputError(
                "`refit` trains a new model on the validation data too, so it needs some, and "
                "cannot go with `start_from`. Leave it out."
            )
        if classifier.output_shape[1:] != (len(data.class_names),):
            raise InputError(
                f"The model must return one score for each of the {len(data.class_names)} classes, "
                f"but its output has shape {classifier.output_shape}. End it with that many "
                f"capsules and CapsuleLength. {other_way}"
            )
        if is_pooled(classifier) and settings.reconstruction:
            raise InputError(
                "A pooled model has no capsules to decode. Leave out `reconstruction`."
            )
        is_softmax = getattr(classifier.layers[-1], "activation", None) is keras.activations.softmax
        if is_pooled(classifier) and is_softmax and self.labelling.multi_label:
            raise InputError(
                'An example can have several labels, so give `pooled` `activation="sigmoid"`.'
            )
        if routing := head_of(classifier).routing:
            routing.check_as_class_layer(self.labelling.multi_label)

    def stages(
        self, model: keras.Model, record: ClassifierRecord, strategy: Strategy
    ) -> Generator[Stage, None, None]:
        settings = record.settings
        learnt = on_every_row(self.data).train if settings.refit else self.data.train
        seen = Seen(hashes_of(learnt), self.inherited)
        policy = model.dtype_policy if settings.model == OWN_MODEL else settings.precision
        kept = self._start.kept if self._start else None
        configs = self.trainer(settings.backbone).stages(model, record, kept)
        while True:
            with strategy.scope(), precision_of(policy):  # A stage may make layers.
                config = next(configs, None)
            if config is None:
                return
            stage = self._stage_type(model, config, self.data, record, seen, strategy)
            try:
                yield stage
            finally:
                stage.release()

    def finish(self, run: Classifier) -> None:
        (self._refit if run.record.settings.refit else self._judge)(run)
        (run.folder.path / EXAMPLES_FILE).unlink(missing_ok=True)

    def _judge(self, run: Classifier) -> None:
        record, data = run.record, self.data
        trainer = self.trainer(record.settings.backbone)
        splits = {role: x for role in ("validation", "test") if (x := getattr(data, role))}
        outputs = {role: trainer.outputs(run, split, role) for role, split in splits.items()}
        self._calibrate(trainer, run, outputs.get("validation", {}))
        # Each epoch clears the reports, so a test report that is still there is of this model.
        if data.test or "test" not in record.reports:
            record.examples, record.duplicates = describe_splits(data).values()
        record.reports |= {role: run.report(split, outputs[role]) for role, split in splits.items()}
        run.test_scores = outputs.get("test", {}).get("scores")
        tested: dict[str, Any] = dict(record.reports.get("test", {}))
        record.metrics |= {f"test_{name}": tested[name] for name in MONITORS if name in tested}
        if self.rival is not False and splits:
            record.rivals |= trainer.rivals(run, bool(self.rival))

    def _refit(self, run: Classifier) -> None:
        """The validation data judges the model that never saw it, and the test data the refit."""
        record, validated = run.record, run.validated
        validated.seen = Seen(hashes_of(self.data.train), self.inherited)
        replace(self, data=replace(self.data, test=None))._judge(validated)
        whole = replace(self, data=on_every_row(self.data))
        if self.verbose:
            say(
                f"Training again, on all {len(whole.data.train):,} examples. The validation scores "
                "are those of the first model, which never saw that data."
            )
        run.model, run.is_refitted = whole._trained_like(validated), True
        run.calibration = validated.calibration
        if run.calibration:  # Only models of signals are trained again, and those are pooled.
            references = Pooled.of(whole.trainer(None).references(run))
            run.calibration = replace(run.calibration, references=references)
        replace(whole, verbose=False)._judge(run)
        record.examples |= {
            "train": len(self.data.train),
            "validation": len(self.data.validation or ()),
        }

    def _trained_like(self, validated: Classifier) -> keras.Model:
        """A new model like the run's, after as many epochs on this data as were best for it."""
        record, build = validated.record, cache(partial(untrained_copy, validated.model))
        settings = replace(record.settings, epochs=record.best_epoch, patience=0, refit=False)
        task = replace(self.as_trial(), arguments={}, builder=build, _stage_type=RefitStage)
        with tempfile.TemporaryDirectory() as scratch:
            Job(task, validated.folder.at(Path(scratch)), record.seed, settings).run(resume=False)
        return build()  # The job made it, under its own seed.

    def _calibrate(self, trainer: Trainer, run: Classifier, outputs: Outputs) -> None:
        """A run that is calibrated already stays so, unless that gives its examples away."""
        held = self.data.validation
        held = held and answerable(without_copies(replace(held, rows=np.arange(len(held)))))
        is_done = run.calibration and (run.calibration.is_pooled or not run.capsules_reveal)
        if not is_done and held and len(held) >= FEWEST_EXAMPLES:
            found, references = rows_of(outputs, held.rows), trainer.references(run)
            run.calibration = Calibration.fit(
                run.record.best_epoch, held, found, references, run.capsules_reveal
            )
        elif run.calibration is None and self.verbose:
            say(
                f"With {len(held or ())} different validation examples, the run cannot be "
                "calibrated, so it gives no `confidence` or `unfamiliar`. To add them, run "
                f"`keras-capsules calibrate` with {FEWEST_EXAMPLES} or more new labelled examples."
            )

    def review(self, run: Classifier) -> None:
        if found := " ".join(faults(run, self.data.train)):
            warnings.warn(found, stacklevel=3)
        if self.verbose:
            for suggestion in suggestions(run, self.data.train):
                say(suggestion)


class MultiLabel(Classification):
    name = "multi_label"
