"""The steps of any model, on one device or shared among replicas."""

from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any

import keras
import tensorflow as tf

from keras_capsules._sublayers import attributes
from keras_capsules.training.distribute import replicas
from keras_capsules.training.distribute.strategies import Strategy, is_distributed
from keras_capsules.training.logs import Averages, flat_logs, tracked_results
from keras_capsules.training.optimizers import adding_up_first

Logs = dict[str, Any]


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


class Step:
    """Trains or scores a model on a batch, and keeps the logs of its calls since `reset`."""

    def __init__(self, model: keras.Model, run: Callable[[Any], Logs], is_own: bool) -> None:
        self.model, self.run, self.is_own, self.averages = model, run, is_own, Averages()

    def reset(self) -> None:
        self.model.reset_metrics()
        self.averages = Averages()

    def __call__(self, batch: Any) -> Logs:
        self.averages.last = logs = self.run(batch)
        if self.is_own:
            self.averages.add(logs, int(replicas.count_rows(batch)))
        return logs

    def result(self) -> Logs:
        """Keras's own steps return the results so far."""
        averages = self.averages
        return averages.result(tracked_results(self.model)) if self.is_own else dict(averages.last)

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
