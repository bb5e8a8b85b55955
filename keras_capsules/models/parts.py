"""Taking a model apart."""

import keras

from keras_capsules._errors import InputError
from keras_capsules.models.head import up_to_capsules
from keras_capsules.models.reconstruction import ReconstructingClassifier


def encoder(model: keras.Model) -> keras.Model:
    """Returns a model from the same inputs to the class capsules, sharing `model`'s weights.

    Args:
        model: A functional or sequential classifier that ends in `CapsuleLength`, or one
            wrapped by `with_reconstruction`.

    Examples:
        >>> kc.models.encoder(kc.models.compact_capsnet((28, 28, 1), 10)).output_shape
        (None, 10, 16)
    """
    return up_to_capsules(classifier_of(model))


def classifier_of(model: keras.Model) -> keras.Model:
    return model.classifier if isinstance(model, ReconstructingClassifier) else model


def decoder_of(model: keras.Model) -> keras.Model | None:
    return model.decoder if isinstance(model, ReconstructingClassifier) else None


def input_shape(model: keras.Model) -> tuple[int, ...]:
    """The shape of one example."""
    inputs = getattr(model, "inputs", None)
    if inputs and len(inputs) > 1:
        raise InputError(f"This needs a model with one input, but this one has {len(inputs)}.")
    if not inputs:
        raise InputError(
            "The model must be functional or sequential, and start with one `keras.Input`. Wrap a "
            "subclassed model: `keras.Sequential([keras.Input(shape), model])`."
        )
    return tuple(inputs[0].shape[1:])
