"""The callback that scores the validation data after each epoch."""

import math
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_capsules.training import scoring
from keras_capsules.training.steps import prediction_step
from keras_capsules.training.strategies import Strategy


class Validation(keras.callbacks.Callback):
    """Adds `val_loss`, `val_accuracy` and the others to the logs, for the callbacks after it.

    Keras's own validation cannot fit thresholds, or weigh the classes alike.
    """

    def __init__(
        self, trainer: keras.Model, batches: tf.data.Dataset, monitor: str, strategy: Strategy
    ) -> None:
        super().__init__()
        self.batches, self.monitor = batches, monitor
        self.loss = keras.losses.get(trainer.loss)
        self.predict = prediction_step(trainer, batches.element_spec[0], strategy)
        self.thresholds: list[float] | None = None

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        found = [(np.asarray(self.predict(x), "float32"), y.numpy()) for x, y in self.batches]
        scores, labels = map(np.concatenate, zip(*found, strict=True))
        if not np.isfinite(scores).all():
            logs["val_loss"] = math.nan
            return
        if labels.ndim == 2:
            by_class = self.monitor in ("macro_f1", "balanced_accuracy")
            self.thresholds = scoring.fit_thresholds(labels, scores, by_class)
        measures = scoring.summary(labels, scoring.decide(scores, self.thresholds))
        logs["val_loss"] = float(np.mean(self.loss(labels, scores)))
        logs.update({f"val_{name}": value for name, value in measures.items()})
