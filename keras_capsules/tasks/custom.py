"""Any compiled model on the user's own batches, with its own losses, metrics and optimiser."""

import re
import warnings
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_capsules._errors import InputError
from keras_capsules.data.batches import (
    Batches,
    check_restarts,
    fingerprint,
    read_batches,
    shapes_of,
)
from keras_capsules.modalities import MODALITIES
from keras_capsules.models.endpoints import named_outputs
from keras_capsules.runs.folder import RunFolder
from keras_capsules.runs.model_files import custom_objects, load_model, reloaded
from keras_capsules.runs.record import Record
from keras_capsules.runs.stored import StoredRun
from keras_capsules.settings import OWN_MODEL, Settings, check_arguments
from keras_capsules.training.checkpoint import as_numbers
from keras_capsules.training.distribute.replicas import count_rows
from keras_capsules.training.distribute.strategies import Strategy
from keras_capsules.training.statistics import sample_size
from keras_capsules.training.steps import evaluation
from keras_capsules.training.task import Logs, Stage, Task

_DEFAULT_EPOCHS = 10
# By how a metric's name ends. Dice is left out, since Keras's own is a loss.
_MODES = {
    "min": re.compile(r"(.*_)?(loss|error|crossentropy|mae|mse|rmse|mape)"),
    "max": re.compile(r"(.*_)?(accuracy|acc|auc|precision|recall|f1|f1_score|r2_score|iou|io_u)"),
}


class CustomRun(StoredRun):
    # The user's losses and metrics, where this process has trained the run.
    objects: Mapping[str, Any] = {}

    def predict(self, inputs: Any) -> dict[str, Any]:
        if not isinstance(inputs, tf.data.Dataset):
            count = len(getattr(self.model, "inputs", ()))  # A subclassed model does not say.
            inputs = _as_tensors(inputs, count > 1 if count else isinstance(inputs, tuple))
        return named_outputs(self.model, self.model.predict(inputs, verbose=0))

    @cached_property
    def _compiled(self) -> keras.Model:
        with self.reading():
            return load_model(self.folder.model_file, dict(self.objects))

    def evaluate(self, data: Any, options: dict[str, Any]) -> dict[str, Any]:
        if options:
            raise InputError(f"`{min(options)}` does not apply to batches. Leave it out.")
        _first_logs(self._compiled, batches := read_batches(data), "data")
        found = evaluation(self._compiled, batches, tf.distribute.get_strategy())()
        check_restarts(batches)
        return as_numbers(found)


class CustomStage(Stage):
    def __init__(self, model: keras.Model, data: Batches, epochs: int, strategy: Strategy) -> None:
        self.model, self.data, self.epochs = model, data, range(epochs)
        self._validate = data.validation is not None and evaluation(
            model, data.validation, strategy
        )
        with strategy.scope():
            if not model.optimizer.built:
                model.optimizer.build(model.trainable_variables)

    def batches(self, first_epoch: int) -> tf.data.Dataset:
        return self.data.train

    def sample(self) -> tf.data.Dataset:
        train = self.data.train
        return train.take(sample_size(int(count_rows(next(iter(train)))), int(train.cardinality())))

    def validate(self) -> Logs:
        found = self._validate() if self._validate else {}
        check_restarts(self.data.train, self.data.validation)
        return found

    def describe(self, first_epoch: int, devices: str) -> str:
        steps = int(self.data.train.cardinality())
        return (
            f"{'Resuming' if first_epoch else 'Training'} {self.model.name} "
            f"({self.model.count_params():,} weights) on {devices}"
            + (f": {steps:,} batches an epoch." if steps > 0 else ".")
        )


class Custom(Task):
    name, run_type = "custom", CustomRun
    data: Batches

    @classmethod
    def suits(cls, data: Any) -> bool:
        return isinstance(data, Batches)

    def default_settings(self, out: Path) -> Settings:
        given = check_arguments(self.arguments)
        if given.get("model") != OWN_MODEL:
            raise InputError(
                "Batches train a model of your own, so pass a compiled Keras model as `model`. For "
                "one of our classifiers, read the data with `kc.data.load`."
            )
        monitor = given.get("monitor", "loss")
        mode: Any = next((mode for mode, names in _MODES.items() if names.fullmatch(monitor)), "")
        return Settings(model=OWN_MODEL, epochs=_DEFAULT_EPOCHS, monitor=monitor, mode=mode)

    def describe_data(self) -> dict[str, Any]:
        found = {"kind": None, "source": "batches", "data_fingerprint": fingerprint(self.data)}
        return {**found, "loading": {}, "examples": {}}

    def prepare(self, model: keras.Model, record: Record) -> None:
        super().prepare(model, record)
        losses = [
            getattr(x, "__name__", type(x).__name__) if callable(x) else str(x)
            for x in keras.tree.flatten(model.loss)
        ]
        if record.history and losses != record.settings.losses:
            raise InputError(
                f"Cannot resume: the loss was {', '.join(record.settings.losses)} and is "
                f"{', '.join(losses)}. Compile the model as before, or train into another folder."
            )
        record.settings = replace(record.settings, losses=losses)
        for modality in MODALITIES.values() if not record.history else ():
            modality.adapt(model, self.data.train)

    def check(self, model: keras.Model, settings: Settings) -> None:
        """Tries the model on a batch of each split, so that no mistake waits for an epoch's end."""
        if not model.compiled or model.optimizer is None:
            raise InputError(
                "The model is not compiled. Call `model.compile(optimizer, loss, metrics=[...])`."
            )
        splits = {role: split for role, split in vars(self.data).items() if split is not None}
        if type(model).train_step is not keras.Model.train_step and len(splits) == 1:
            # Its own step may be all that can compute its loss, and nothing is to be scored.
            _build(model, next(iter(self.data.train))[0], self.data.train.element_spec[0])
            reloaded(model, custom_objects(model))
            return
        logged = [_first_logs(model, split, role) for role, split in splits.items()][0]  # noqa: RUF015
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
        _check_twin(model, next(iter(self.data.train)))

    def stages(
        self, model: keras.Model, record: Record, strategy: Strategy, cache: Path
    ) -> Generator[Stage, None, None]:
        yield CustomStage(model, self.data, record.settings.epochs, strategy)

    def opened(self, folder: RunFolder, record: Record | None = None) -> StoredRun:
        run = super().opened(folder, record)
        assert isinstance(run, CustomRun)
        run.objects = custom_objects(self.own_model) if self.own_model else {}
        return run

    def after_fit(self, settings: Settings, cache: Path) -> Sequence[Callable[[CustomRun], None]]:
        return [self._score]

    def _score(self, run: CustomRun) -> None:
        record, prefix = run.record, "validation_"
        validated = {
            k.removeprefix(prefix): v for k, v in record.metrics.items() if k.startswith(prefix)
        }
        record.reports |= {"validation": validated} if validated else {}
        if self.data.test is not None:
            record.reports["test"] = run.evaluate(self.data.test, {})
            record.metrics |= {f"test_{k}": v for k, v in record.reports["test"].items()}


def _logs(model: keras.Model, batch: Any) -> dict[str, float]:
    """The loss and the metrics of one batch. No variable changes."""
    weights = [(weight, weight) for weight in model.trainable_variables]  # For regularisers.
    with model.distribute_strategy.scope(), keras.StatelessScope(weights, collect_losses=True):
        model.reset_metrics()
        return as_numbers(model.test_step(batch))


def _first_logs(model: keras.Model, batches: tf.data.Dataset, role: str) -> dict[str, float]:
    if (batch := next(iter(batches), None)) is None:
        raise InputError(f"`{role}` has no batches. Check its source and its batch size.")
    try:
        with warnings.catch_warnings():
            # Keras would go on, and pair several inputs by their order alone.
            action: Any = "error" if len(getattr(model, "inputs", ())) > 1 else "ignore"
            warnings.filterwarnings(action, "The structure of `inputs`")
            _build(model, batch[0], batches.element_spec[0])
            return _logs(model, batch)
    except (ValueError, TypeError, KeyError, UserWarning, tf.errors.InvalidArgumentError) as error:
        has_own_step = type(model).train_step is not keras.Model.train_step
        cause = " ".join(
            re.sub(r"\x1b\[\d+m", "", str(error)).partition("Arguments received")[0].split()
        )
        raise InputError(
            f"The batches of `{role}` do not fit the model. They hold "
            f"{shapes_of(batches.element_spec)}{_describe(model)}. Yield `(x, y)` in the model's "
            f"structure{', and give it a `test_step`' * has_own_step}. Keras says: {cause[:400]}"
        ) from error


def _build(model: keras.Model, x: Any, spec: Any) -> None:
    with model.distribute_strategy.scope():
        if not model.built and isinstance(model, keras.Sequential) and spec.dtype != tf.string:
            model.build(tuple(spec.shape))  # A batch would fix the sizes that vary.
        if not model.built:
            model(x)


def _describe(model: keras.Model) -> str:
    if not getattr(model, "inputs", None):
        return ""
    ends = (
        (model.inputs, model.outputs)
        if isinstance(model, keras.Sequential)
        else (model.input, model.output)
    )
    return ", and it takes {} and returns {}".format(*map(shapes_of, ends))


def _check_twin(model: keras.Model, batch: Any) -> None:
    """The run is tested from its file, so that must hold the very losses and metrics."""
    twin = reloaded(model, custom_objects(model))
    with keras.StatelessScope():
        outputs = [keras.tree.flatten(each(batch[0])) for each in (model, twin)]
    ours, theirs = _logs(model, batch), _logs(twin, batch)
    differing = [
        k for k in ours if not np.isclose(ours[k], theirs.get(k, np.inf), 1e-3, equal_nan=True)
    ]
    if differing and all(map(np.array_equal, *outputs)):  # Or the model is random.
        raise InputError(
            f"Once saved and loaded, the model gives another {differing[0]}. Give each loss and "
            "metric of your own a name of its own and, if it is a class, a `get_config`."
        )


def _as_tensors(inputs: Any, are_several: bool) -> Any:
    """A list is one input's rows, unless the model has several inputs."""
    if isinstance(inputs, Mapping):
        return {name: _as_tensors(x, isinstance(x, tuple)) for name, x in inputs.items()}
    if are_several and isinstance(inputs, list | tuple):
        return [_as_tensors(x, isinstance(x, tuple)) for x in inputs]
    is_text = not tf.is_tensor(inputs) and (inputs := np.asarray(inputs)).dtype.kind in "OSU"
    return tf.constant(inputs.tolist(), tf.string) if is_text else inputs
