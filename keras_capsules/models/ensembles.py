"""Averaging several classifiers."""

from collections.abc import Iterable

import keras

from keras_capsules._errors import InputError
from keras_capsules.models.parts import classifier_of


def ensemble(models: Iterable[keras.Model], *, name: str = "ensemble") -> keras.Model:
    """Returns a model whose scores are the mean of its members', sharing their weights.

    Args:
        models: Classifiers with the same input and the same classes, in the same order. They
            may have the same name.
        name: The ensemble's name.

    Examples:
        >>> members = [kc.models.compact_capsnet((28, 28, 1), 10) for _ in range(2)]
        >>> kc.models.ensemble(members).output_shape
        (None, 10)
    """
    members = list(map(classifier_of, models))
    if not members or any(len(getattr(member, "inputs", ())) != 1 for member in members):
        raise InputError(
            "`models` must hold one or more functional or sequential models, each starting with "
            f"one `keras.Input`. Received: {members!r}"
        )
    specs = [(m.inputs[0].shape, m.inputs[0].dtype, m.outputs[0].shape) for m in members]
    for index, spec in enumerate(specs):
        if spec != specs[0]:
            raise InputError(
                "The members of an ensemble must agree in (input shape, input dtype, output "
                f"shape), but member 0 has {specs[0]} and member {index} has {spec}."
            )

    def new_input() -> keras.KerasTensor:
        first = members[0].inputs[0]
        return keras.Input(batch_shape=first.shape, dtype=first.dtype, name=first.name)

    inputs = new_input()
    scores = []
    for index, member in enumerate(members):
        # Keras refuses equal names side by side, so each member sits in a model named for it.
        own_input = new_input()
        scores.append(keras.Model(own_input, member(own_input), name=f"member{index}")(inputs))
    mean = keras.layers.Average(dtype="float32", name="scores")(scores)
    return keras.Model(inputs, mean, name=name)
