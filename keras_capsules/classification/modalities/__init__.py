"""All that differs by the kind of input. Other modules ask a modality, and never test the kind."""

import keras

from keras_capsules._errors import InputError
from keras_capsules.classification.modalities.array import Arrays
from keras_capsules.classification.modalities.base import Modality
from keras_capsules.classification.modalities.image import Images
from keras_capsules.classification.modalities.signal import Signals
from keras_capsules.classification.modalities.text import Texts
from keras_capsules.models.parts import input_shape

MODALITIES: dict[str, Modality] = {x.kind: x for x in (Images(), Signals(), Texts(), Arrays())}


def modality_of(model: keras.Model) -> Modality:
    """The kind that a model's input is named after, or else the first that takes its shape."""
    shape, first = input_shape(model), model.inputs[0]
    for modality in sorted(MODALITIES.values(), key=lambda each: each.kind != first.name):
        if modality.takes(shape, first.dtype):
            return modality
    raise InputError(
        f"A classifier takes {'s, '.join(MODALITIES)}s, but this model takes {shape}. It can still "
        "be trained on `kc.data.from_batches`, and exported without `class_names`."
    )
