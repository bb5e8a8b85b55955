"""The callback that scores the validation data after each epoch."""

import math
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_capsules.tasks import Task, Thresholds, measures
from keras_capsules.training.distribute.strategies import Strategy
from keras_capsules.training.steps import prediction_step


class Validation(keras.callbacks.Callback):
    """Adds `val_loss`, `val_accuracy` and the others to the logs, for the callbacks after it.

    Keras's own validation cannot fit thresholds, or weigh the classes alike.
    """

    def __init__(
        self,
        trainer: keras.Model,
        loss: Any,
        batches: tf.data.Dataset,
        task: Task,
        monitor: str,
        strategy: Strategy,
    ) -> None:
        super().__init__()
        self.batches, self.task, self.monitor = batches, task, monitor
        self.loss = keras.losses.get(loss)
        self.predict = prediction_step(trainer, batches.element_spec[0], strategy)
        self.thresholds: Thresholds = None

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        found = [(np.asarray(self.predict(x), "float32"), y.numpy()) for x, y in self.batches]
        scores, labels = map(np.concatenate, zip(*found, strict=True))
        if not np.isfinite(scores).all():
            logs["val_loss"] = math.nan
            return
        self.thresholds = self.task.fit_thresholds(labels, scores, self.monitor)
        predicted = self.task.decide(scores, self.thresholds).numpy()
        logs["val_loss"] = float(np.mean(self.loss(labels, scores)))
        logs.update({f"val_{name}": value for name, value in measures(labels, predicted).items()})
