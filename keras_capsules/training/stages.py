"""The stages of a run: one, or with fine-tuning first the head and then the backbone too."""

from typing import NamedTuple

import keras

from keras_capsules.models.pretrained.head import backbone_of, set_trainable
from keras_capsules.settings import Settings

# Fine-tuning's share of the head's rate, at this width of the features. Wider models need less.
_SHARE_OF_RATE, _AT_WIDTH = 1 / 40, 384


class Stage(NamedTuple):
    epochs: range
    fine_tunes: bool = False

    def rate(self, classifier: keras.Model, usual: float) -> float:
        if not self.fine_tunes:
            return usual
        return usual * _SHARE_OF_RATE * min(1, _AT_WIDTH / classifier.layers[-3].width)

    def prepare(self, classifier: keras.Model, settings: Settings, seed: int) -> None:
        if not settings.backbone:
            return
        backbone = backbone_of(classifier)
        layers = True if settings.fine_tune == "all" else settings.fine_tune
        set_trainable(backbone, self.fine_tunes and layers)
        # The head's checkpoint lacks these, and a resumed run must drop what an unbroken one does.
        for index, variable in enumerate(backbone.variables):
            if variable.name == "seed_generator_state":
                variable.assign([(seed + index) % 2**31, 0])


def stages_from(settings: Settings, finished_epochs: int) -> list[Stage]:
    """Those that are left, beginning with the one that wrote the checkpoint."""
    last = Stage(
        range(settings.head_epochs, settings.head_epochs + settings.epochs),
        bool(settings.fine_tune),
    )
    if settings.fine_tune and finished_epochs <= settings.head_epochs:
        return [Stage(range(settings.head_epochs)), last]
    return [last]
