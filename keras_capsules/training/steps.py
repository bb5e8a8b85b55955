"""The steps of any model, on one device or shared among replicas."""

import warnings
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from keras_capsules.training.distribute import replicas
from keras_capsules.training.distribute.strategies import Strategy, is_distributed


def evaluation(
    model: keras.Model, batches: tf.data.Dataset, strategy: Strategy
) -> Callable[[], dict[str, Any]]:
    """Returns a function that gives the model's loss and metrics, alike in every process."""

    def evaluate() -> dict[str, Any]:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Your input ran out of data")
            return model.evaluate(batches, verbose=0, return_dict=True)

    if is_distributed(strategy):
        return replicas.shared_evaluation(model, batches, strategy)
    return evaluate


def prediction_step(
    model: keras.Model, spec: tf.TensorSpec, strategy: Strategy
) -> Callable[[tf.Tensor], tf.Tensor]:
    """For one input and output. Every process gets all the rows, so all decide alike."""

    def predict(x: tf.Tensor) -> tf.Tensor:
        if not is_distributed(strategy):
            return model(x, training=False)
        shares = replicas.shared_call(model, x, False, strategy)
        return strategy.gather(shares, axis=0)[: tf.shape(x)[0]]

    return tf.function(predict, [spec], autograph=False)


def statistics_step(model: keras.Model, spec: Any, strategy: Strategy) -> Callable[[Any], None]:
    """A forward pass as in training. It returns nothing, so only the statistics are computed."""

    def observe(x: Any) -> None:
        if is_distributed(strategy):
            replicas.shared_call(model, x, True, strategy)
        else:
            model(x, training=True)

    return observe if model.run_eagerly else tf.function(observe, [spec])
