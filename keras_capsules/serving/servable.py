"""What an export is made from."""

from dataclasses import dataclass

import keras

from keras_capsules.modalities.base import Modality
from keras_capsules.runs.decision import Decision


@dataclass(frozen=True)
class Servable:
    model: keras.Model
    decision: Decision
    # A run's own, which reads files as its training did.
    modality: Modality
