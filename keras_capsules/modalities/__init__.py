"""All that differs by the kind of input. Other modules ask a modality, and never test the kind."""

import keras

from keras_capsules._errors import InputError
from keras_capsules.modalities.base import Modality
from keras_capsules.modalities.image import Images
from keras_capsules.modalities.signal import Signals
from keras_capsules.modalities.text import Texts
from keras_capsules.models.parts import input_shape

MODALITIES: dict[str, Modality] = {each.kind: each for each in (Images(), Signals(), Texts())}


def modality_of(model: keras.Model) -> Modality:
    shape = input_shape(model)
    if model.inputs[0].dtype == "string" and shape in ((), (1,)):
        return MODALITIES["text"]
    if len(shape) not in (2, 3):
        raise InputError(
            f"The model must take strings, signals or images, but this one takes {shape}. To "
            "export it, use Keras's own `model.export`."
        )
    return MODALITIES["image" if len(shape) == 3 else "signal"]
