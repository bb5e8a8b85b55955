"""Callbacks for training capsule networks."""

import math
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import keras

from keras_capsules._console import say
from keras_capsules._errors import InputError, check_number
from keras_capsules._patching import patched
from keras_capsules.losses import SpreadLoss
from keras_capsules.models.health import Health, first_fault, health_of

__all__ = ["CapsuleMonitor", "SpreadSchedule"]


class CapsuleMonitor(keras.callbacks.Callback):
    """Shows why a stack of capsule layers is not learning.

    After each epoch it runs the model on `inputs` and measures every primary, routing and
    convolutional capsule layer. It warns of the first whose capsules have died (all near length 0)
    or saturated (all near 1). Each layer adds to the epoch's logs:

    - `NAME_length`, the mean length of its capsules, which is healthy from about 0.1 to 0.95.
    - `NAME_entropy`, that of its coupling. At 1 each input spreads evenly over the outputs, so
      routing changes nothing; at 0 each picks one.

    Args:
        inputs: One batch as the model takes it, without labels. A few dozen examples are enough.
        verbose: Also print the measures as a table, on standard error.

    Examples:
        >>> model = kc.models.compact_capsnet((8, 8, 1), 2)
        >>> model.compile("adam", kc.losses.SparseMarginLoss())
        >>> x, y = np.random.uniform(0, 255, (8, 8, 8, 1)), np.arange(8) % 2
        >>> monitor = kc.callbacks.CapsuleMonitor(x, verbose=False)
        >>> sorted(model.fit(x, y, callbacks=[monitor], verbose=0).history)
        ['class_capsules_entropy', 'class_capsules_length', 'loss', 'primary_capsules_length']
    """

    def __init__(self, inputs: Any, verbose: bool = True) -> None:
        super().__init__()
        parts = keras.tree.flatten(inputs)
        is_batch = all(isinstance(x, str) or getattr(x, "shape", (0,))[:1] != (0,) for x in parts)
        if not parts or not is_batch or isinstance(inputs, str):
            raise InputError(
                "`inputs` must be one batch of examples without labels, such as `x[:32]`. From a "
                "tf.data.Dataset, take `next(iter(dataset))[0]`. "
                f"Received a {type(inputs).__name__}."
            )
        self.inputs, self.verbose = inputs, verbose
        self._watched: keras.Model | None = None
        self._warned: set[str] = set()

    def on_train_begin(self, logs: Any = None) -> None:
        self._warned.clear()
        if not self._measure():  # Before an epoch has been spent.
            raise InputError(
                "CapsuleMonitor found no primary, routing or convolutional capsule layer in the "
                "model. Leave it out."
            )

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        layers = self._measure()
        for layer in layers if logs is not None else ():
            logs[f"{layer.name}_length"] = layer.length
            if layer.entropy is not None:
                logs[f"{layer.name}_entropy"] = layer.entropy
        if self.verbose:
            say(_table(epoch, layers))
        culprit = next((layer.name for layer in layers if layer.fault), None)
        if culprit and culprit not in self._warned:
            self._warned.add(culprit)
            warnings.warn(f"After epoch {epoch + 1}: {first_fault(layers)}", stacklevel=2)

    def _measure(self) -> list[Health]:
        return health_of(self._watched or self.model, self.inputs)


@contextmanager
def monitoring(model: keras.Model, callbacks: Iterable[Any]) -> Iterator[None]:
    """Points the monitors at `model`, while a twin that takes other inputs may be fitted."""
    with ExitStack() as stack:
        for monitor in (each for each in callbacks if isinstance(each, CapsuleMonitor)):
            stack.enter_context(patched(monitor, "_watched", model))
        yield


def _table(epoch: int, layers: list[Health]) -> str:
    title = f"Capsules after epoch {epoch + 1}"
    width = max(len(title), *(len(layer.name) + 2 for layer in layers))
    lines = [f"{title:{width}}    length  entropy"]
    for layer in layers:
        entropy = "" if layer.entropy is None else f"{layer.entropy:.3f}"
        lines.append(f"  {layer.name:{width - 2}}  {layer.length:#8.3g}  {entropy:>7}".rstrip())
    return "\n".join(lines)


class SpreadSchedule(keras.callbacks.Callback):
    """Raises the margin of the model's `SpreadLoss` along a sigmoid, over the epochs of `fit`.

    A small margin at first keeps capsules from dying. Losses of different epochs then cannot be
    compared, so choose the best epoch by accuracy. The margin is logged as `margin`.

    Args:
        start: The margin that the sigmoid rises from.
        end: The margin that it rises towards.

    Examples:
        >>> model = keras.Sequential([keras.layers.Dense(2, "sigmoid")])
        >>> model.compile("adam", kc.losses.SpreadLoss())
        >>> x, y, schedule = np.ones((2, 1)), np.arange(2), kc.callbacks.SpreadSchedule()
        >>> history = model.fit(x, y, epochs=3, callbacks=[schedule], verbose=0).history
        >>> [round(margin, 3) for margin in history["margin"]]
        [0.214, 0.595, 0.976]
    """

    def __init__(self, start: float = 0.2, end: float = 0.99) -> None:
        super().__init__()
        self.start, self.end = check_number("start", start, 0, 1), check_number("end", end, 0, 1)

    def _losses(self) -> list[SpreadLoss]:
        losses = [
            each for each in keras.tree.flatten(self.model.loss) if isinstance(each, SpreadLoss)
        ]
        if not losses:
            raise InputError(
                "SpreadSchedule needs a model that was compiled with `kc.losses.SpreadLoss()`. "
                "Compile it so, or leave the callback out."
            )
        return losses

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        progress = epoch / max(1, self.params["epochs"] - 1)
        for loss in self._losses():
            loss.margin = self.start + (self.end - self.start) / (1 + math.exp(4 - 8 * progress))
        if keras.config.backend() == "jax":  # Its compiled steps hold a loss's variables constant.
            self.model.make_train_function(force=True)
            self.model.make_test_function(force=True)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if logs is not None:
            logs["margin"] = self._losses()[0].margin
