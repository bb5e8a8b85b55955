"""What a classifier makes of an input beside its scores, by which inputs can be compared."""

from typing import Any

import keras

from keras_capsules.layers import FeatureCapsules
from keras_capsules.models.head import head_of, tapped

# `scores` and, where the model has them, the class `capsules` and a backbone's mean `features`.
# For answering, `blank` may mark the inputs that hold nothing to classify.
Outputs = dict[str, Any]
_ROWS_AT_ONCE = 1024


def with_capsules(classifier: keras.Model) -> keras.Model:
    """A model on the classifier's weights that returns `Outputs`."""
    x, found = classifier.inputs[0], {"scores": classifier.outputs[0]}
    if lengths := head_of(classifier).lengths:
        x, found["scores"], found["capsules"], _ = tapped(classifier, lengths)
    if lengths and not isinstance(classifier, keras.Sequential):
        for layer in classifier.layers:
            if isinstance(layer, FeatureCapsules):
                found["features"] = keras.ops.sum(layer.output[..., : layer.width], axis=1)
    model = keras.Model(x, found)
    model.jit_compile = False  # XLA would compile anew for each batch size and length of text.
    return model


def rows_of(outputs: Outputs, rows: Any) -> Outputs:
    return {name: values[rows] for name, values in outputs.items()}


def in_parts(outputs: Outputs) -> list[Outputs]:
    """Each row is compared with every reference, so only so many fit in memory."""
    starts = range(0, max(1, len(outputs["scores"])), _ROWS_AT_ONCE)
    return [rows_of(outputs, slice(start, start + _ROWS_AT_ONCE)) for start in starts]
