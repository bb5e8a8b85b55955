"""Any compiled model on the user's own batches, with its own losses, metrics and optimiser."""

import math
import re
from collections import deque
from collections.abc import Generator, Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import repeat
from pathlib import Path
from typing import Any, ClassVar, Literal

import keras
import numpy as np
import tensorflow as tf

from keras_capsules._errors import InputError, check_choice
from keras_capsules.data.batching.batches import Batches, check_restarts, fingerprint, read_batches
from keras_capsules.models.endpoints import named_outputs
from keras_capsules.training.adapting import adapt_first_layers
from keras_capsules.training.distribute.replicas import count_rows
from keras_capsules.training.distribute.strategies import Strategy
from keras_capsules.training.passes import Passes
from keras_capsules.training.runs.folder import RunFolder
from keras_capsules.training.runs.model_files import custom_objects, load_model
from keras_capsules.training.runs.record import Record
from keras_capsules.training.runs.stored import StoredRun
from keras_capsules.training.settings import OWN_MODEL, Checks, Settings, Stored
from keras_capsules.training.statistics import SpreadSample, normalizations
from keras_capsules.training.steps import Logs, as_numbers, overrides, step_of, tracked_results
from keras_capsules.training.task import Stage, Task
from keras_capsules.training.trying import (
    build,
    check_compiled,
    check_twin,
    first_logs,
    target_fault,
)

_DEFAULT_EPOCHS = 10
# By how a metric's name ends. Dice is left out, since Keras's own is a loss.
_MODES = {
    "min": re.compile(r"(.*_)?(loss|error|crossentropy|mae|mse|rmse|mape)"),
    "max": re.compile(r"(.*_)?(accuracy|acc|auc|precision|recall|f1|f1_score|r2_score|iou|io_u)"),
}


def mode_of(metric: str) -> str:
    """Whether its best value is the `"max"` or the `"min"`, or `""` if its name does not say."""
    return next((mode for mode, names in _MODES.items() if names.fullmatch(metric)), "")


@dataclass(frozen=True, kw_only=True)
class CustomSettings(Settings):
    mode: Literal["", "max", "min"] = ""

    elsewhere = "applies only to data from `kc.data.load`. Leave it out."
    checks: ClassVar[Checks] = Settings.checks | {
        "mode": partial(check_choice, choices=("max", "min"))
    }

    @property
    def direction(self) -> str:
        return self.mode


@dataclass(kw_only=True)
class CustomRecord(Record):
    settings: Stored[CustomSettings]


class CustomRun(StoredRun):
    record_type: ClassVar[type[Record]] = CustomRecord
    # The user's losses and metrics, where this process has trained the run.
    objects: Mapping[str, Any] = {}

    def predict(self, inputs: Any) -> dict[str, Any]:
        if not isinstance(inputs, tf.data.Dataset):
            count = len(getattr(self.model, "inputs", ()))  # A subclassed model does not say.
            inputs = as_tensors(inputs, count > 1 if count else isinstance(inputs, tuple))
        return named_outputs(self.model, self.model.predict(inputs, verbose=0))

    @cached_property
    def _compiled(self) -> keras.Model:
        with self.reading():
            return load_model(self.folder.model_file, dict(self.objects))

    def evaluate(self, data: Any, options: dict[str, Any]) -> dict[str, Any]:
        return self.own_metrics(batches_to_score(data, options))

    def own_metrics(self, batches: tf.data.Dataset) -> Logs:
        """The loss and the metrics that the model was compiled with."""
        model = check_compiled(self._compiled)
        first_logs(model, next(iter(batches), None), batches.element_spec, "data")
        step = step_of(model, "test_step", batches.element_spec, tf.distribute.get_strategy())
        found = as_numbers(step.over(batches))
        check_restarts(batches)
        if math.isnan(found.get("loss", 0)) and (fault := target_fault(model, batches, "data")):
            raise InputError(fault)
        return found

    def without_each_batch(self, batches: Any, whole: Logs) -> dict[str, np.ndarray]:
        """The `whole` metrics without each batch in turn, or NaN if one does not add up."""
        model, strategy = self._compiled, tf.distribute.get_strategy()
        step, found = step_of(model, "test_step", batches.element_spec, strategy), []
        for batch in batches:
            logs = as_numbers(step.over([batch]))
            found.append(
                (int(count_rows(batch)), logs, [x.numpy() for x in model.metrics_variables])
            )
        rows, each, states = zip(*found, strict=True)
        totals = [np.sum(parts, axis=0) for parts in zip(*states, strict=True)]

        def results(less: Any) -> Logs:
            for variable, total, part in zip(model.metrics_variables, totals, less, strict=False):
                variable.assign(total - part)
            return as_numbers(tracked_results(model))

        # A metric such as the AUC is no mean over the batches, but the counts that it keeps add up.
        counted, left = results(repeat(0)), list(map(results, states))
        sizes, without = np.array(rows), {}
        for name, value in whole.items():
            sums = sizes * [logs[name] for logs in each]
            if math.isclose(sums.sum() / sizes.sum(), value, rel_tol=1e-5):
                without[name] = (sums.sum() - sums) / np.maximum(sizes.sum() - sizes, 1)
            else:
                adds_up = math.isclose(counted.get(name, math.nan), value, rel_tol=1e-4)
                without[name] = np.where(adds_up, [x.get(name, math.nan) for x in left], math.nan)
        return without


class CustomStage(Stage):
    def __init__(
        self, model: keras.Model, data: Batches, passes: Passes, epochs: int, strategy: Strategy
    ) -> None:
        self.model, self.data, self.passes, self.epochs = model, data, passes, range(epochs)
        self.steps = data.steps_per_epoch or max(0, int(data.train.cardinality())) or None
        self.spec, self.latest = data.train.element_spec, deque[Any]((), model.steps_per_execution)
        self.is_sampled = bool(normalizations(model))
        if data.validation is not None:
            self.test_step = step_of(model, "test_step", data.validation.element_spec, strategy)

    def batches(self, epoch: int) -> Generator[Any, None, None]:
        self.spread, self.is_last = SpreadSample(epoch), epoch == self.epochs[-1]
        with closing(self.passes.next_epoch()) as batches:
            for batch in batches:
                self.latest.append(batch)
                if self.is_sampled:
                    self.spread.add(batch)
                yield batch

    def skip_to(self, epoch: int) -> None:
        self.passes.skip(epoch if epoch in self.epochs else 0)

    def first_batch(self) -> Any:
        return self.passes.first_batch

    def sample(self) -> Iterable[Any]:
        return self.spread.batches

    def validate(self) -> Logs:
        data = self.data
        found = {} if data.validation is None else self.test_step.over(data.validation)
        # Before the last epoch, the next pass over `train` shows whether it starts again.
        is_done = self.is_last and not data.steps_per_epoch
        check_restarts(data.train if is_done else None, data.validation)
        return found

    def fault(self) -> str | None:
        held_out = () if self.data.validation is None else self.data.validation
        fault = target_fault(self.model, self.latest, "train")
        return fault or target_fault(self.model, held_out, "validation")

    def describe(self, first_epoch: int, devices: str) -> str:
        return (
            f"{'Resuming' if first_epoch else 'Training'} {self.model.name} "
            f"({self.model.count_params():,} weights) on {devices}"
            + (f": {self.steps:,} batches an epoch." if self.steps else ".")
        )


class Custom(Task):
    name, run_type, settings_type = "custom", CustomRun, CustomSettings
    data: Batches

    @classmethod
    def suits(cls, data: Any) -> bool:
        return isinstance(data, Batches)

    @cached_property
    def passes(self) -> Passes:
        return Passes(self.data)

    def default_settings(self, out: Path) -> Settings:
        given = CustomSettings.checked(self.arguments)
        if given.get("model") != OWN_MODEL:
            raise InputError(
                "Batches train a model of your own, so pass a compiled Keras model as `model`. For "
                "one of our classifiers, read the data with `kc.data.load`."
            )
        monitor = given.get("monitor", "loss")
        mode: Any = mode_of(monitor)
        return CustomSettings(model=OWN_MODEL, epochs=_DEFAULT_EPOCHS, monitor=monitor, mode=mode)

    def describe_data(self) -> dict[str, Any]:
        found = {"source": "batches", "data_fingerprint": fingerprint(self.data)}
        return {**found, "loading": {}, "examples": {}}

    def prepare(self, model: keras.Model, record: Record) -> None:
        super().prepare(model, record)
        if not record.history:
            adapt_first_layers(model, self.data.train)

    def check(self, model: keras.Model, settings: CustomSettings) -> None:
        """Tries the model on a batch of each split, so that no mistake waits for an epoch's end."""
        if not model.compiled or model.optimizer is None:
            raise InputError(
                "The model is not compiled. Call `model.compile(optimizer, loss, metrics=[...])`."
            )
        data, first = self.data, self.passes.first_batch
        splits = {"validation": data.validation, "test": data.test}
        held_out = {role: split for role, split in splits.items() if split is not None}
        if overrides(model, "train_step") and not held_out:
            # Its own step may be all that can compute its loss, and nothing is to be scored.
            build(model, first, data.train.element_spec)
            check_twin(model, None)
            return
        logged = first_logs(model, first, data.train.element_spec, "train")
        for role, split in held_out.items():
            first_logs(model, next(iter(split), None), split.element_spec, role)
        if settings.monitor not in logged:
            raise InputError(
                f"`monitor` is {settings.monitor!r}, but the model logs {', '.join(logged)}. "
                "Choose one of those, or compile it with that metric."
            )
        if not settings.mode:
            raise InputError(
                f'Say whether a higher {settings.monitor} is better, with `mode="max"`, or a lower '
                'one, with `mode="min"`.'
            )
        check_twin(model, first, is_needed=data.test is not None)

    def stages(
        self, model: keras.Model, record: Record, strategy: Strategy
    ) -> Generator[Stage, None, None]:
        yield CustomStage(model, self.data, self.passes, record.settings.epochs, strategy)

    def opened(self, folder: RunFolder, record: Record | None = None) -> StoredRun:
        run = super().opened(folder, record)
        assert isinstance(run, CustomRun)
        run.objects = custom_objects(self.own_model) if self.own_model else {}
        return run

    def finish(self, run: CustomRun) -> None:
        record = run.record
        validated = {k: v for k, v in record.metrics.items() if k.startswith("validation_")}
        if validated:
            record.reports["validation"] = {k.partition("_")[2]: v for k, v in validated.items()}
        if self.data.test is not None:
            record.reports["test"] = run.own_metrics(self.data.test)
            record.metrics |= {f"test_{k}": v for k, v in record.reports["test"].items()}


def batches_to_score(data: Any, options: dict[str, Any]) -> tf.data.Dataset:
    if given := [name for name, value in options.items() if value is not None]:
        raise InputError(f"`{min(given)}` does not apply to batches. Leave it out.")
    return read_batches(data)


def as_tensors(inputs: Any, are_several: bool) -> Any:
    """A list is one input's rows, unless the model has several inputs."""
    if isinstance(inputs, Mapping):
        return {name: as_tensors(x, isinstance(x, tuple)) for name, x in inputs.items()}
    if are_several and isinstance(inputs, list | tuple):
        return [as_tensors(x, isinstance(x, tuple)) for x in inputs]
    is_text = not tf.is_tensor(inputs) and (inputs := np.asarray(inputs)).dtype.kind in "OSU"
    return tf.constant(inputs.tolist(), tf.string) if is_text else inputs
