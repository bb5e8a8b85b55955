"""What a classifier makes of an input beside its scores, by which inputs can be compared."""

from typing import Any

import keras

from keras_capsules.layers import CapsuleLength, FeatureCapsules

# `scores` and, where the model has them, the class `capsules` and a backbone's mean `features`.
# For answering, `blank` may mark the inputs that hold nothing to classify.
Outputs = dict[str, Any]


def with_capsules(classifier: keras.Model) -> keras.Model:
    """A model on the classifier's weights that returns `Outputs`."""
    x, *_ = classifier.inputs
    found, last = {"scores": classifier.outputs[0]}, classifier.layers[-1]
    if isinstance(last, CapsuleLength) and isinstance(classifier, keras.Sequential):
        # Its layers belong to several graphs once it has been reloaded.
        capsules = x = keras.Input(batch_shape=x.shape, dtype=x.dtype)
        for layer in classifier.layers[:-1]:
            capsules = layer(capsules)
        found = {"scores": last(capsules), "capsules": capsules}
    elif isinstance(last, CapsuleLength):
        found["capsules"] = last.input
        for layer in classifier.layers:
            if isinstance(layer, FeatureCapsules):
                found["features"] = keras.ops.sum(layer.output[..., : layer.width], axis=1)
    model = keras.Model(x, found)
    model.jit_compile = False  # XLA would compile anew for each batch size and length of text.
    return model
