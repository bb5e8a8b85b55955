"""The steps of any model, on one device or shared among replicas, and what they log."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_capsules._sublayers import attributes
from keras_capsules.training.distribute import replicas
from keras_capsules.training.distribute.strategies import Strategy, is_distributed
from keras_capsules.training.optimizers import adding_up_first

Logs = dict[str, Any]


def flat_logs(logs: Any) -> Logs:
    """A step may return the result of the compiled metrics as a dict within its own."""
    found: Logs = {}
    for name, value in logs.items() if isinstance(logs, Mapping) else ():
        found |= flat_logs(value) if isinstance(value, Mapping) else {name: value}
    return found


def as_numbers(logs: Logs) -> dict[str, float]:
    """The loss first. A metric with a value for each class becomes `NAME_0`, `NAME_1` and so on."""
    found: dict[str, float] = {}
    for name in sorted(logs, key=lambda name: name != "loss"):
        values = np.asarray(logs[name], "float64")
        names = [f"{name}_{index}" for index in range(values.size)] if values.ndim else [name]
        found |= dict(zip(names, values.ravel().tolist(), strict=True))
    return found


def overrides(model: keras.Model, *methods: str) -> bool:
    """Whether the model has its own version of one of these methods of `keras.Model`."""
    own = {name: getattr(getattr(model, name), "__func__", None) for name in methods}
    return any(method is not getattr(keras.Model, name) for name, method in own.items())


def traced(
    model: keras.Model, function: Callable[..., Any], *specs: Any, xla: bool = False
) -> Callable[..., Any]:
    """One graph for all batches, where Keras would trace anew for each of the first few shapes."""
    if getattr(model, "run_eagerly", False) and not is_distributed(model.distribute_strategy):
        return function
    graph = cache(
        tf.function(function, specs, autograph=False, jit_compile=xla).get_concrete_function
    )
    return lambda *arguments: graph()(*arguments)


def shared(
    model: keras.Model, step: Callable[[Any], Any], strategy: Strategy
) -> Callable[[Any], Any]:
    """`step`, with its calls of the model shared among any replicas."""

    def run(batch: Any) -> Any:
        with adding_up_first(getattr(model, "optimizer", None)):
            return replicas.with_shared_calls(model, step, batch, strategy)

    return run if is_distributed(strategy) else step


def tracked_results(model: keras.Model) -> Logs:
    """Those of the metrics that have been updated. Only Keras's steps update its `loss` metric."""
    updated = (m for m in model.metrics if any(np.any(v.numpy()) for v in m.variables))
    return flat_logs({metric.name: metric.result() for metric in updated})


class Step:
    """Trains or scores a model on a batch, and keeps the logs of its calls since `reset`."""

    def __init__(self, model: keras.Model, run: Callable[[Any], Logs], is_own: bool) -> None:
        self.model, self.run, self.is_own = model, run, is_own
        self.last: Logs = {}
        self.sums, self.rows = defaultdict[str, Any](int), defaultdict[str, int](int)

    def reset(self) -> None:
        self.model.reset_metrics()
        self.last, self.sums, self.rows = {}, defaultdict(int), defaultdict(int)

    def __call__(self, batch: Any) -> Logs:
        self.last = self.run(batch)
        if self.is_own:
            rows = int(replicas.count_rows(batch))
            for name, value in self.last.items():
                self.sums[name] += rows * np.asarray(value, "float64")
                self.rows[name] += rows
        return self.last

    def result(self) -> Logs:
        """What a step of the user's returns is averaged over the rows, unless a metric has it."""
        if not self.is_own:
            return dict(self.last)
        tracked = tracked_results(self.model)

        def mean(name: str) -> Any:
            # A step may return a metric's result under another name.
            last = self.last.get(name, np.nan)
            alike = (x for x in tracked.values() if np.shape(x) == np.shape(last))
            is_result = any(np.allclose(last, result, 1e-6, 0) for result in alike)
            return last if is_result else self.sums[name] / self.rows[name]

        return {name: tracked[name] if name in tracked else mean(name) for name in self.sums}

    def over(self, batches: Iterable[Any]) -> Logs:
        self.reset()
        for batch in batches:
            self(batch)
        return self.result()


def logs_of(model: keras.Model, method: str, batch: Any) -> Logs:
    """Runs `train_step` or `test_step`, and weighs each output's own loss by the batch's rows.

    Keras weighs it by their static number, or by 1 where a graph does not know that.
    """
    users = attributes(model, keras.Metric).values()
    means = (x for x in model.metrics if type(x) is keras.metrics.Mean and x not in users)
    before = {x: (x.total + 0, x.count + 0) for x in means if x.name.endswith("_loss")}
    logs = flat_logs(getattr(model, method)(batch))
    for mean, (total, count) in before.items():
        rows = tf.cast(replicas.count_rows(batch), mean.dtype)
        scale = tf.math.divide_no_nan(rows, mean.count - count)
        mean.total.assign(total + scale * (mean.total - total))
        mean.count.assign(count + scale * (mean.count - count))
        logs |= {mean.name: mean.result()} if mean.name in logs else {}
    return logs


def step_of(model: keras.Model, method: str, spec: Any, strategy: Strategy) -> Step:
    """The model's `train_step` or `test_step`. One with the user's own code runs on one device."""
    step = partial(logs_of, model, method)
    run = step if overrides(model, method, "compute_loss") else shared(model, step, strategy)
    xla = model.jit_compile and not is_distributed(strategy)
    return Step(model, traced(model, run, spec, xla=xla), overrides(model, method))


def prediction_step(
    model: keras.Model, spec: tf.TensorSpec, strategy: Strategy
) -> Callable[[tf.Tensor], tf.Tensor]:
    """Every process gets all the rows, so all decide alike."""
    return traced(model, shared(model, lambda x: model(x, training=False), strategy), spec)
