"""What a kind of input must supply. All that differs between the kinds is behind this."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol

import keras
import numpy as np

from keras_capsules._errors import InputError
from keras_capsules.data.examples import Data, Examples
from keras_capsules.data.pipelines import Batcher
from keras_capsules.training.settings import Settings

# Takes `routing=` and the sizes of the capsules.
Builder = Callable[..., keras.Model]


class Modality(Protocol):
    learning_rate: float

    def defaults(self, data: Data, given: Settings) -> Settings:
        """The settings for this data. Those left at `None` do not apply to its kind."""

    def builder(self, data: Data, settings: Settings, vectors: Any) -> Builder:
        """The builder that `settings.model` names, with all that the data decides filled in."""

    def trainable_part(self, classifier: keras.Model) -> keras.Model:
        """A model on the classifier's weights that takes what `batcher` gives."""

    def batcher(
        self, classifier: keras.Model, examples: Examples, settings: Settings, training: bool
    ) -> Batcher: ...

    def read_inputs(self, classifier: keras.Model, inputs: Any) -> Any:
        """What a user passed to `predict`, checked, in the form of `Examples.inputs`."""

    def scores(self, classifier: keras.Model, inputs: Any) -> np.ndarray: ...


class FixedSize:
    """The part of a modality whose examples are arrays of one shape."""

    def trainable_part(self, classifier: keras.Model) -> keras.Model:
        return classifier

    def batcher(
        self, classifier: keras.Model, examples: Examples, settings: Settings, training: bool
    ) -> Batcher:
        assert settings.batch_size is not None
        augment = (training and settings.augment) or ()
        # Batch normalisation learns nonsense from a last batch of one or two.
        return Batcher(examples.inputs, examples.labels, settings.batch_size, augment, training)


def default_epochs(steps_per_epoch: int, usual: int, fewest_steps: int, most_steps: int) -> int:
    """`usual`, raised for small data and lowered for large."""
    epochs = min(usual, math.ceil(most_steps / steps_per_epoch))
    return max(epochs, math.ceil(fewest_steps / steps_per_epoch))


def input_shape(model: keras.Model) -> tuple[int, ...]:
    inputs = getattr(model, "inputs", None)
    if not inputs or len(inputs) != 1:
        raise InputError(
            "The model must be functional or sequential, and start with one `keras.Input`. Wrap a "
            "subclassed model: `keras.Sequential([keras.Input(shape), model])`."
        )
    return tuple(inputs[0].shape[1:])


def kind_of(model: keras.Model) -> str:
    shape = input_shape(model)
    if model.inputs[0].dtype == "string" and shape in ((), (1,)):
        return "text"
    if len(shape) not in (2, 3):
        raise InputError(
            f"The model must take strings, signals or images, but this one takes {shape}. To "
            "export it, use Keras's own `model.export`."
        )
    return "image" if len(shape) == 3 else "signal"


def chunks(inputs: Any, size: int) -> Iterator[Any]:
    return (inputs[start : start + size] for start in range(0, len(inputs), size))


def predict_batches(model: keras.Model, batches: Iterable[Any]) -> np.ndarray:
    scores = [np.asarray(model.predict_on_batch(batch), "float32") for batch in batches]
    return np.concatenate(scores) if scores else np.empty((0, model.output_shape[-1]), "float32")
