"""The one path that starts a run, whether it is new, resumed or a search's trial."""

import json
import platform
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from keras_capsules._errors import InputError
from keras_capsules._version import __version__
from keras_capsules.callbacks import monitoring
from keras_capsules.training import configs
from keras_capsules.training.checkpoint import Checkpoint
from keras_capsules.training.distribute import strategies
from keras_capsules.training.fitting import fit
from keras_capsules.training.randomness import keeping_callers_generators
from keras_capsules.training.runs.folder import RunFolder, TrainingState
from keras_capsules.training.runs.record import Record, parse_record
from keras_capsules.training.runs.stored import StoredRun
from keras_capsules.training.settings import Settings
from keras_capsules.training.task import Task

OTHER_DATA_ADVICE = (
    "Resume with the original data, and repeat any flags that it was loaded with. If those are "
    "unchanged, the data now reads differently: train again into another folder."
)


@dataclass(frozen=True)
class Job:
    """A run to start.

    Attributes:
        seed: `None` is the folder's when resuming, and otherwise 0.
        defaults: The settings of a search. Without them, the task's.
        home: The task's, if that is not the run's own folder.
    """

    task: Task
    folder: RunFolder
    seed: int | None
    defaults: Settings | None = None
    home: Path | None = None
    strategy: tf.distribute.Strategy = field(default_factory=tf.distribute.get_strategy)
    callbacks: Sequence[keras.callbacks.Callback] = ()

    @keeping_callers_generators()
    def run(self, resume: bool, overwrite: bool = False) -> StoredRun:
        task = self.task
        with strategies.reporting_lost_workers(self.strategy), self._workplace() as folder:
            task.home = self.home or folder.path
            is_resuming = _is_resuming(self.folder, resume, overwrite)
            state = folder.read_checkpoint() if is_resuming else None
            record = self._new_record() if state is None else self._resumed_record(folder)
            self._check_workers_agree(record)
            task.introduce()
            keras.utils.set_random_seed(record.seed)
            with self.strategy.scope():
                model = task.model_for(record.settings, folder if state else None)
            task.prepare(model, record)
            if state and task.own_model:
                if (then := state.notes.get("config")) is None:
                    then = configs.in_format_6(model, folder, record, bool(self.callbacks))
                configs.check_unchanged(then, configs.config_of(model), self.folder.path)
            record.status = "finished" if self._fit(model, folder, record, state) else "diverged"
            task.finish(run := task.opened(folder, record))
            with folder.updating() as staged:
                run.write_results(staged)
            folder.clear_caches()
            chiefs = json.dumps(strategies.exchange(self.strategy, record.as_json())[0])
        if folder is self.folder:
            return run
        # A worker may not see the chief's folder, so it is given the record.
        chiefs_record = parse_record(chiefs.encode(), self.folder.record_file, type(record))
        return task.opened(self.folder, chiefs_record)

    @contextmanager
    def _workplace(self) -> Iterator[RunFolder]:
        """The chief works in the run's folder, and any other worker in a copy of it."""
        if strategies.is_chief(self.strategy):
            with self.folder.locked():
                yield self.folder
        else:
            with tempfile.TemporaryDirectory() as scratch:
                self.folder.copy_to(copy := self.folder.at(Path(scratch)))
                yield copy

    def new_settings(self) -> Settings:
        task = self.task
        choosing = [k for k in ("monitor", "mode", "patience") if task.arguments.get(k) is not None]
        if choosing and task.data.validation is None:
            raise InputError(
                f"`{choosing[0]}` chooses an epoch on validation data, and there is none. Leave it "
                "out, or hold some data out (--validation-split, or `validation=`)."
            )
        return task.new_settings(self.defaults or task.default_settings(self.folder.path))

    def _new_record(self) -> Record:
        task, settings = self.task, self.new_settings()
        return task.run_type.record_type(
            task=task.name,
            kind=task.kind,
            **task.describe_data(),
            settings=settings,
            seed=self.seed or 0,
            versions=software_versions(),
            status="training",
            best_epoch=0,
            metrics={},
            reports={},
            rivals={},
            history=[],
            trials=[],
        )

    def _resumed_record(self, folder: RunFolder) -> Record:
        """The stored record, perhaps with more epochs. Any other difference is refused."""
        task, path = self.task, self.folder.path
        other_data = InputError(
            f"Cannot resume {path}: the data or its split differs. {OTHER_DATA_ADVICE}"
        )
        if (record := folder.record_to_resume(Record)) is None or record.task != task.name:
            raise other_data
        record = folder.record_to_resume(task.run_type.record_type) or record
        settings = record.settings.with_arguments(task.arguments, record.kind)
        then = record.settings.as_json(record.kind) | {"seed": record.seed}
        seed = record.seed if self.seed is None else self.seed
        now = settings.as_json(record.kind) | {"seed": seed}
        then["epochs"] = max(then["epochs"], now["epochs"])
        configs.check_unchanged(then, now, path)
        task.match(folder, record.data_fingerprint)
        described = task.describe_data()
        if described["data_fingerprint"] != record.data_fingerprint:
            raise other_data
        return replace(record, settings=settings, loading=described["loading"])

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

    def _fit(
        self, model: keras.Model, folder: RunFolder, record: Record, state: TrainingState | None
    ) -> bool:
        """Runs the stages that are left, and returns whether the loss stayed finite."""
        with (
            configs.noting_changes(self.task.own_model) as config,
            closing(self.task.stages(model, record, self.strategy)) as stages,
        ):
            for stage in stages:
                checkpoint = Checkpoint(
                    folder, record, stage, self.strategy, self.callbacks, config
                )
                if state is not None:
                    checkpoint.restore(state)
                    state = None
                with monitoring(model, self.callbacks):
                    fit(checkpoint, self.task.verbose)
                if checkpoint.diverged:
                    _report_divergence(record, stage.fault())
                    return False
        return True


def software_versions() -> dict[str, str]:
    ours = {"keras_capsules": __version__, "python": platform.python_version()}
    return ours | {module.__name__: module.__version__ for module in (keras, tf, np)}


def _is_resuming(folder: RunFolder, resume: bool, overwrite: bool) -> bool:
    if resume and overwrite:
        raise InputError("A run cannot be both resumed and overwritten. Choose one.")
    taken = next(filter(Path.exists, folder.files), None)
    if taken and not overwrite and not (folder.checkpoint_file.exists() or folder.can_resume):
        raise FileExistsError(
            f"A run would replace {taken}. Choose another folder, or pass --overwrite "
            "(`overwrite=True`)."
        )
    if taken and not (resume or overwrite):
        raise FileExistsError(
            f"{folder.path} already holds a run. Choose another folder, or pass --resume to "
            "continue it or --overwrite to replace it (`resume=True`, `overwrite=True`)."
        )
    return resume and folder.can_resume


def _report_divergence(record: Record, fault: str | None) -> None:
    cause = f"The loss became NaN or infinite in epoch {len(record.history) + 1}"
    remedy = fault or (
        "Try a lower learning rate, and check the data for values that are not finite."
    )
    if not record.history:
        raise InputError(f"{cause}, before any model was kept. {remedy}")
    warnings.warn(
        f"{cause}, so training stopped. The model of epoch {record.best_epoch} is kept. {remedy}",
        stacklevel=6,
    )
