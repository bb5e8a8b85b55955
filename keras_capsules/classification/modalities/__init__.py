"""All that differs by the kind of input. Other modules ask a modality, and never test the kind."""

import keras

from keras_capsules._errors import InputError
from keras_capsules.classification.modalities.base import Modality
from keras_capsules.classification.modalities.image import Images
from keras_capsules.classification.modalities.signal import Signals
from keras_capsules.classification.modalities.text import Texts
from keras_capsules.models.parts import input_shape

MODALITIES: dict[str, Modality] = {each.kind: each for each in (Images(), Signals(), Texts())}


def modality_of(model: keras.Model) -> Modality:
    shape = input_shape(model)
    for modality in MODALITIES.values():
        if modality.takes(shape, model.inputs[0].dtype):
            return modality
    raise InputError(
        f"A classifier takes {'s, '.join(MODALITIES)}s, but this model takes {shape}. It can still "
        "be trained on `kc.data.from_batches`, and exported without `class_names`."
    )
