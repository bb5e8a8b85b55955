"""The traced steps, on one device or shared among replicas."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import keras
import tensorflow as tf

from keras_capsules.training.distribute import replicas
from keras_capsules.training.distribute.strategies import Strategy, is_distributed


@contextmanager
def training_steps(
    trainer: keras.Model, batches: tf.data.Dataset, strategy: Strategy
) -> Iterator[Any]:
    """Gives `trainer` its step for the length of the block, and yields what to pass to `fit`."""
    with ExitStack() as stack:
        train_step = trainer.train_step
        if is_distributed(strategy):
            stack.enter_context(replicas.building_from_one_replica(trainer, strategy))
            batches = replicas.shared_batches(batches, strategy)
            train_step = replicas.shared_step(trainer, strategy)
        # Left alone, `fit` traces anew for a second length of text and for a short last batch.
        step = tf.function(train_step, [batches.element_spec], autograph=False)
        trainer.train_function = lambda iterator: step(next(iterator))
        stack.callback(setattr, trainer, "train_function", None)
        yield batches


def prediction_step(
    trainer: keras.Model, spec: tf.TensorSpec, strategy: Strategy
) -> Callable[[tf.Tensor], tf.Tensor]:
    """Every process gets all the scores, so all decide alike when to stop."""

    def predict(x: tf.Tensor) -> tf.Tensor:
        if not is_distributed(strategy):
            return trainer(x, training=False)
        shares = replicas.shared_call(trainer, x, False, strategy)
        return strategy.gather(shares, axis=0)[: tf.shape(x)[0]]

    return tf.function(predict, [spec], autograph=False)


def statistics_step(
    trainer: keras.Model, spec: tf.TensorSpec, strategy: Strategy
) -> Callable[[tf.Tensor], None]:
    """A forward pass as in training. It returns nothing, so only the statistics are computed."""

    def observe(x: tf.Tensor) -> None:
        if is_distributed(strategy):
            replicas.shared_call(trainer, x, True, strategy)
        else:
            trainer(x, training=True)

    return tf.function(observe, [spec], autograph=False)
