"""The modality of each kind of input."""

from keras_capsules.training.images import Images
from keras_capsules.training.modality import Modality
from keras_capsules.training.signals import Signals
from keras_capsules.training.texts import Texts

MODALITIES: dict[str, Modality] = {"image": Images(), "signal": Signals(), "text": Texts()}
