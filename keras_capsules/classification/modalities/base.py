"""What a kind of input must supply. The methods with a body suit arrays of one shape."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary, proxy

import keras
import numpy as np
import tensorflow as tf

from keras_capsules._errors import InputError
from keras_capsules.classification.modalities.views import View
from keras_capsules.classification.settings import ClassifierSettings
from keras_capsules.data.batching.augmentation import Augment
from keras_capsules.data.batching.batcher import Batcher
from keras_capsules.data.channels import check_alike
from keras_capsules.data.examples import Examples
from keras_capsules.data.frames import is_frame, is_list
from keras_capsules.data.loaded import Data
from keras_capsules.data.options import ReadOptions
from keras_capsules.data.readers.memory import plain_inputs
from keras_capsules.data.readers.unlabelled import whole_inputs
from keras_capsules.data.schema import Schema
from keras_capsules.data.windows import Windows
from keras_capsules.models.names import named_model
from keras_capsules.models.parts import input_shape
from keras_capsules.training.adapting import units_of
from keras_capsules.training.settings import Arguments

T = TypeVar("T")
# Takes `routing=` and the sizes of the capsules.
Builder = Callable[..., keras.Model]
# Stands in for a size that the model leaves open.
_TRIAL_SIZE = 32
_BACKBONE_BATCH = 16


class Encoding(NamedTuple):
    """A further signature of an export, which takes a tensor for each of `specs`."""

    specs: list[tf.TensorSpec]
    decode: Callable[..., tf.Tensor]
    encode: Callable[[tf.Tensor], list[tf.Tensor]]


class Modality(ABC):
    kind: str
    default_model: str
    learning_rate: float
    view: View
    # Whether one routing matrix serves every position, as it must where the length varies.
    is_sequence: bool
    # Whether a search may try routings that store every vote many times over.
    has_few_votes = True
    # Whether TF-IDF can read the inputs.
    has_terms = False

    def __init__(self, schema: Schema | None = None) -> None:
        """`schema` is that of a run's training data, by which its inputs are read."""
        self.schema = schema or Schema()

    @abstractmethod
    def takes(self, shape: tuple[int, ...], dtype: str) -> bool:
        """Whether a model whose examples have this shape and type is one of this kind."""

    @abstractmethod
    def defaults(self, train: Examples, given: Arguments) -> dict[str, Any]:
        """`epochs`, `batch_size`, and any other setting that this data should decide."""

    def builder(self, data: Data, settings: ClassifierSettings, arguments: Arguments) -> Builder:
        """The builder that `settings.model` names, with all that the data decides filled in."""
        build = named_model(settings.model, self.kind).build
        return partial(build, data.train.inputs.shape[1:], len(data.class_names))

    def backbone_arguments(self, data: Data, settings: ClassifierSettings) -> dict[str, Any]:
        """What `backbone_capsnet` needs to know of this data."""
        raise InputError(f"Backbones take texts or images, not {self.kind}s. Train without one.")

    def wants_backbone(
        self, train: Examples, settings: ClassifierSettings, baseline_wins: bool
    ) -> bool:
        """Whether a pretrained model is likely to do much better than one trained from nothing."""
        return False

    def sized_for(self, classifier: keras.Model, examples: Examples) -> Examples:
        """The examples at the size of a model that was not built for them."""
        return examples

    def backbone_batches(
        self, classifier: keras.Model, inputs: Any, role: str
    ) -> Iterator[tuple[np.ndarray, Any]]:
        """Each input once, as `trainable_part` takes it, in batches with their row numbers."""
        for rows in chunks(np.arange(len(inputs)), _BACKBONE_BATCH):
            yield rows, np.asarray(self.fitted(classifier, inputs[rows]), "float32")

    def adapt(self, classifier: keras.Model, inputs: Any) -> None:  # noqa: B027
        """Fits to the training inputs whatever is not trained, unless it has been fitted."""

    def check_fit(self, classifier: keras.Model, inputs: Any) -> None:
        """Refuses `Examples.inputs` that the classifier cannot be trained on."""
        takes, holds = input_shape(classifier), inputs.shape[1:]
        if takes != holds and (takes, holds) != ((1,), ()):  # Keras often takes text as a column.
            raise InputError(
                f"The model takes inputs of shape {takes}, but the data holds {self.kind}s of "
                f"shape {holds}. Build it for this data, or bring the data to that shape."
            )

    def trainable_part(self, classifier: keras.Model) -> keras.Model:
        """A model on the classifier's weights that takes what `batcher` gives."""
        return classifier

    def batcher(
        self,
        classifier: keras.Model,
        examples: Examples,
        batch_size: int,
        training: bool,
        augment: Augment = (),
    ) -> Batcher:
        # Batch normalisation learns nonsense from a last batch of one or two.
        return Batcher(examples.inputs, examples.labels, batch_size, augment, training)

    def read(self, classifier: keras.Model, inputs: Any) -> Any:
        """What a user passed to `predict`, checked and made like `Examples.inputs`."""
        if self.schema.channels and hasattr(inputs, "columns"):
            inputs = [inputs]  # One signal, as each frame was in training.
        elif is_frame(inputs):
            inputs = self.from_table(inputs)
        elif self.schema.recordings and is_list(inputs) and all(map(is_frame, inputs)):
            inputs = [x for frame in inputs for x in self.from_table(frame)]
        inputs, _ = plain_inputs(inputs, ReadOptions(self.kind, schema=self.schema))
        return self.read_inputs(classifier, inputs)

    def from_table(self, source: Any) -> Any:
        """The inputs in a data frame, or in a file of a table or of arrays."""
        return whole_inputs(source, ReadOptions(self.kind, schema=self.schema))

    @abstractmethod
    def read_inputs(self, classifier: keras.Model, inputs: Any) -> Any:
        """As `read`, for what is no data frame."""

    def read_alike(self, examples: Examples) -> Examples:
        """Examples that were loaded apart from the training data, as if they had been with it."""
        check_alike(examples.schema.recordings, self.schema.recordings)
        return examples

    def fitted(self, classifier: keras.Model, inputs: Any) -> np.ndarray:
        """`Examples.inputs` as an array that the classifier takes."""
        return inputs

    def windows_of(self, inputs: Any) -> Windows | None:
        """The parts that the model takes, if the run cuts its inputs."""
        return None

    def values(self, inputs: Any) -> np.ndarray:
        """A row of numbers for each of `Examples.inputs`, for a linear model to read."""
        return np.asarray(inputs, "float32").reshape(len(inputs), -1)

    @abstractmethod
    def scores(self, classifier: keras.Model, inputs: Any) -> Any:
        """The model's outputs for `Examples.inputs`, as `predict_batches` gives them."""

    def is_blank(self, inputs: Any) -> tf.Tensor | None:
        """Which inputs hold nothing to classify, in stock ops. `None` if no input can be so."""
        return None

    def input_spec(self, classifier: keras.Model) -> tf.TensorSpec:
        """What an export takes."""
        return tf.TensorSpec((None, *input_shape(classifier)), tf.float32, name=self.kind)

    def trial_inputs(self, classifier: keras.Model, count: int) -> tf.Tensor:
        """Made-up inputs, with which to warm a server up and to check an export."""
        shape = (count, *(size or _TRIAL_SIZE for size in self.input_spec(classifier).shape[1:]))
        return tf.constant(self._draw(classifier, np.random.default_rng(0), shape), tf.float32)

    def _draw(self, classifier: keras.Model, rng: Any, shape: tuple[int, ...]) -> np.ndarray:
        """In the model's units, outside which its scores need not be finite."""
        mean, deviation = units_of(classifier) or (0, 1)
        return mean + deviation * rng.normal(size=shape)

    def encodings(self, classifier: keras.Model) -> dict[str, Encoding]:
        """A SavedModel's further signatures, by name."""
        return {}


def default_schedule(
    train: Examples, given: Arguments, batch_size: int, epochs: int, **step_limits: int
) -> dict[str, Any]:
    """From the usual batch size and epochs. The limits are those of `default_epochs`."""
    batch_size = given.get("batch_size", batch_size)
    epochs = default_epochs(max(1, len(train) // batch_size), epochs, **step_limits)
    return {"epochs": epochs, "batch_size": batch_size}


def default_epochs(steps_per_epoch: int, usual: int, fewest_steps: int, most_steps: int) -> int:
    """`usual`, raised for small data and lowered for large."""
    epochs = min(usual, math.ceil(most_steps / steps_per_epoch))
    return max(epochs, math.ceil(fewest_steps / steps_per_epoch))


def chunks(inputs: Any, size: int) -> Iterator[Any]:
    return (inputs[start : start + size] for start in range(0, len(inputs), size))


def predict_batches(model: keras.Model, batches: Iterable[Any]) -> Any:
    """An array of float32 for each of the model's outputs, nested as those are."""
    return joined_outputs(model, list(map(traced(model), batches)))


def joined_outputs(model: keras.Model, found: list[Any]) -> Any:
    if not found:
        outputs = model.outputs[0] if isinstance(model, keras.Sequential) else model.output
        found = [keras.tree.map_structure(lambda x: np.empty((0, *x.shape[1:])), outputs)]
    return keras.tree.map_structure(lambda *x: np.concatenate(x).astype("float32"), *found)


def once_a_layer(make: Callable[[Any], T]) -> Callable[[Any], T]:
    """Keeps each result while its layer lives. `make` gets a weak proxy, which it may keep."""
    kept: WeakKeyDictionary[keras.Layer, T] = WeakKeyDictionary()

    def get(layer: keras.Layer) -> T:
        if layer not in kept:
            kept[layer] = make(proxy(layer))
        return kept[layer]

    return get


def traced(model: keras.Model) -> Callable[[Any], Any]:
    """From a batch to the outputs. Left alone, Keras traces anew for each of the first shapes."""
    return lambda x: _graph_of(model)(keras.ops.convert_to_tensor(x, model.inputs[0].dtype))


@once_a_layer
def _graph_of(model: keras.Model) -> Any:
    spec = tf.TensorSpec((None, *model.inputs[0].shape[1:]), model.inputs[0].dtype)
    return graph(lambda x: model(x, training=False), spec)


def graph(function: Callable[..., Any], *specs: Any) -> Callable[..., Any]:
    """Quicker to call than a `tf.function`, which also warns once it has traced five models."""
    return tf.function(function, autograph=False).get_concrete_function(*specs)
